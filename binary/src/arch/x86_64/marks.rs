//! Recognises the code by which `RTRACE_FUNCTION` marks a function.

use super::decode::instructions_from;
use crate::elf::Image;
use iced_x86::Mnemonic;
use rustc_hash::FxHashSet;

/// What `RTRACE_FUNCTION` puts at the start of a function: `lea rsp, [rsp]` with older g++, and otherwise three bytes
/// of `nop`.
const LONG_MARK: [u8; 8] = [0x48, 0x8d, 0xa4, 0x24, 0, 0, 0, 0];
const SHORT_MARK_BYTES: usize = 3;

/// Where the function's code starts after a long mark, if it has one. The unwind tables do not cover that mark.
pub fn after_mark(image: &Image<'_>, function: u64) -> u64 {
    let has_mark = image.bytes_from(function).is_some_and(|code| code.starts_with(&LONG_MARK));
    if has_mark { function + LONG_MARK.len() as u64 } else { function }
}

/// Whether the function has `RTRACE_FUNCTION`. `function` is from a symbol, or from the unwind tables.
pub fn is_marked(image: &Image<'_>, function: u64, usdt_probes: &FxHashSet<u64>) -> bool {
    let function = after_mark(image, function);
    let code = instructions_from(image, function).skip_while(|next| next.mnemonic() == Mnemonic::Endbr64);
    let nops: usize = code
        .take_while(|next| next.mnemonic() == Mnemonic::Nop && !usdt_probes.contains(&next.ip()))
        .map(|nop| nop.len())
        .sum();
    let before = function.saturating_sub(LONG_MARK.len() as u64);
    nops == SHORT_MARK_BYTES || before != function && after_mark(image, before) == function
}
