//! x86-64.

use libc::{c_long, user_regs_struct};
use nix::{sys::ptrace, unistd::Pid};

/// A thread's general registers, in the order of their DWARF numbers. The last is the instruction pointer.
pub type Registers = [u64; 17];

/// The same registers, by perf's numbers.
pub const SAMPLED_REGISTERS_MASK: u64 = 0xff_01ff;

/// The length that the kernel wants for a hardware breakpoint on an instruction.
pub const BREAKPOINT_BYTES: u64 = 8;

/// Reorders the registers of a perf sample.
pub fn sampled_registers(in_perf_order: Registers) -> Registers {
    let [rax, rbx, rcx, rdx, rsi, rdi, rbp, rsp, rip, r8, r9, r10, r11, r12, r13, r14, r15] = in_perf_order;
    [rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, rip]
}

/// The system call through which a function with a return probe returns, from Linux 6.11 on.
pub const SYS_URETPROBE: Option<u32> = Some(335);

/// Blocking system calls that only this processor has, and that have had no effect when they fail with `EINTR`.
pub const RESTARTABLE_CALLS: &[c_long] = &[libc::SYS_epoll_wait];

/// The registers of a thread in a ptrace stop.
#[derive(Clone, Copy)]
pub struct ThreadState(pub(super) user_regs_struct);

impl ThreadState {
    pub fn read(tid: Pid) -> nix::Result<Self> {
        ptrace::getregs(tid).map(Self)
    }

    pub fn registers(&self) -> Registers {
        let user_regs_struct {
            rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, rip, ..
        } = self.0;
        [rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, rip]
    }

    pub fn redirect(mut self, tid: Pid, address: u64) -> nix::Result<()> {
        self.0.rip = address;
        ptrace::setregs(tid, self.0)
    }

    /// The number of the system call that the thread is about to leave with `EINTR`, if any.
    pub fn interrupted_call(&self, _: Pid) -> Option<c_long> {
        (self.0.rax.cast_signed() == -i64::from(libc::EINTR)).then_some(self.0.orig_rax.cast_signed())
    }

    /// Makes the kernel restart the interrupted call, unless a signal handler runs first.
    pub fn restart_call(mut self, tid: Pid) -> nix::Result<()> {
        const ERESTARTNOHAND: i64 = 514;
        self.0.rax = (-ERESTARTNOHAND).cast_unsigned();
        ptrace::setregs(tid, self.0)
    }

    /// The thread is about to get a signal. The kernel itself cancels a restart if that has a handler.
    pub fn prepare_for_signal(self, _: Pid, _is_noticed: impl FnOnce() -> bool) -> nix::Result<()> {
        Ok(())
    }
}

/// Two empty functions, for measuring what a probe costs.
#[allow(unsafe_code)]
pub mod empty_functions {
    /// The kernel emulates the first instruction of this function.
    // SAFETY: the function returns with the stack and all registers unchanged.
    #[unsafe(naked)]
    pub extern "C" fn emulated() {
        std::arch::naked_asm!("push rbp", "pop rbp", "ret")
    }

    /// The kernel single-steps the first instruction of this function. It would emulate a move of a register to
    /// itself, as a `nop`.
    // SAFETY: the function changes only the register for results.
    #[unsafe(naked)]
    pub extern "C" fn stepped() {
        std::arch::naked_asm!("mov rax, rdi", "ret")
    }
}
