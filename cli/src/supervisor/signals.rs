//! The signal state that the job inherits, and calls that take any signal number. nix's `Signal` lacks real-time
//! signals.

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

/// Whether SIGPIPE was ignored when rtrace started.
static IGNORED_SIGPIPE: AtomicBool = AtomicBool::new(false);

/// Runs before Rust's runtime, which sets SIGPIPE to be ignored.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        IGNORED_SIGPIPE.store(set_ignored(Signal::SIGPIPE, true).unwrap_or(false), Relaxed);
    }
    note
};

/// Returns whether the signal was ignored before.
fn set_ignored(which: Signal, is_ignored: bool) -> nix::Result<bool> {
    // SAFETY: neither disposition runs any code.
    let before = unsafe { signal(which, if is_ignored { SigHandler::SigIgn } else { SigHandler::SigDfl }) }?;
    Ok(matches!(before, SigHandler::SigIgn))
}

/// The parts of rtrace's initial signal state that it changes, and that the job must get back.
#[derive(Clone, Copy)]
pub struct InheritedSignals {
    blocked: SigSet,
    ignored_sigchld: bool,
}

impl InheritedSignals {
    /// Blocks all signals, so that the supervisor can read them and pass them on, and returns the earlier state.
    pub fn block_all() -> nix::Result<Self> {
        let blocked = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        Ok(Self { blocked, ignored_sigchld: set_ignored(Signal::SIGCHLD, false)? })
    }

    pub fn restore(self) -> io::Result<()> {
        set_ignored(Signal::SIGCHLD, self.ignored_sigchld)?;
        set_ignored(Signal::SIGPIPE, IGNORED_SIGPIPE.load(Relaxed))?;
        Ok(self.blocked.thread_set_mask()?)
    }
}

/// Lets Ctrl-C, Ctrl-Z and SIGTERM act on this process again. Pending ones were meant for the job, and are discarded.
pub fn allow_interruption() -> nix::Result<()> {
    let signals = [Signal::SIGINT, Signal::SIGTSTP, Signal::SIGTERM];
    signals.iter().for_each(|&signal| _ = take_pending(signal as i32, Duration::ZERO));
    signals.into_iter().collect::<SigSet>().thread_unblock()
}

/// Consumes a blocked signal that is pending or comes within `timeout`, and returns its sender. The kernel is sender 0.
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
    // SAFETY: `kill` takes no pointer.
    unsafe { libc::kill(pid.as_raw(), signal) };
}

/// Ends this process with a signal. It leaves no core file, which would replace the job's.
pub fn die_of(signal: i32) {
    _ = nix::sys::prctl::set_dumpable(false);
    // SAFETY: the default disposition runs no code.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
    send(Pid::this(), signal);
    _ = SigSet::all().thread_unblock();
}

/// The wait status of a child, if it has ended or stopped.
pub fn poll_child(pid: Pid) -> nix::Result<Option<i32>> {
    let mut status = 0;
    // SAFETY: `status` is valid to write to.
    let changed =
        Errno::result(unsafe { libc::waitpid(pid.as_raw(), &raw mut status, libc::WNOHANG | libc::WUNTRACED) })?;
    Ok((changed != 0).then_some(status))
}
