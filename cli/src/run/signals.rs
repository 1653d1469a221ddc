//! The signal state that the job inherits, and the calls for which nix's `Signal`, which lacks real-time ones, will not do.

#![allow(unsafe_code)]

use nix::sys::time::TimeSpec;
use nix::{
    errno::Errno,
    sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, signal},
    unistd::Pid,
};
use std::{
    io,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

static IGNORED_BROKEN_PIPES: AtomicBool = AtomicBool::new(false);

/// Runs before Rust's runtime, which sets SIGPIPE to be ignored.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_BROKEN_PIPES: extern "C" fn() = {
    extern "C" fn note() {
        IGNORED_BROKEN_PIPES.store(set_ignored(Signal::SIGPIPE, true).unwrap_or(false), Relaxed);
    }
    note
};

/// Returns whether it was ignored before.
fn set_ignored(which: Signal, is_ignored: bool) -> nix::Result<bool> {
    // SAFETY: neither disposition runs any code.
    let before = unsafe { signal(which, if is_ignored { SigHandler::SigIgn } else { SigHandler::SigDfl }) }?;
    Ok(matches!(before, SigHandler::SigIgn))
}

#[derive(Clone, Copy)]
pub struct Inherited {
    blocked: SigSet,
    ignored_children: bool,
}

impl Inherited {
    /// Blocks all signals, to be read and passed on, and returns what the job must get back.
    pub fn take_over() -> nix::Result<Self> {
        let blocked = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        Ok(Self { blocked, ignored_children: set_ignored(Signal::SIGCHLD, false)? })
    }

    pub fn restore(self) -> io::Result<()> {
        set_ignored(Signal::SIGCHLD, self.ignored_children)?;
        set_ignored(Signal::SIGPIPE, IGNORED_BROKEN_PIPES.load(Relaxed))?;
        Ok(self.blocked.thread_set_mask()?)
    }
}

/// Lets Ctrl-C, Ctrl-Z and SIGTERM act on this process again, but not those that were still meant for the job.
pub fn allow_interruption() -> nix::Result<()> {
    let signals = [Signal::SIGINT, Signal::SIGTSTP, Signal::SIGTERM];
    signals.iter().for_each(|&signal| _ = take_pending(signal as i32, Duration::ZERO));
    signals.into_iter().collect::<SigSet>().thread_unblock()
}

/// The sender of a blocked signal that is pending, which it is not afterwards. The kernel is sender 0.
pub fn take_pending(signal: i32, timeout: Duration) -> Option<Pid> {
    let (mut set, limit) = (*SigSet::empty().as_ref(), *TimeSpec::from(timeout).as_ref());
    // SAFETY: the set and the time are initialised, and all-zero is a valid `siginfo_t`.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        let is_valid = libc::sigaddset(&raw mut set, signal) == 0;
        let was_pending = is_valid && libc::sigtimedwait(&raw const set, &raw mut info, &raw const limit) == signal;
        was_pending.then(|| Pid::from_raw(info.si_pid()))
    }
}

pub fn send(pid: Pid, signal: i32) {
    // SAFETY: it takes no pointer.
    unsafe { libc::kill(pid.as_raw(), signal) };
}

/// Without a core file, which would replace the job's.
pub fn die_of(signal: i32) {
    _ = nix::sys::prctl::set_dumpable(false);
    // SAFETY: the default disposition runs no code.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
    send(Pid::this(), signal);
    _ = SigSet::all().thread_unblock();
}

/// The status of a child that has ended or stopped, if it has.
pub fn poll_child(pid: Pid) -> nix::Result<Option<i32>> {
    let mut status = 0;
    // SAFETY: `status` is valid to write to.
    let changed =
        Errno::result(unsafe { libc::waitpid(pid.as_raw(), &raw mut status, libc::WNOHANG | libc::WUNTRACED) })?;
    Ok((changed != 0).then_some(status))
}
