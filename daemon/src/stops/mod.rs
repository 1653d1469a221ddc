//! Keeps a thread waiting while probes go into code that it is about to run.
//!
//! The job is under `ptrace`, which stops it at each fork and exec, and for the signals with which the probes ask for
//! a hold. When the thread that runs this ends, for whatever reason, the kernel lets the job go.

mod attach;
mod interruptions;
mod ptrace;
mod tasks;
mod throttle;

pub use ptrace::is_tracee;
pub use tasks::Tasks;
pub use throttle::Throttle;

use crate::{
    bpf::{Scope, has_single_probes},
    protocol::Event,
    protocol::Reply,
    session::{Phase, Session},
};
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
use rtrace_probes::layout::{Notice, Reason};
use std::{
    os::fd::{AsFd, BorrowedFd},
    time::{Duration, Instant},
};
use tasks::Newcomer;
use zerocopy::{FromBytes, IntoBytes};

/// A launcher may exit a moment before the ranks that it has killed. They are not survivors, and their ends are wanted.
const GRACE: Duration = Duration::from_millis(250);
const TURN: usize = 64;
/// For threads to stop. One that is asleep in the kernel for longer will stop before it runs any code of its own.
const TIMEOUT: Duration = Duration::from_secs(1);

impl Session<'_> {
    pub fn hold(mut self) -> Result<()> {
        let outcome = self.serve_until_left();
        self.phase = Phase::Leaving;
        self.probes.control.configure(|settings| settings.stopped = 1)?;
        if self.tasks.is_empty() && outcome.is_ok() {
            // No job is left, so the recorder need not wait while the probes come out.
            _ = self.requests.send(&Reply::Done, &[]);
        }
        self.links.close_for(None, !has_single_probes());
        if self.caller.limits.is_some() && !self.links.are_settled() {
            // The recorder need not wait, but no setuid program may start unseen before all probes are out.
            _ = self.requests.send(&Reply::Done, &[]);
            while self.serve_some()? || !self.links.are_settled() {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        // A hold that is still on its way would reach the job as a signal.
        let start = Instant::now();
        while (self.serve_some()? || self.probes.control.has_pending_stops()) && start.elapsed() < GRACE {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.let_parents_go().and(outcome)
    }

    /// The kernel lets children go first, and the SIGCHLD of one that has ended would interrupt a parent for good.
    fn let_parents_go(&mut self) -> Result<()> {
        let start = Instant::now();
        for parent in self.tasks.parents() {
            if self.tasks.is_ptraced(parent) {
                self.tasks.release(parent, None);
            }
            while !self.tasks.threads(parent).all(interruptions::has_ended) && start.elapsed() < TIMEOUT {
                match ptrace::next_stop_of_the_living() {
                    Some((tid, stop)) => self.serve(tid, stop)?,
                    None => std::thread::sleep(Duration::from_micros(200)),
                }
            }
        }
        Ok(())
    }

    pub fn stop(&mut self, lingers: bool) -> Result<()> {
        self.phase = Phase::Lingering(Instant::now() + if lingers { GRACE } else { Duration::ZERO });
        self.probes.control.configure(|settings| settings.stopped = 1)
    }

    fn serve_until_left(&mut self) -> Result<()> {
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        let stops = SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), flags)?;
        while self.phase != Phase::Leaving {
            stops.read_signal()?;
            let mut timeout = if self.serve_some()? { PollTimeout::ZERO } else { PollTimeout::NONE };
            if timeout.is_none() && !self.throttle.is_empty() {
                timeout = PollTimeout::from(1u8);
            }
            if let Phase::Lingering(until) = self.phase {
                timeout = PollTimeout::from(1u8);
                if self.tasks.is_empty() || Instant::now() >= until {
                    self.tell(&Event::Finished)?;
                    self.phase = if self.phase == Phase::Leaving { Phase::Leaving } else { Phase::Finished };
                }
            }
            if self.phase != Phase::Leaving && self.has_request(timeout, Some(stops.as_fd()))? {
                self.answer()?;
            }
        }
        Ok(())
    }

    /// With `stops` it also returns when the job needs something.
    fn has_request(&mut self, timeout: PollTimeout, stops: Option<BorrowedFd<'_>>) -> Result<bool> {
        let sources = [
            Some(self.requests.as_fd()),
            Some(self.termination.as_fd()),
            stops,
            stops.map(|_| self.probes.late_notices.as_fd()),
        ];
        let mut all: Vec<_> =
            sources.into_iter().flatten().map(|source| PollFd::new(source, PollFlags::POLLIN)).collect();
        match poll(&mut all, timeout) {
            Err(Errno::EINTR) => return Ok(false),
            outcome => outcome?,
        };
        let [has_request, is_terminated] = [0, 1].map(|nth| all[nth].any().unwrap_or(true));
        if is_terminated {
            self.phase = Phase::Leaving;
        }
        Ok(has_request && !is_terminated)
    }

    /// Returns when the recorder has dealt with it, or has gone.
    fn tell(&mut self, event: &Event) -> Result<()> {
        if matches!(self.phase, Phase::Finished | Phase::Leaving) {
            return Ok(());
        }
        if self.events.send(event, &[]).is_err() {
            self.phase = Phase::Leaving;
        }
        self.await_done()
    }

    /// The same, for an event that `tid` is stopped for.
    fn tell_of(&mut self, tid: Pid, event: &Event) -> Result<()> {
        self.waiting_thread = Some(tid);
        let outcome = self.tell(event);
        self.waiting_thread = None;
        outcome
    }

    fn await_done(&mut self) -> Result<()> {
        while self.phase != Phase::Leaving && !(self.has_request(PollTimeout::NONE, None)? && self.answer()?) {}
        Ok(())
    }

    /// Returns whether there may be more.
    fn serve_some(&mut self) -> Result<bool> {
        let outcome = self.serve_stops();
        let (is_recording, probes) = (self.phase == Phase::Recording, &self.probes);
        let positions = |ring| is_recording.then(|| probes.ring_positions(ring).ok())?;
        for tid in self.throttle.take_free(probes.control.wake_at().into(), positions) {
            self.tasks.resume(tid, Resume::With(0));
        }
        outcome
    }

    fn serve_stops(&mut self) -> Result<bool> {
        for _ in 0..TURN {
            let late = self.probes.late_notices.next().and_then(|item| Notice::read_from_bytes(&item).ok());
            match (late, late.is_none().then(ptrace::next_stop).flatten()) {
                (Some(Notice { reason: Reason::EXECUTED, pid, .. }), _) if self.caller.limits.is_some() => {
                    self.executed_unseen(Pid::from_raw(pid.cast_signed()))?;
                }
                (Some(Notice { reason: Reason::FULL, .. }), _) => {}
                (Some(notice), _) => self.tell(&Event::Notice { tid: None, notice: notice.as_bytes().into() })?,
                (None, Some((tid, stop))) => self.serve(tid, stop)?,
                (None, None) => return Ok(false),
            }
        }
        Ok(true)
    }

    fn serve(&mut self, tid: Pid, stop: Stop) -> Result<()> {
        let was_empty = self.tasks.is_empty();
        self.throttle.forget(tid);
        if stop == Stop::Ended {
            self.ended(tid)?;
        } else {
            self.welcome(tid)?;
            self.stopped(tid, stop)?;
        }
        if self.tasks.is_empty() && !was_empty { self.tell(&Event::Empty) } else { Ok(()) }
    }

    fn ended(&mut self, tid: Pid) -> Result<()> {
        let is_process = self.tasks.process_of(tid) == Some(tid);
        if is_process {
            interruptions::pass_on(tid, &self.tasks);
        } else {
            ptrace::take_end(tid);
        }
        self.probes.control.forget_stop(tid);
        self.tasks.remove(tid);
        if is_process { self.tell(&Event::Ended { pid: tid.as_raw() }) } else { Ok(()) }
    }

    fn stopped(&mut self, tid: Pid, stop: Stop) -> Result<()> {
        match stop {
            Stop::Signal(signal) => return self.signalled(tid, signal),
            Stop::Created => ptrace::other_thread(tid).map_or(Ok(()), |child| self.welcome(child))?,
            Stop::Executed => return self.executed(tid),
            Stop::Paused => interruptions::undo(tid, || true),
            Stop::Suspended | Stop::Ended => {}
        }
        self.tasks.resume(tid, if stop == Stop::Suspended { Resume::Listen } else { Resume::With(0) });
        Ok(())
    }

    /// A new task's first stop and its creator's come in either order, and it has run no code before the earlier.
    fn welcome(&mut self, tid: Pid) -> Result<()> {
        match self.tasks.add(tid) {
            Some(Newcomer::ChildOf(parent)) => {
                self.tell(&Event::Forked { parent: parent.as_raw(), child: tid.as_raw() })
            }
            Some(Newcomer::ThreadOf(pid)) if self.probes.control.take_threaded(pid) => {
                self.tell(&Event::Threaded { pid: pid.as_raw() })
            }
            _ => Ok(()),
        }
    }

    /// The new program has run no instruction yet. If it has privileges, no probe of the caller's may be in it when it does.
    fn executed(&mut self, pid: Pid) -> Result<()> {
        // Until then the kernel refuses all requests for a thread that has just taken over its leader's id.
        ptrace::take_stop(pid);
        let former = ptrace::other_thread(pid).filter(|&former| former != pid);
        self.links.close_for(Some(pid), self.closes_at_once());
        let access = self.caller.check_access(pid);
        if access.is_err() {
            self.links.settle(Some(Scope::Process(pid)));
            self.probes.disown(pid);
        }
        // This can finish a release, and so let the program run.
        former.into_iter().for_each(|former| self.tasks.remove(former));
        if let Err(why) = access {
            // It does not wait for the recorder, which has no say over it any longer.
            ptrace::detach(pid, Resume::With(0));
            self.tasks.remove(pid);
            return self.tell(&Event::Left { pid: pid.as_raw(), why: why.to_string() });
        }
        self.tell_of(pid, &Event::Executed { pid: pid.as_raw() })?;
        self.tasks.resume(pid, Resume::With(0));
        Ok(())
    }

    /// A thread that was not under `ptrace` has started a program. If the first thread was, it has vanished.
    fn executed_unseen(&mut self, pid: Pid) -> Result<()> {
        let has_vanished = self.tasks.process_of(pid).is_some() && !is_tracee(pid);
        if has_vanished {
            self.links.close_for(Some(pid), self.closes_at_once());
            self.tasks.remove(pid);
        }
        self.tell(&Event::Left { pid: pid.as_raw(), why: "it started a program under a debugger".into() })?;
        if has_vanished && self.tasks.is_empty() { self.tell(&Event::Empty) } else { Ok(()) }
    }

    fn signalled(&mut self, tid: Pid, signal: i32) -> Result<()> {
        let notice = self.probes.control.stop_of(tid, signal);
        // The probe's signal merges with one of the job's own that was already pending.
        let is_ours = notice.is_some() && ptrace::is_from_kernel(tid);
        if is_ours {
            ptrace::take_stop(tid);
            // Another thread may have started a program and taken over the id just now, and then the stop was that one's.
            if ptrace::has_executed(tid) {
                self.probes.control.forget_stop(tid);
                return self.executed(tid);
            }
        }
        match notice {
            Some(Notice { reason: Reason::FULL, detail: ring, .. }) => {
                self.probes.control.forget_stop(tid);
                if is_ours {
                    self.throttle.add(tid, ring);
                    return Ok(());
                }
            }
            Some(notice) => {
                self.probes.control.forget_stop(tid);
                self.tell_of(tid, &Event::Notice { tid: Some(tid.as_raw()), notice: notice.as_bytes().into() })?;
            }
            None => interruptions::undo(tid, || interruptions::is_ignored(tid, signal)),
        }
        // A return probe that is armed on another stack than the last one makes the kernel forget that, and kill the process.
        if let Some(pid) = self.tasks.process_of(tid).filter(|&pid| !is_ours && self.links.return_from_functions(pid))
            && interruptions::has_handler(tid, signal)
        {
            self.tell(&Event::Handling { pid: pid.as_raw() })?;
        }
        self.tasks.resume(tid, Resume::With(if is_ours { 0 } else { signal }));
        Ok(())
    }
}
