/// Where glibc keeps the kernel's thread id in the struct that a `pthread_t` points to. The kernel itself updates it in
/// a forked child.
pub const PTHREAD_TID: u64 = 0x2d0;

/// The address of the variable that a function returns, if the function does nothing else.
pub fn variable_returned_by(function: u64, code: &[u8]) -> Option<u64> {
    const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
    let start = if code.starts_with(&ENDBR64) { ENDBR64.len() } else { 0 };
    // mov rax, [rip + distance]; ret
    let [0x48, 0x8b, 0x05, a, b, c, d, 0xc3, ..] = code[start..] else { return None };
    function.checked_add(start as u64 + 7)?.checked_add_signed(i32::from_le_bytes([a, b, c, d]).into())
}
