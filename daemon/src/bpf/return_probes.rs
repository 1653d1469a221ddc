//! Tests whether return probes are safe under seccomp.
//!
//! From Linux 6.11 on, a function with a return probe returns through the system call `uretprobe`. Until 6.12.14 and
//! 6.13.3, seccomp filters see that call, and one that does not know it kills the process or makes it crash.

#![allow(unsafe_code)]

use super::{btf::KERNEL_TYPES, features::is_forced};
use crate::arch::SYS_URETPROBE;
use std::{
    io::{Read, pipe},
    os::fd::AsRawFd,
    sync::LazyLock,
};

/// Whether a process with a seccomp filter may have return probes.
pub fn return_probes_are_safe() -> bool {
    static ANSWER: LazyLock<bool> = LazyLock::new(|| {
        let is_safe = |number| bypasses_filters(number).unwrap_or(false) || !has_system_call();
        !is_forced(&["seccomp"]) && SYS_URETPROBE.is_none_or(is_safe)
    });
    *ANSWER
}

/// Looks for the call in the kernel's BTF. Making the call would not tell, since a container's filter gives the same
/// error as a kernel without the call.
fn has_system_call() -> bool {
    std::fs::read(KERNEL_TYPES).map_or(true, |types| memchr::memmem::find(&types, b"sys_uretprobe\0").is_some())
}

/// Whether the call bypasses seccomp, tried in a child whose filter forbids it. If the call gets through, the kernel
/// sends SIGILL, since no probe has made the call.
fn bypasses_filters(number: u32) -> std::io::Result<bool> {
    extern "C" fn do_nothing(_: i32) {}
    let instruction = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut instructions = [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, number, 1),
        instruction(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ERRNO | libc::EDOM as u32, 0),
        instruction(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let filter = libc::sock_fprog { len: instructions.len() as u16, filter: instructions.as_mut_ptr() };
    let (mut reader, writer) = pipe()?;
    // SAFETY: the child of a process with threads makes only system calls, with pointers to its own stack, and exits.
    let child = unsafe {
        let child = nix::errno::Errno::result(libc::fork())?;
        if child == 0 {
            libc::prctl(libc::PR_SET_DUMPABLE, 0usize);
            libc::signal(libc::SIGILL, do_nothing as *const () as libc::sighandler_t);
            _ = nix::sys::signal::SigSet::from(nix::sys::signal::SIGILL).thread_unblock();
            if libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize) == 0
                && libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, &raw const filter) == 0
                && (libc::syscall(number.into()) != -1 || nix::errno::Errno::last_raw() != libc::EDOM)
            {
                libc::write(writer.as_raw_fd(), c"".as_ptr().cast(), 1);
            }
            libc::_exit(0);
        }
        child
    };
    drop(writer);
    // The child answers through a pipe, because its exit status would be lost where SIGCHLD is ignored.
    let has_passed = reader.read_exact(&mut [0]).is_ok();
    _ = nix::sys::wait::waitpid(nix::unistd::Pid::from_raw(child), None);
    Ok(has_passed)
}
