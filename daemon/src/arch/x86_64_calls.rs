//! Makes a stopped thread call a function, as if that were a signal's handler. The function returns to `rt_sigreturn`,
//! which restores all registers, so the thread needs nothing more of its tracer.

#![allow(unsafe_code)]

use super::{INVALID_STACK_FLAGS, ThreadState};
use libc::user_regs_struct;
use nix::{errno::Errno, sys::ptrace, unistd::Pid};
use std::arch::x86_64::__cpuid_count;
use zerocopy::IntoBytes;

const RED_ZONE_BYTES: u64 = 128;
const DIRECTION_FLAG: u64 = 1 << 10;
const NT_X86_XSTATE: usize = 0x202;
/// The words of the kernel's `rt_sigframe`, with room for its `siginfo`.
const FRAME_WORDS: usize = 56;
/// `UC_FP_XSTATE`, `UC_SIGCONTEXT_SS` and `UC_STRICT_RESTORE_SS`.
const CONTEXT_FLAGS: u64 = 7;

/// The layout of the area that `XSAVE` fills, and the marks that the kernel wants in and after it.
const MAX_STATE_BYTES: usize = 1 << 16;
const SOFTWARE_BYTES_AT: usize = 464;
const USED_FEATURES_AT: usize = 512;
const MIN_STATE_BYTES: u32 = 576;
const MARKS: [u32; 2] = [0x4650_5853, 0x4650_5845];

/// The vector and floating-point registers, in the form that `rt_sigreturn` takes.
fn extended_state(tid: Pid) -> nix::Result<Vec<u8>> {
    let mut state = vec![0u8; MAX_STATE_BYTES];
    let mut buffer = libc::iovec { iov_base: state.as_mut_ptr().cast(), iov_len: state.len() };
    // SAFETY: the kernel writes at most `iov_len` bytes to `state`, and stores their number there.
    Errno::result(unsafe { libc::ptrace(libc::PTRACE_GETREGSET, tid.as_raw(), NT_X86_XSTATE, &raw mut buffer) })?;
    let word = |at: usize| state[at..].first_chunk().map_or(0, |bytes| u64::from_ne_bytes(*bytes));
    let (features, used) = (word(SOFTWARE_BYTES_AT), word(USED_FEATURES_AT));
    // The kernel refuses a size that includes features for which the process has not asked, such as AMX.
    let parts = (2..u64::BITS).filter(|feature| used >> feature & 1 != 0).map(|feature| __cpuid_count(0xd, feature));
    let bytes = parts.map(|part| part.ebx + part.eax).fold(MIN_STATE_BYTES, u32::max);
    let description = [MARKS[0], bytes + 4, features as u32, (features >> 32) as u32, bytes];
    state[SOFTWARE_BYTES_AT..][..size_of_val(&description)].copy_from_slice(description.as_bytes());
    state[bytes as usize..][..4].copy_from_slice(MARKS[1].as_bytes());
    state.truncate(buffer.iov_len + 4);
    Ok(state)
}

impl ThreadState {
    pub fn thread_pointer(&self, _: Pid) -> nix::Result<u64> {
        Ok(self.0.fs_base)
    }

    pub fn is_in_system_call(&self, _: Pid) -> bool {
        self.0.orig_rax.cast_signed() >= 0
    }

    pub fn is_at_same_place(&self, other: &Self) -> bool {
        (self.0.rip, self.0.rsp) == (other.0.rip, other.0.rsp)
    }

    /// The address below which the stack is unused.
    pub fn free_stack(&self) -> u64 {
        self.0.rsp.wrapping_sub(RED_ZONE_BYTES)
    }

    /// The address and the bytes of a signal frame below `top`, which restores this state and the `blocked` signals.
    /// `signal_return` is the address of code that calls `rt_sigreturn`.
    pub fn signal_frame(&self, tid: Pid, top: u64, signal_return: u64, blocked: u64) -> nix::Result<(u64, Vec<u8>)> {
        let (state, r) = (extended_state(tid)?, &self.0);
        let state_at = top.wrapping_sub(state.len() as u64) & !63;
        let mut frame = [
            &[signal_return, CONTEXT_FLAGS, 0, 0, INVALID_STACK_FLAGS, 0][..],
            &[r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15, r.rdi, r.rsi, r.rbp, r.rbx, r.rdx, r.rax, r.rcx],
            &[r.rsp, r.rip, r.eflags, r.cs | r.ss << 48, 0, 0, 0, 0, state_at],
            &[0; 8],
            &[blocked],
        ]
        .concat();
        // A function expects its return address at an odd multiple of 8.
        frame.resize(FRAME_WORDS + 1, 0);
        Ok((state_at.wrapping_sub(size_of_val(&frame[..]) as u64), [frame.as_bytes(), &state].concat()))
    }

    /// `frame` is the address that `signal_frame` has returned.
    pub fn begin_call(
        &self,
        tid: Pid,
        function: u64,
        [rdi, rsi]: [u64; 2],
        frame: u64,
        _signal_return: u64,
    ) -> nix::Result<()> {
        let eflags = self.0.eflags & !DIRECTION_FLAG;
        ptrace::setregs(tid, user_regs_struct { rip: function, rsp: frame, rdi, rsi, rax: 0, eflags, ..self.0 })
    }
}
