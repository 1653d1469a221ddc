//! Takes hold of running processes and all their descendants.

use super::{TIMEOUT, interruptions, ptrace};
use crate::{
    access::pid_of,
    protocol::{Reply, Thread},
    requirements::NO_PTRACE,
    session::{Phase, Session},
    validation::MALFORMED,
    x86_64::general_registers,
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

#[derive(Default)]
struct Catch {
    /// Each after its parent, with whether that is among them.
    processes: Vec<(Pid, bool)>,
    threads: Vec<(Pid, Pid)>,
    seen: FxHashSet<Pid>,
    refusals: Vec<String>,
    /// A thread that was seized and then refused is still under `ptrace`, or its child is. Only the session's end frees it.
    has_leftovers: bool,
}

impl Session<'_> {
    /// A refusal of one of the `roots` ends the session, which lets all go.
    pub fn attach(&mut self, roots: &[OwnedFd], is_launch: bool) -> Result<()> {
        ensure!(is_launch || self.tasks.is_empty(), "{MALFORMED}: a recording attaches once");
        // The wait for `Done` serves requests, so this also bounds the depth of the stack.
        ensure!(!self.is_attaching, "{MALFORMED}: the last attach is not done");
        ensure!(self.phase == Phase::Recording, "{MALFORMED}: the recording has been stopped");
        let mut catch = Catch::default();
        for root in roots {
            let pid = pid_of(root)?;
            // It may have probes, and so must not be let go if it fails a check.
            if self.tasks.is_traced(pid) {
                continue;
            }
            let is_child = || {
                Process::new(pid.as_raw()).and_then(|it| it.stat()).is_ok_and(|it| it.ppid == self.caller.pid.as_raw())
            };
            let caught = self.catch(pid, is_launch && is_child(), &mut catch).and_then(|()| pid_of(root));
            caught.with_context(|| if is_launch { NO_PTRACE.into() } else { format!("cannot trace process {pid}") })?;
        }
        // Until all have stopped, any may start another.
        loop {
            await_stops(&catch.threads);
            let before = catch.threads.len();
            self.catch_the_rest(&mut catch, is_launch)?;
            ensure!(!catch.has_leftovers, "a process that you may not trace started during the attach; attach again");
            if catch.threads.len() == before {
                break;
            }
        }

        catch.threads.retain(|&(_, tid)| ptrace::is_tracee(tid));
        self.probes.control.configure(|settings| settings.is_attached = (!is_launch).into())?;
        self.make_members(&catch)?;
        catch.threads.iter().for_each(|&(_, tid)| _ = self.tasks.add(tid));
        let threads = Self::describe(&catch);
        self.requests.send(&Reply::Attached { threads, refusals: catch.refusals }, &[])?;
        self.is_attaching = true;
        let outcome = self.await_done();
        self.is_attaching = false;
        outcome
    }

    fn make_members(&mut self, catch: &Catch) -> Result<()> {
        let has_parent = |pid| catch.processes.contains(&(pid, true));
        let members: Vec<_> = catch.threads.iter().map(|&(pid, tid)| (tid, pid == tid && has_parent(pid))).collect();
        self.probes.attach(&members)?;
        if self.caller.limits.is_none() {
            return Ok(());
        }
        // One whose parent was killed meanwhile has been passed over, and its id would stay on the probes' list.
        if members.iter().any(|&(_, has_parent)| has_parent) {
            self.probes.attach(&members.iter().map(|&(tid, _)| (tid, false)).collect::<Vec<_>>())?;
        }
        // The probes see to threads that escape from here on. An earlier one could start a setuid program unseen.
        for &(pid, _) in &catch.processes {
            if let Some(tid) = threads_of(pid).find(|&tid| !ptrace::is_tracee(tid) && !interruptions::has_ended(tid)) {
                bail!("cannot trace process {pid}: its thread {tid} cannot be held; end any debugger on it first");
            }
        }
        Ok(())
    }

    fn describe(catch: &Catch) -> Vec<Thread> {
        let thread = |&(pid, tid): &(Pid, Pid)| {
            let registers = nix::sys::ptrace::getregs(tid).ok().map(|all| general_registers(&all));
            // One that was in `execve` when it was seized may have stopped in a setuid program.
            let registers = registers.filter(|_| !ptrace::has_executed(tid));
            Thread { pid: pid.as_raw(), tid: tid.as_raw(), registers }
        };
        catch.threads.iter().map(thread).collect()
    }

    fn catch_the_rest(&self, catch: &mut Catch, is_launch: bool) -> Result<()> {
        for (pid, _) in catch.processes.clone() {
            catch_threads(pid, catch);
        }
        // A job that is being launched has no children yet, and looking for them takes time on a large machine.
        let all = if is_launch { None } else { Some(all_processes()?) };
        let all =
            all.into_iter().flatten().filter_map(|process| process.ok()?.stat().ok()).filter(|stat| stat.state != 'Z');
        for (pid, parent) in all.map(|stat| (Pid::from_raw(stat.pid), Pid::from_raw(stat.ppid))) {
            if !catch.processes.iter().any(|&(known, _)| known == parent) || pid == self.caller.pid {
                continue;
            }
            if let Err(why) = self.catch(pid, false, catch) {
                catch.refusals.push(format!("process {pid} is not traced: {why}"));
            }
            catch
                .processes
                .iter_mut()
                .filter(|(known, _)| *known == pid)
                .for_each(|(_, has_parent)| *has_parent = true);
        }
        Ok(())
    }

    /// Where Yama allows `ptrace` on descendants only, the check passes for a launched job once that is held.
    fn catch(&self, pid: Pid, is_callers_child: bool, catch: &mut Catch) -> Result<()> {
        if !catch.seen.insert(pid) {
            return Ok(());
        }
        ensure!(pid != self.caller.pid && pid != Pid::this(), "it is rtrace itself");
        if is_callers_child { self.caller.check_ownership(pid) } else { self.caller.check_access(pid) }?;
        // The first thread comes last. It is the usual parent, and once it is held its signals wake the others.
        let first = catch.threads.len();
        catch_threads(pid, catch);
        let seized = seize(pid).map(|()| catch.threads.insert(first, (pid, pid)));
        // It may have started another program, or ended and passed its id on, since the first check.
        if let Err(why) = seized.and_then(|()| self.caller.check_access(pid)) {
            catch.has_leftovers |= !let_go(&catch.threads.split_off(first));
            return Err(why);
        }
        catch.processes.push((pid, false));
        Ok(())
    }
}

fn threads_of(pid: Pid) -> impl Iterator<Item = Pid> {
    let threads = Process::new(pid.as_raw()).and_then(|process| process.tasks());
    threads.into_iter().flatten().flatten().map(|task| Pid::from_raw(task.tid))
}

fn catch_threads(pid: Pid, catch: &mut Catch) {
    for tid in threads_of(pid) {
        if !catch.seen.insert(tid) {
            continue;
        }
        // A thread may end, and its id go to any process, until it is seized. `ptrace` takes no pidfd.
        let belongs = || Path::new(&format!("/proc/{pid}/task/{tid}")).exists();
        match seize(tid) {
            Ok(()) if belongs() => catch.threads.push((pid, tid)),
            Ok(()) => catch.has_leftovers |= !let_go(&[(pid, tid)]),
            Err(why) if belongs() && !interruptions::has_ended(tid) => {
                catch.refusals.push(format!("thread {tid} of process {pid} is not traced: {why}"));
            }
            Err(_) => {}
        }
    }
}

fn seize(tid: Pid) -> Result<()> {
    if let Err(error) = ptrace::seize(tid) {
        let status = Process::new(tid.as_raw()).and_then(|task| task.status()).ok().context("it has ended")?;
        match status.tracerpid {
            // The kernel has handed it over with its parent.
            tracer if tracer == gettid().as_raw() => {}
            0 if status.state.starts_with('Z') => bail!("its first thread has ended"),
            0 => bail!("{}", error.desc()),
            tracer => bail!("it is under a debugger or another rtrace (thread {tracer}); end that first"),
        }
    }
    ptrace::interrupt(tid);
    Ok(())
}

/// Returns whether all are free, or have ended. A thread can be detached only once it has stopped.
fn let_go(threads: &[(Pid, Pid)]) -> bool {
    await_stops(threads);
    let mut are_free = true;
    for &(_, tid) in threads {
        are_free &= !ptrace::has_created(tid);
        interruptions::undo(tid, || true);
        ptrace::detach(tid, ptrace::Resume::With(ptrace::pending_signal(tid)));
        are_free &= !ptrace::is_tracee(tid) || interruptions::has_ended(tid);
    }
    are_free
}

fn await_stops(threads: &[(Pid, Pid)]) {
    let start = Instant::now();
    for &(_, tid) in threads {
        while !ptrace::has_stopped(tid) && start.elapsed() < TIMEOUT {
            std::thread::sleep(Duration::from_micros(200));
        }
    }
}
