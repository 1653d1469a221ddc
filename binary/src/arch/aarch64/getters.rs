//! Reads which data a function refers to, and what a function returns that does nothing else.

use super::{
    decode::{FlowControl, Instruction, instructions_from, instructions_in, reference_in},
    encoding::Operation,
    instructions::code_start,
};
use crate::elf::Image;

/// The place of each instruction in the file that forms an address, with that address. A register may have changed on
/// the way there, so the caller must check what is at the address.
pub fn addresses_taken(image: &Image<'_>) -> Vec<(u64, u64)> {
    let code = image.function_ranges().flat_map(|function| instructions_in(image, function));
    code.filter_map(|next| Some((next.ip(), reference_in(&next).filter(|it| !it.is_accessed)?.address))).collect()
}

/// A function's instructions before its return, if there are only a few and no branch.
fn short_body(image: &Image<'_>, function: u64) -> Option<Vec<Instruction>> {
    let mut code: Vec<_> = instructions_from(image, code_start(image, function)).take(5).collect();
    let end = code.iter().position(|next| next.flow_control() != FlowControl::Next)?;
    (code.split_off(end)[0].flow_control() == FlowControl::Return).then_some(code)
}

/// The address of the variable that a function returns, if the function does nothing else.
pub fn variable_returned_by(image: &Image<'_>, function: u64) -> Option<u64> {
    let last = short_body(image, function)?.pop()?;
    reference_in(&last).filter(|it| it.is_accessed && last.writes(0)).map(|it| it.address)
}

/// If the function only returns a one-bit field of its argument: the offset of that byte, and the number of the bit.
pub fn bit_returned_by(image: &Image<'_>, function: u64) -> Option<(i64, u8)> {
    let (mut offset, code) = (0, short_body(image, function)?);
    let (last, earlier) = code.split_last()?;
    for next in earlier {
        offset += match next.operation {
            Operation::Add { value, .. } => value,
            Operation::Load(access) => access.offset?,
            _ => return None,
        };
    }
    let [lowest, highest] = [16, 10].map(|at| (last.word.0 >> at & 0x3f) as u8);
    // `ubfx`, or `and` with 1.
    let is_one_bit = last.word.is(0x7f80_001f, 0x5300_0000) || last.word.is(0x7f80_001f, 0x1200_0000) && lowest == 0;
    (is_one_bit && lowest == highest && !earlier.is_empty()).then_some((offset + i64::from(lowest / 8), lowest % 8))
}
