//! Attaches to running processes and all their descendants, and checks that the caller may trace each.

use super::{interruptions, ptrace, tasks::Tasks, thread_status::has_ended};
use crate::{
    access::{Caller, pid_of},
    arch::ThreadState,
    bpf::Probes,
    protocol::Thread,
    requirements::NO_PTRACE,
};
use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{Pid, gettid};
use procfs::process::{Process, all_processes};
use rustc_hash::FxHashSet;
use std::{
    os::fd::OwnedFd,
    path::Path,
    time::{Duration, Instant},
};

pub struct Attached {
    pub processes: Vec<Pid>,
    pub threads: Vec<Thread>,
    /// Why some descendants or threads have been left out.
    pub refusals: Vec<String>,
}

/// Stops the processes of `pidfds` and their descendants, and adds them to `tasks` and to the probes' job. It fails if
/// one of `pidfds` is refused.
pub fn attach(
    pidfds: &[OwnedFd],
    is_launch: bool,
    caller: &Caller,
    tasks: &mut Tasks,
    probes: &mut Probes,
) -> Result<Attached> {
    let mut seized = Seized::default();
    for pidfd in pidfds {
        let pid = pid_of(pidfd)?;
        // A process that is attached already may have probes, and so must not be detached for failing a check.
        if tasks.is_attached(pid) {
            continue;
        }
        let is_child =
            || Process::new(pid.as_raw()).and_then(|it| it.stat()).is_ok_and(|it| it.ppid == caller.pid.as_raw());
        let outcome = seized.add_process(pid, caller, is_launch && is_child()).and_then(|()| pid_of(pidfd));
        outcome.with_context(|| if is_launch { NO_PTRACE.into() } else { format!("cannot trace process {pid}") })?;
    }
    // Until all threads have stopped, any of them may create another.
    loop {
        await_stops(&seized.threads);
        let before = seized.threads.len();
        seized.add_descendants(caller, is_launch)?;
        ensure!(!seized.has_leftovers, "a process that you may not trace started during the attach; attach again");
        if seized.threads.len() == before {
            break;
        }
    }

    seized.threads.retain(|&(_, tid)| ptrace::is_tracee(tid));
    probes.control.configure(|settings| settings.is_attached = (!is_launch).into())?;
    seized.add_to_job(caller, probes)?;
    seized.threads.iter().for_each(|&(_, tid)| _ = tasks.add(tid));
    Ok(Attached {
        processes: seized.processes.iter().map(|&(pid, _)| pid).collect(),
        threads: seized.threads.iter().map(|&(pid, tid)| describe(pid, tid)).collect(),
        refusals: seized.refusals,
    })
}

/// The tasks that an attach has seized so far.
#[derive(Default)]
struct Seized {
    /// Each process comes after its parent, with whether that parent is in the list.
    processes: Vec<(Pid, bool)>,
    /// Process id and thread id.
    threads: Vec<(Pid, Pid)>,
    seen: FxHashSet<Pid>,
    refusals: Vec<String>,
    /// A thread that was seized and then refused is still under `ptrace`, or its child is. Only the end of the session
    /// can detach it.
    has_leftovers: bool,
}

impl Seized {
    /// Where Yama allows `ptrace` on descendants only, the full check passes for a launched job only once the helper is
    /// its tracer. The check before the seize therefore leaves Yama out if `is_callers_child`.
    fn add_process(&mut self, pid: Pid, caller: &Caller, is_callers_child: bool) -> Result<()> {
        if !self.seen.insert(pid) {
            return Ok(());
        }
        ensure!(pid != caller.pid && pid != Pid::this(), "it is rtrace itself");
        if is_callers_child { caller.check_ownership(pid) } else { caller.check_access(pid) }?;
        // The leader is seized last. It is the usual parent, and once it is stopped its signals wake the other threads.
        let first = self.threads.len();
        self.add_threads(pid);
        let outcome = seize(pid).map(|()| self.threads.insert(first, (pid, pid)));
        // Since the first check, the process may have started another program, or have ended and its id been reused.
        if let Err(reason) = outcome.and_then(|()| caller.check_access(pid)) {
            self.has_leftovers |= !detach(&self.threads.split_off(first));
            return Err(reason);
        }
        self.processes.push((pid, false));
        Ok(())
    }

    fn add_threads(&mut self, pid: Pid) {
        for tid in threads_of(pid) {
            if !self.seen.insert(tid) {
                continue;
            }
            // `ptrace` takes no pidfd. Until a thread is seized, it may end and its id may go to any process.
            let belongs = || Path::new(&format!("/proc/{pid}/task/{tid}")).exists();
            match seize(tid) {
                Ok(()) if belongs() => self.threads.push((pid, tid)),
                Ok(()) => self.has_leftovers |= !detach(&[(pid, tid)]),
                Err(reason) if belongs() && !has_ended(tid) => {
                    self.refusals.push(format!("thread {tid} of process {pid} is not traced: {reason}"));
                }
                Err(_) => {}
            }
        }
    }

    /// Adds the new threads and the children of the processes so far.
    fn add_descendants(&mut self, caller: &Caller, is_launch: bool) -> Result<()> {
        for (pid, _) in self.processes.clone() {
            self.add_threads(pid);
        }
        // A job that is being launched has no children yet, and looking for them takes time on a large machine.
        if is_launch {
            return Ok(());
        }
        let living = all_processes()?.filter_map(|process| process.ok()?.stat().ok()).filter(|stat| stat.state != 'Z');
        for (pid, parent) in living.map(|stat| (Pid::from_raw(stat.pid), Pid::from_raw(stat.ppid))) {
            if !self.processes.iter().any(|&(known, _)| known == parent) || pid == caller.pid {
                continue;
            }
            // A child that has ended meanwhile has nothing to trace.
            if let Err(reason) = self.add_process(pid, caller, false)
                && !threads_of(pid).all(has_ended)
            {
                self.refusals.push(format!("process {pid} is not traced: {reason}"));
            }
            self.processes.iter_mut().filter(|(known, _)| *known == pid).for_each(|(_, has_parent)| *has_parent = true);
        }
        Ok(())
    }

    /// Tells the probes that the threads belong to the job.
    fn add_to_job(&self, caller: &Caller, probes: &mut Probes) -> Result<()> {
        let has_parent = |pid| self.processes.contains(&(pid, true));
        let members: Vec<_> = self.threads.iter().map(|&(pid, tid)| (tid, pid == tid && has_parent(pid))).collect();
        probes.add_to_job(&members)?;
        if !caller.is_restricted() {
            return Ok(());
        }
        // The probes skip a process whose parent was killed meanwhile. Without a second pass, its id would stay on
        // their list, and could later match another user's process.
        if members.iter().any(|&(_, has_parent)| has_parent) {
            probes.add_to_job(&members.iter().map(|&(tid, _)| (tid, false)).collect::<Vec<_>>())?;
        }
        // From here on, the probes deal with threads that escape `ptrace`. A thread that is outside it already could
        // start a setuid program unseen.
        for &(pid, _) in &self.processes {
            if let Some(tid) = threads_of(pid).find(|&tid| !ptrace::is_tracee(tid) && !has_ended(tid)) {
                bail!("cannot trace process {pid}: its thread {tid} cannot be stopped; end any debugger on it first");
            }
        }
        Ok(())
    }
}

pub(super) fn describe(pid: Pid, tid: Pid) -> Thread {
    let registers = ThreadState::read(tid).ok().map(|state| state.registers());
    // A thread that was in `execve` when it was seized may have stopped in a setuid program, whose registers are
    // secret.
    Thread { pid: pid.as_raw(), tid: tid.as_raw(), registers: registers.filter(|_| !ptrace::is_at_exec(tid)) }
}

pub(super) fn threads_of(pid: Pid) -> impl Iterator<Item = Pid> {
    let threads = Process::new(pid.as_raw()).and_then(|process| process.tasks());
    threads.into_iter().flatten().flatten().map(|task| Pid::from_raw(task.tid))
}

/// Seizes a thread and asks it to stop.
fn seize(tid: Pid) -> Result<()> {
    if let Err(error) = ptrace::seize(tid) {
        let status = Process::new(tid.as_raw()).and_then(|task| task.status()).ok().context("it has ended")?;
        match status.tracerpid {
            // The kernel has attached it already, when a seized thread created it.
            tracer if tracer == gettid().as_raw() => {}
            0 if status.state.starts_with('Z') => bail!("its first thread has ended"),
            0 => bail!("{}", error.desc()),
            tracer => bail!("it is under a debugger or another rtrace (thread {tracer}); end that first"),
        }
    }
    ptrace::interrupt(tid);
    Ok(())
}

/// Returns whether all threads are detached or have ended. A thread can be detached only once it has stopped.
pub(super) fn detach(threads: &[(Pid, Pid)]) -> bool {
    await_stops(threads);
    let mut are_detached = true;
    for &(_, tid) in threads {
        are_detached &= !ptrace::is_at_creation(tid);
        let signal = ptrace::pending_signal(tid);
        interruptions::restart_unless_signalled(tid, signal);
        ptrace::detach(tid, ptrace::Resume::With(signal));
        are_detached &= !ptrace::is_tracee(tid) || has_ended(tid);
    }
    are_detached
}

fn await_stops(threads: &[(Pid, Pid)]) {
    let start = Instant::now();
    for &(_, tid) in threads {
        while !ptrace::has_stopped_or_exited(tid) && start.elapsed() < ptrace::STOP_TIMEOUT {
            std::thread::sleep(Duration::from_micros(200));
        }
    }
}
