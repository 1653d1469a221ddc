//! Makes a stopped thread call a function, as if that were a signal's handler. The function returns to `rt_sigreturn`,
//! which restores all registers, so the thread needs nothing more of its tracer.

use super::{
    INVALID_STACK_FLAGS,
    aarch64::{INSTRUCTION_BYTES, PC, SP, ThreadState, is_system_call_at, transfer},
};
use libc::PTRACE_GETREGSET;
use nix::{errno::Errno, unistd::Pid};
use zerocopy::IntoBytes;

const LINK: usize = 30;
/// The flags that say which kind of branch has led to the next instruction.
const BRANCH_TYPE: u64 = 3 << 10;
const NT_ARM_TLS: i32 = 0x401;
const NT_ARM_SVE: i32 = 0x405;

/// The room in a frame for the records with further registers, and the marks and sizes of two such records.
const RECORDS_BYTES: usize = 4096;
const VECTORS_MARK: u32 = 0x4650_8001;
const VECTORS_BYTES: usize = 512;
const SVE_MARK: u32 = 0x5356_4501;
const HEADER_BYTES: usize = 16;

/// The vector and floating-point registers, in the form that `rt_sigreturn` takes.
fn records(tid: Pid) -> nix::Result<Vec<u8>> {
    let mut vectors = [0; VECTORS_BYTES + 16];
    transfer(PTRACE_GETREGSET, tid, libc::NT_PRFPREG, &mut vectors)?;
    let (header, (values, status)) = ([VECTORS_MARK, vectors.len() as u32], vectors.split_at(VECTORS_BYTES));
    let mut all = [header.as_bytes(), &status[..8], values].concat();

    let mut sve = [0u16; RECORDS_BYTES / 2];
    let has_sve = transfer(PTRACE_GETREGSET, tid, NT_ARM_SVE, sve.as_mut_bytes()).is_ok();
    // The header ends in the vectors' length, their greatest length, and whether the registers are in use.
    if let [_, _, _, _, length, _, flags, ..] = sve
        && has_sve
        && flags & 1 != 0
    {
        // There are 32 vectors, and 17 predicates with a bit for each byte of a vector.
        let bytes = (HEADER_BYTES + usize::from(length) * (32 * 8 + 17) / 8).next_multiple_of(16);
        all.extend([SVE_MARK, bytes as u32, length.into(), 0].as_bytes());
        all.extend(
            sve.as_bytes()
                .get(HEADER_BYTES..bytes)
                .filter(|_| all.len() + bytes <= RECORDS_BYTES)
                .ok_or(Errno::E2BIG)?,
        );
    }
    all.resize(RECORDS_BYTES, 0);
    Ok(all)
}

impl ThreadState {
    pub fn thread_pointer(&self, tid: Pid) -> nix::Result<u64> {
        let mut pointer = 0u64;
        transfer(PTRACE_GETREGSET, tid, NT_ARM_TLS, pointer.as_mut_bytes()).map(|_| pointer)
    }

    /// The kernel has moved the thread back to the call, or not, before the stop.
    pub fn is_in_system_call(&self, tid: Pid) -> bool {
        [0, INSTRUCTION_BYTES].iter().any(|&back| is_system_call_at(tid, self.registers[PC].wrapping_sub(back)))
    }

    pub fn is_at_same_place(&self, other: &Self) -> bool {
        self.registers[SP..] == other.registers[SP..]
    }

    /// The address below which the stack is unused. Go keeps a word below the stack pointer.
    pub fn free_stack(&self) -> u64 {
        self.registers[SP].wrapping_sub(16)
    }

    /// The address and the bytes of a signal frame below `top`, which restores this state and the `blocked` signals.
    pub fn signal_frame(&self, tid: Pid, top: u64, _signal_return: u64, blocked: u64) -> nix::Result<(u64, Vec<u8>)> {
        let (information, padding) = ([0; 16], [0; 16]);
        let context = [
            &information[..],
            &[0, 0, 0, INVALID_STACK_FLAGS, 0, blocked],
            &padding,
            &[0],
            &self.registers,
            &[self.flags, 0],
        ];
        let frame = [context.concat().as_bytes(), &records(tid)?].concat();
        Ok((top.wrapping_sub(frame.len() as u64) & !15, frame))
    }

    /// `frame` is the address that `signal_frame` has returned.
    pub fn begin_call(
        mut self,
        tid: Pid,
        function: u64,
        arguments: [u64; 2],
        frame: u64,
        signal_return: u64,
    ) -> nix::Result<()> {
        self.registers[..2].copy_from_slice(&arguments);
        (self.registers[LINK], self.registers[SP], self.registers[PC]) = (signal_return, frame, function);
        self.flags &= !BRANCH_TYPE;
        self.write(tid)
    }
}
