//! The traced job, and the checks on each request that would place a probe in it or detach from it.

use crate::{
    access::Caller,
    audit,
    bpf::{Probes, Scope, has_single_probes},
    links::{LinkRequest, Links},
    protocol::{Reply, SampleEvent, Thread},
    stops::{self, Tasks, Throttle, ptrace},
    validation,
};
use anyhow::{Result, anyhow, bail, ensure};
use nix::unistd::Pid;
use procfs::process::Process;
use rustc_hash::{FxHashMap, FxHashSet};
use std::{os::fd::OwnedFd, time::Duration};
use tracing::{debug, info};

/// The limit for one process. A USDT semaphore is a signed 16-bit count of the probes that use it, and must not
/// overflow.
const MAX_SEMAPHORES: usize = 1 << 14;
/// A limit is often exceeded once for each process of a job. The audit log gets only the first refusals.
const MAX_AUDITED_REFUSALS: usize = 32;

pub struct Job<'a> {
    pub caller: Caller,
    pub probes: &'a mut Probes,
    pub links: Links,
    pub tasks: Tasks,
    pub throttle: Throttle,
    /// Launched processes that have not started their program yet.
    pub launching: FxHashSet<Pid>,
    /// The processes for which `Event::ThreadCreated` has been sent since their last exec.
    pub threaded: FxHashSet<Pid>,
    /// How long it has taken to handle the stops of each process.
    pub stop_times: FxHashMap<Pid, Duration>,
    refusals: usize,
}

impl<'a> Job<'a> {
    pub fn new(caller: Caller, probes: &'a mut Probes) -> Self {
        let (links, tasks, throttle, launching, threaded, stop_times) = Default::default();
        Self { caller, probes, links, tasks, throttle, launching, threaded, stop_times, refusals: 0 }
    }

    pub fn forget_threads_of(&mut self, pid: Pid) {
        if self.threaded.remove(&pid) {
            self.probes.control.take_threaded(pid);
        }
    }

    /// Whether closing a link waits until its probes are gone. Single uprobes take too long for that, and are waited
    /// for only when it matters, by `Links::await_closed`.
    pub fn closes_synchronously(&self) -> bool {
        self.caller.is_restricted() && !has_single_probes()
    }

    /// Attaches to the processes and their descendants, which stay stopped. An error must end the session, since only
    /// the end of the tracer thread is sure to detach from all of them.
    pub fn attach(&mut self, pidfds: &[OwnedFd], is_launch: bool) -> Result<Reply> {
        let attached = stops::attach(pidfds, is_launch, &self.caller, &mut self.tasks, self.probes)
            .inspect_err(|error| self.log_refusal(&format!("{error:#}")))?;
        for &pid in &attached.processes {
            audit::attached(&self.caller, pid, is_launch);
            info!(%pid, is_launch, "attached to a process");
        }
        self.launching.extend(attached.processes.iter().filter(|_| is_launch));
        attached.refusals.iter().for_each(|reason| self.log_refusal(reason));
        Ok(Reply::Attached { threads: attached.threads, refusals: attached.refusals })
    }

    /// Places probes, if the caller may have them. A refusal does not end the session.
    pub fn link(&mut self, request: &LinkRequest<'_>) -> Reply {
        match self.checked_link(request) {
            Ok(id) => {
                let LinkRequest { program, on_return, scope, sites, .. } = request;
                debug!(?id, ?program, on_return, ?scope, sites = sites.len(), "placed probes");
                Reply::Linked(id)
            }
            Err(error) => {
                let reason = format!("{error:#}");
                self.log_refusal(&reason);
                Reply::Refused(reason)
            }
        }
    }

    /// Opens a perf event on a thread, if the caller may trace it. `None` if the thread has ended.
    pub fn sample(&mut self, event: &SampleEvent) -> Result<Option<OwnedFd>> {
        let tid = Pid::from_raw(event.tid);
        // The id of an attached thread cannot be reused, because its tracer has not reaped it.
        let process = self.tasks.process_of(tid).filter(|&pid| self.tasks.stays_attached(pid));
        let Some(pid) = process.filter(|_| ptrace::is_tracee(tid)) else { return Ok(None) };
        // The check comes last: a setuid exec before it fails the check, and one after it removes the event.
        match event.open(true) {
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(None),
            opened => Ok(Some(opened?).filter(|_| self.caller.check_access(pid).is_ok() && ptrace::is_tracee(tid))),
        }
    }

    /// Stops all threads of a process. They run again when the helper handles those stops.
    pub fn suspend(&mut self, pid: Pid) -> Result<Vec<Thread>> {
        ensure!(self.tasks.stays_attached(pid), "the helper is not attached to the process");
        let threads = stops::suspend(pid, self.tasks.threads(pid))?;
        // The check comes last: the process may have started a setuid program, whose registers are secret.
        self.caller.check_access(pid).map(|()| threads)
    }

    /// Does nothing unless `tid` is a stopped thread of the process, and the caller could do the same with `ptrace`.
    pub fn redirect(&self, pid: Pid, tid: Pid, address: u64) {
        if self.tasks.process_of(tid) == Some(pid) && !ptrace::is_at_exec(tid) && self.caller.check_access(pid).is_ok()
        {
            stops::redirect(tid, address);
        }
    }

    /// Returns the link's id, or `None` if the process has ended.
    fn checked_link(&mut self, request: &LinkRequest<'_>) -> Result<Option<u64>> {
        validation::check_sites(request.file, request.sites)?;
        let Some(limits) = self.caller.limits else {
            return self.links.add(&self.probes.programs, request, usize::MAX, || true);
        };
        let Scope::Process(pid) = request.scope else { bail!("only root may probe all processes") };
        // Being attached is not enough: the process may be stopped at a setuid exec that has not been handled yet.
        let allowed = match self.tasks.stays_attached(pid) {
            true => self.caller.check_access(pid),
            false => {
                Err(anyhow!("the daemon probes only processes that it is attached to, and so none under a debugger"))
            }
        };
        if let Err(reason) = allowed {
            let is_alive = Process::new(pid.as_raw()).and_then(|it| it.stat()).is_ok_and(|it| it.vsize > 0);
            return if is_alive { Err(reason) } else { Ok(None) };
        }
        if request.semaphores() > 0 {
            ensure!(
                self.links.semaphores(request.scope) + request.semaphores() <= MAX_SEMAPHORES,
                "a process may have {MAX_SEMAPHORES} USDT probes with semaphores; choose fewer"
            );
            validation::check_semaphores(request.file, request.sites)?;
        }
        self.links.add(&self.probes.programs, request, limits.probes, || ptrace::is_tracee(pid))
    }

    /// Detaches from a process, as `Tasks::release` describes. A debugger's command line may name any process, so one
    /// that is not attached is no error.
    pub fn release(&mut self, pid: Pid, last: Option<Pid>) {
        if self.tasks.is_attached(pid) {
            debug!(%pid, "detaching from a process");
            // Once the process is detached, nothing could remove its probes before it starts a setuid program.
            if self.caller.is_restricted() {
                self.links.close_for(Some(pid), true);
            }
            self.tasks.release(pid, last);
        }
    }

    pub fn log_refusal(&mut self, reason: &str) {
        info!(reason, "refused");
        self.refusals += 1;
        match self.refusals {
            ..MAX_AUDITED_REFUSALS => audit::refused(&self.caller, reason),
            MAX_AUDITED_REFUSALS => audit::refused(&self.caller, "further refusals of this recording are not logged"),
            _ => {}
        }
    }
}

/// The kernel detaches the job when the tracer thread ends. No user's probe may remain by then, even after an error or
/// a panic.
impl Drop for Job<'_> {
    fn drop(&mut self) {
        if self.caller.is_restricted() {
            self.links.close_for(None, true);
        }
    }
}
