//! All that the helper knows of the processor's registers.

/// The system call that a stopped thread is about to leave with `EINTR`.
pub fn interrupted_call(registers: &libc::user_regs_struct) -> Option<libc::c_long> {
    (registers.rax.cast_signed() == -i64::from(libc::EINTR)).then_some(registers.orig_rax.cast_signed())
}

/// Has the kernel make that call again, unless a signal handler runs first.
pub fn restart_call(registers: &mut libc::user_regs_struct) {
    const ERESTARTNOHAND: i64 = 514;
    registers.rax = (-ERESTARTNOHAND).cast_unsigned();
}

/// A function that does nothing, in two forms: the kernel emulates the first's opening instruction, and steps the second's.
#[allow(unsafe_code)]
pub mod idle {
    // SAFETY: it returns with the stack and all registers as they were.
    #[unsafe(naked)]
    pub extern "C" fn emulated() {
        std::arch::naked_asm!("push rbp", "pop rbp", "ret")
    }

    // SAFETY: it changes only the register for results. Moving a register to itself would be emulated, as a `nop`.
    #[unsafe(naked)]
    pub extern "C" fn stepped() {
        std::arch::naked_asm!("mov rax, rdi", "ret")
    }
}

/// In the order in which DWARF numbers them. The last is the instruction pointer.
pub fn general_registers(all: &libc::user_regs_struct) -> [u64; 17] {
    let libc::user_regs_struct {
        rax,
        rdx,
        rcx,
        rbx,
        rsi,
        rdi,
        rbp,
        rsp,
        r8,
        r9,
        r10,
        r11,
        r12,
        r13,
        r14,
        r15,
        rip,
        ..
    } = *all;
    [rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8, r9, r10, r11, r12, r13, r14, r15, rip]
}
