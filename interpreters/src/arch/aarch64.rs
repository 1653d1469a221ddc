/// Where glibc keeps the kernel's thread id in the struct that a `pthread_t` points to. The kernel itself updates it in
/// a forked child.
pub const PTHREAD_TID: u64 = 0xd0;

/// The slots of HotSpot's frames, in words from the frame pointer.
pub mod hotspot {
    pub const RETURN_ADDRESS: i64 = 1;
    pub const CALLER_STACK_POINTER: i64 = -1;
    pub const METHOD: i64 = -3;
    pub const BYTECODE_POINTER: i64 = -9;
    /// In the frame through which C has called Java.
    pub const CALL_WRAPPER: i64 = -8;
    /// A whole frame ends in the caller's frame pointer and the return address.
    pub const LINK_WORDS: u64 = 2;
    /// The size of a frame that a call has only just entered.
    pub const ENTRY_WORDS: u64 = 0;

    /// How many words are left of a compiled frame, if `before` and `code` are around an instruction of its epilogue.
    pub fn words_in_epilogue(before: &[u8], code: &[u8]) -> Option<u64> {
        // add sp, sp, N; and then ret, or the poll before it: ldr x8, [x28, offset]; cmp sp, x8; b.hi
        const COMPARE: u32 = 0xeb28_63ff;
        let [previous, next] = [before.last_chunk()?, code.first_chunk()?].map(|&bytes| u32::from_le_bytes(bytes));
        let has_popped = previous & 0xff80_03ff == 0x9100_03ff && next & 0xffc0_03ff == 0xf940_0388;
        (has_popped || next == COMPARE || previous == COMPARE || next == 0xd65f_03c0).then_some(0)
    }
}
