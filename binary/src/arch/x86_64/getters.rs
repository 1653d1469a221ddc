//! Reads which data a function refers to, and what a function returns that does nothing else.

use crate::elf::Image;

const LEA_BYTES: usize = 7;
const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];

/// The place of each `lea ADDRESS(%rip), REGISTER` in the file, with that address. Other instructions can contain the
/// same bytes, so the caller must check what is at the address.
pub fn addresses_taken(image: &Image<'_>) -> Vec<(u64, u64)> {
    let mut found = vec![];
    for section in image.code_sections() {
        let code = image.bytes_from(section.start).unwrap_or_default();
        for (place, bytes) in section.zip(code.windows(LEA_BYTES)) {
            if let [0x48 | 0x4c, 0x8d, operands, a, b, c, d] = *bytes
                && operands & 0xc7 == 0x05
            {
                let distance = i32::from_le_bytes([a, b, c, d]).into();
                found.push((place, (place + LEA_BYTES as u64).wrapping_add_signed(distance)));
            }
        }
    }
    found
}

/// The address of the variable that a function returns, if the function does nothing else.
pub fn variable_returned_by(image: &Image<'_>, function: u64) -> Option<u64> {
    let code = image.bytes_from(function)?;
    let start = if code.starts_with(&ENDBR64) { ENDBR64.len() } else { 0 };
    // mov rax, [rip + distance]; ret
    let [0x48, 0x8b, 0x05, a, b, c, d, 0xc3, ..] = code[start..] else { return None };
    function.checked_add(start as u64 + 7)?.checked_add_signed(i32::from_le_bytes([a, b, c, d]).into())
}

/// If the function only returns a one-bit field of its argument: the offset of that byte, and the number of the bit.
pub fn bit_returned_by(image: &Image<'_>, function: u64) -> Option<(i64, u8)> {
    let code = image.bytes_from(function)?;
    bit_returned(code.strip_prefix(&ENDBR64).unwrap_or(code))
}

fn bit_returned(code: &[u8]) -> Option<(i64, u8)> {
    // movzbl OFFSET(%rdi), %eax
    let (offset, rest) = code.strip_prefix(&[0x0f, 0xb6, 0x87])?.split_first_chunk()?;
    // shr $BIT, %al or %eax
    let (bit, rest) = match rest {
        [0xc0 | 0xc1, 0xe8, bit @ 0..8, rest @ ..] => (*bit, rest),
        [0xd0 | 0xd1, 0xe8, rest @ ..] => (1, rest),
        _ => (0, rest),
    };
    // and $1, %eax; or the same on %al, and movzbl %al, %eax
    let is_masked = matches!(rest, [0x83, 0xe0, 1, ..] | [0x24, 1, 0x0f, 0xb6, 0xc0, ..]);
    is_masked.then_some((i32::from_le_bytes(*offset).into(), bit))
}

#[cfg(test)]
mod tests {
    use super::bit_returned;

    #[test]
    fn only_a_single_bit_is_taken_for_a_flag() {
        let after_load = |rest: &[u8]| bit_returned(&[&[0x0f, 0xb6, 0x87, 0xa4, 0x14, 0, 0], rest].concat());
        assert_eq!(after_load(&[0xc0, 0xe8, 2, 0x83, 0xe0, 1, 0xc3]), Some((0x14a4, 2)));
        assert_eq!(after_load(&[0xd0, 0xe8, 0x24, 1, 0x0f, 0xb6, 0xc0, 0xc3]), Some((0x14a4, 1)));
        assert_eq!(after_load(&[0x83, 0xe0, 1, 0xc3]), Some((0x14a4, 0)));
        assert_eq!(after_load(&[0xc0, 0xe8, 2, 0x83, 0xe0, 3, 0xc3]), None);
        assert_eq!(after_load(&[0xc3]), None);
    }
}
