/// Where glibc keeps the kernel's thread id in the struct that a `pthread_t` points to. The kernel itself updates it in
/// a forked child.
pub const PTHREAD_TID: u64 = 0x2d0;

/// The slots of HotSpot's frames, in words from the frame pointer.
pub mod hotspot {
    pub const RETURN_ADDRESS: i64 = 1;
    pub const CALLER_STACK_POINTER: i64 = -1;
    pub const METHOD: i64 = -3;
    pub const BYTECODE_POINTER: i64 = -8;
    /// In the frame through which C has called Java.
    pub const CALL_WRAPPER: i64 = -6;
    /// A whole frame ends in the caller's frame pointer and the return address.
    pub const LINK_WORDS: u64 = 2;
    /// The size of a frame that a call has only just entered.
    pub const ENTRY_WORDS: u64 = 1;

    /// How many words are left of a compiled frame, if `before` and `code` are around an instruction of its epilogue.
    pub fn words_in_epilogue(before: &[u8], code: &[u8]) -> Option<u64> {
        match (before, code) {
            // pop rbp
            (_, [0x5d, ..]) => Some(2),
            // ret, or the poll before it: cmp rsp, [r15 + offset]; ja
            (_, [0xc3, ..] | [0x49, 0x3b, 0xa7 | 0x67, ..]) => Some(1),
            ([.., 0x49, 0x3b, 0xa7, _, _, _, _] | [.., 0x49, 0x3b, 0x67, _], [0x0f, 0x87, ..]) => Some(1),
            _ => None,
        }
    }
}
