//! Keeps a thread waiting while probes go into code that it is about to run.
//!
//! The job is under `ptrace`, which stops it at each fork and exec, and for the signals with which the probes ask for
//! a hold. When the thread that runs this ends, for whatever reason, the kernel lets the job go.

mod interruptions;
mod notices;
mod orders;
mod ptrace;
mod tasks;

use crate::{attach::Attacher, bpf::Ring, journal::Journal, orders::Orders};
use anyhow::Result;
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        signal::{SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
    },
    unistd::Pid,
};
use ptrace::{Resume, Stop};
use rtrace_probes::layout::Notice;
use std::{
    os::fd::{AsFd, BorrowedFd},
    time::{Duration, Instant},
};
use tasks::{Newcomer, Tasks};
use zerocopy::FromBytes;

/// A launcher may exit a moment before the ranks that it has killed. They are not survivors, and their ends are wanted.
const GRACE: Duration = Duration::from_millis(250);

pub struct Holder<'a, 'b> {
    attacher: &'b mut Attacher<'a>,
    journal: &'a Journal,
    tasks: Tasks,
}

impl<'a, 'b> Holder<'a, 'b> {
    pub fn seize(root: Pid, attacher: &'b mut Attacher<'a>, journal: &'a Journal) -> nix::Result<Self> {
        ptrace::seize(root)?;
        let mut tasks = Tasks::default();
        tasks.add(root);
        Ok(Self { attacher, journal, tasks })
    }

    /// Serves the job until `stop` can be read. SIGCHLD must be blocked.
    pub fn run(mut self, late_notices: &mut Ring, orders: &Orders, stop: BorrowedFd<'_>) -> Result<()> {
        let stops =
            SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        while !is_ready(stop, PollTimeout::ZERO, &[])? {
            orders.take().into_iter().try_for_each(|order| self.carry_out(order))?;
            if !self.serve_some(&stops, late_notices)? {
                is_ready(stop, PollTimeout::NONE, &[stops.as_fd(), late_notices.as_fd(), orders.as_fd()])?;
            }
        }
        self.attacher.control.configure(|settings| settings.stopped = 1)?;
        let stopped = Instant::now();
        while (self.serve_some(&stops, late_notices)? || !self.tasks.is_empty()) && stopped.elapsed() < GRACE {
            is_ready(stops.as_fd(), PollTimeout::from(1u8), &[])?;
        }
        Ok(())
    }

    /// Returns whether there may be more.
    fn serve_some(&mut self, stops: &SignalFd, late_notices: &mut Ring) -> Result<bool> {
        const TURN: usize = 64;
        stops.read_signal()?;
        while let Some(notice) = late_notices.next().and_then(|item| Notice::read_from_bytes(&item).ok()) {
            self.attend_late(&notice);
        }
        Ok(std::iter::from_fn(ptrace::next_stop).take(TURN).map(|(tid, stop)| self.serve(tid, stop)).count() == TURN)
    }

    fn serve(&mut self, tid: Pid, stop: Stop) {
        if stop == Stop::Ended {
            ptrace::take_end(tid);
            self.attacher.forget(tid);
            return self.tasks.remove(tid);
        }
        self.welcome(tid);
        let how = match stop {
            Stop::Suspended => Resume::Listen,
            Stop::Signal(signal) => self.signalled(tid, signal),
            Stop::Created => {
                ptrace::other_thread(tid).into_iter().for_each(|child| self.welcome(child));
                Resume::With(0)
            }
            Stop::Executed => {
                // Until then the kernel refuses all requests for a thread that has just taken over its leader's id.
                ptrace::take_stop(tid);
                ptrace::other_thread(tid)
                    .filter(|&former| former != tid)
                    .into_iter()
                    .for_each(|former| self.tasks.remove(former));
                self.executed(tid, true);
                Resume::With(0)
            }
            Stop::Paused | Stop::Ended => Resume::With(0),
        };
        self.tasks.resume(tid, how);
    }

    /// A new task's first stop and its creator's come in either order, and it has run no code before the earlier.
    fn welcome(&mut self, tid: Pid) {
        let outcome = match self.tasks.add(tid) {
            Some(Newcomer::ChildOf(parent)) => self.attacher.inherit(parent, tid),
            Some(Newcomer::ThreadOf(pid)) if self.attacher.control.take_threaded(pid) => {
                self.attacher.functions.follow_joins(pid)
            }
            _ => Ok(()),
        };
        self.report(tid, outcome);
    }

    fn signalled(&mut self, tid: Pid, signal: i32) -> Resume {
        let Some(notice) = self.attacher.control.take_hold(tid.as_raw().cast_unsigned(), signal) else {
            interruptions::undo_if_ignored(tid, signal);
            self.beware_of_handler(tid, signal);
            return Resume::With(signal);
        };
        // The probe's signal merges with one of the job's own that was already pending.
        let is_ours = ptrace::is_from_kernel(tid);
        if is_ours {
            ptrace::take_stop(tid);
        }
        self.attend(tid, &notice);
        if !is_ours {
            self.beware_of_handler(tid, signal);
        }
        Resume::With(if is_ours { 0 } else { signal })
    }

    /// A return probe that is armed on another stack than the last one makes the kernel forget that, and kill the process.
    fn beware_of_handler(&mut self, tid: Pid, signal: i32) {
        if let Some(pid) = self.tasks.process_of(tid).filter(|&pid| self.attacher.functions.has_return_probes(pid))
            && interruptions::has_handler(tid, signal)
        {
            self.fear_returns(pid);
        }
    }

    fn report<T>(&self, pid: Pid, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.journal.warn(format!("calls of process {pid} may be missing: {error:#}"))).ok()
    }
}

/// Waits until `source` or one of the `others` can be read, and returns whether `source` can.
fn is_ready(source: BorrowedFd<'_>, patience: PollTimeout, others: &[BorrowedFd<'_>]) -> nix::Result<bool> {
    let mut all: Vec<_> =
        [&[source], others].concat().into_iter().map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
    match poll(&mut all, patience) {
        Err(Errno::EINTR) => Ok(false),
        outcome => outcome.map(|_| all[0].any().unwrap_or(true)),
    }
}
