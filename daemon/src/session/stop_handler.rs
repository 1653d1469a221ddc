//! Handles the job's ptrace stops, so that a thread waits while probes go into code that it is about to run.
//!
//! A thread stops at each fork and exec, and for the signals with which the probes ask for a stop.

use super::{
    connection::{Connection, Phase},
    job::Job,
};
use crate::{
    audit,
    bpf::Scope,
    protocol::Event,
    stops::{
        NewTask, interruptions,
        ptrace::{self, Resume, Stop},
    },
};
use anyhow::Result;
use nix::unistd::Pid;
use rtrace_probes::layout::{Notice, Reason};
use std::time::{Duration, Instant};
use tracing::debug;
use zerocopy::{FromBytes, IntoBytes};

/// The number of stops that are handled before the recorder's requests get a turn.
const BATCH: usize = 64;
/// About what a stop costs outside the helper: waking the helper, and then the thread again.
const WAKE_UP: Duration = Duration::from_micros(20);

pub struct StopHandler<'a, 'probes, 'socket> {
    pub job: &'a mut Job<'probes>,
    pub connection: &'a mut Connection<'socket>,
}

impl StopHandler<'_, '_, '_> {
    /// Handles some stops, and resumes the throttled threads that may go on. Returns whether more stops may be waiting.
    pub fn handle_batch(&mut self) -> Result<bool> {
        let outcome = self.handle_stops();
        let (is_recording, Job { probes, throttle, tasks, .. }) =
            (self.connection.phase == Phase::Recording, &mut *self.job);
        let positions = |ring| is_recording.then(|| probes.ring_positions(ring).ok())?;
        for tid in throttle.take_resumable(probes.control.wake_at().into(), positions) {
            tasks.resume(tid, Resume::With(0));
        }
        outcome
    }

    fn handle_stops(&mut self) -> Result<bool> {
        for _ in 0..BATCH {
            let late = self.job.probes.late_notices.next().and_then(|item| Notice::read_from_bytes(&item).ok());
            match (late, late.is_none().then(ptrace::peek_stop_or_exit).flatten()) {
                (Some(Notice { reason: Reason::EXECUTED, pid, .. }), _) if self.job.caller.is_restricted() => {
                    self.on_exec_without_ptrace(Pid::from_raw(pid.cast_signed()))?;
                }
                (Some(Notice { reason: Reason::FULL, .. }), _) => {}
                (Some(notice), _) => self.notify(&Event::Notice { tid: None, notice: notice.as_bytes().into() })?,
                (None, Some((tid, stop))) => self.handle(tid, stop)?,
                (None, None) => return Ok(false),
            }
        }
        Ok(true)
    }

    pub fn handle(&mut self, tid: Pid, stop: Stop) -> Result<()> {
        let was_empty = self.job.tasks.is_empty();
        self.job.throttle.forget(tid);
        let (start, mut process) = (Instant::now(), self.job.tasks.process_of(tid));
        if stop == Stop::Exited {
            process.take_if(|&mut pid| pid == tid);
            self.on_exit(tid)?;
        } else {
            self.register(tid)?;
            self.on_stop(tid, stop)?;
            process = self.job.tasks.process_of(tid);
        }
        if let Some(pid) = process {
            *self.job.stop_times.entry(pid).or_default() += start.elapsed() + WAKE_UP;
        }
        if self.job.tasks.is_empty() && !was_empty { self.notify(&Event::Empty) } else { Ok(()) }
    }

    fn notify(&mut self, event: &Event) -> Result<()> {
        self.connection.notify(self.job, event)
    }

    fn on_exit(&mut self, tid: Pid) -> Result<()> {
        let is_process = self.job.tasks.process_of(tid) == Some(tid);
        if is_process {
            interruptions::report_exit_to_parent(tid, &self.job.tasks);
        } else {
            ptrace::reap(tid);
        }
        self.job.probes.control.forget_stop(tid);
        self.job.tasks.remove(tid);
        self.job.launching.remove(&tid);
        self.job.forget_threads_of(tid);
        let stopped = self.job.stop_times.remove(&tid).unwrap_or_default().as_nanos() as u64;
        if is_process { self.notify(&Event::Ended { pid: tid.as_raw(), stopped }) } else { Ok(()) }
    }

    fn on_stop(&mut self, tid: Pid, stop: Stop) -> Result<()> {
        match stop {
            Stop::Signal(signal) => return self.on_signal(tid, signal),
            Stop::Created => ptrace::event_message(tid).map_or(Ok(()), |child| self.register(child))?,
            Stop::Executed => return self.on_exec(tid),
            Stop::Interrupted => interruptions::restart_call(tid, || true),
            Stop::Group | Stop::Exited => {}
        }
        self.job.tasks.resume(tid, if stop == Stop::Group { Resume::Listen } else { Resume::With(0) });
        Ok(())
    }

    /// Tells the recorder of a task that is new. The task's first stop and its creator's come in either order, and the
    /// task has run no code before the earlier of the two.
    fn register(&mut self, tid: Pid) -> Result<()> {
        match self.job.tasks.add(tid) {
            Some(NewTask::ChildOf(parent)) => {
                self.notify(&Event::Forked { parent: parent.as_raw(), child: tid.as_raw() })
            }
            Some(NewTask::ThreadOf(pid))
                if !self.job.threaded.contains(&pid) && self.job.probes.control.take_threaded(pid) =>
            {
                self.job.threaded.insert(pid);
                self.notify(&Event::ThreadCreated { pid: pid.as_raw() })
            }
            _ => Ok(()),
        }
    }

    /// The new program has run no instruction yet. If it has privileges, all of the caller's probes must be gone before
    /// it does.
    fn on_exec(&mut self, pid: Pid) -> Result<()> {
        let job = &mut *self.job;
        // Until the stop is consumed, the kernel refuses all requests for a thread that has taken over its leader's id.
        ptrace::consume_stop(pid);
        let former_id = ptrace::event_message(pid).filter(|&former| former != pid);
        job.forget_threads_of(pid);
        job.links.close_for(Some(pid), job.closes_synchronously());
        let access = job.caller.check_access(pid);
        if access.is_err() {
            job.links.await_closed(Some(Scope::Process(pid)));
            job.probes.remove_from_job(pid);
        }
        if job.launching.remove(&pid) {
            audit::executed(&job.caller, pid);
        }
        // This can complete a release and so let the program run, which is why it comes after the check.
        former_id.into_iter().for_each(|former| job.tasks.remove(former));
        if let Err(reason) = access {
            // The process does not wait for the recorder, which has no right to it any longer.
            ptrace::detach(pid, Resume::With(0));
            job.tasks.remove(pid);
            job.log_refusal(&format!("process {pid} is no longer traced: {reason}"));
            return self.notify(&Event::Left { pid: pid.as_raw(), why: reason.to_string() });
        }
        debug!(%pid, "a process has started a program");
        self.connection.notify_stopped(job, pid, &Event::Executed { pid: pid.as_raw() })?;
        job.tasks.resume(pid, Resume::With(0));
        Ok(())
    }

    /// A thread that was not under `ptrace` has started a program. If the thread group's leader was under `ptrace`, it
    /// has vanished without a stop.
    fn on_exec_without_ptrace(&mut self, pid: Pid) -> Result<()> {
        let job = &mut *self.job;
        let has_vanished = job.tasks.process_of(pid).is_some() && !ptrace::is_tracee(pid);
        if has_vanished {
            job.links.close_for(Some(pid), job.closes_synchronously());
            job.tasks.remove(pid);
        }
        self.notify(&Event::Left { pid: pid.as_raw(), why: "it started a program under a debugger".into() })?;
        if has_vanished && self.job.tasks.is_empty() { self.notify(&Event::Empty) } else { Ok(()) }
    }

    fn on_signal(&mut self, tid: Pid, signal: i32) -> Result<()> {
        let job = &mut *self.job;
        let notice = job.probes.control.pending_stop(tid, signal);
        // If the job had the same signal pending already, the probe's has merged with it, and it must be delivered.
        let is_from_probe = notice.is_some() && ptrace::is_from_kernel(tid);
        if is_from_probe {
            ptrace::consume_stop(tid);
            // Another thread may just have started a program and taken over the id. The consumed stop was then its
            // exec.
            if ptrace::is_at_exec(tid) {
                job.probes.control.forget_stop(tid);
                return self.on_exec(tid);
            }
        }
        match notice {
            Some(Notice { reason: Reason::FULL, detail: ring, .. }) => {
                job.probes.control.forget_stop(tid);
                if is_from_probe {
                    job.throttle.add(tid, ring);
                    return Ok(());
                }
            }
            Some(notice) => {
                job.probes.control.forget_stop(tid);
                let event = Event::Notice { tid: Some(tid.as_raw()), notice: notice.as_bytes().into() };
                self.connection.notify_stopped(job, tid, &event)?;
            }
            None => interruptions::restart_call(tid, || interruptions::is_ignored(tid, signal)),
        }
        if !is_from_probe {
            interruptions::prepare_for_signal(tid, signal);
        }
        // A handler may run on another stack. If a return probe is armed there, the kernel forgets the return probes of
        // the first stack, and later kills the process.
        if let Some(pid) = job.tasks.process_of(tid).filter(|&pid| !is_from_probe && job.links.has_return_probes(pid))
            && interruptions::has_handler(tid, signal)
        {
            self.connection.notify(job, &Event::SignalHandler { pid: pid.as_raw() })?;
        }
        job.tasks.resume(tid, Resume::With(if is_from_probe { 0 } else { signal }));
        Ok(())
    }
}
