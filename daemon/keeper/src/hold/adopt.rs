//! Takes hold of running processes and all their descendants.

use super::{PATIENCE, interruptions, ptrace};
use crate::{
    access::pid_of,
    protocol::{Reply, Thread},
    requirements::NO_PTRACE,
    session::Session,
    x86_64::general_registers,
};
use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{Pid, gettid};
use procfs::process::{Process, all_processes};
use rustc_hash::FxHashSet;
use std::{
    os::fd::OwnedFd,
    time::{Duration, Instant},
};

#[derive(Default)]
struct Catch {
    /// Each after its parent, with whether that is among them.
    processes: Vec<(Pid, bool)>,
    threads: Vec<(Pid, Pid)>,
    seen: FxHashSet<Pid>,
    refusals: Vec<String>,
}

impl Session<'_> {
    /// A refusal of one of the `roots` ends the session, which lets all go.
    pub fn adopt(&mut self, roots: &[OwnedFd], is_launch: bool) -> Result<()> {
        ensure!(
            (is_launch || self.tasks.is_empty()) && !roots.is_empty(),
            "the request is malformed: a recording adopts once"
        );
        let mut catch = Catch::default();
        for root in roots {
            let pid = pid_of(root)?;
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
            if catch.threads.len() == before {
                break;
            }
        }

        let has_parent = |pid| catch.processes.contains(&(pid, true));
        let members: Vec<_> = catch.threads.iter().map(|&(pid, tid)| (tid, pid == tid && has_parent(pid))).collect();
        self.probes.control.configure(|settings| settings.is_attached = (!is_launch).into())?;
        self.probes.adopt(&members)?;
        catch.threads.iter().for_each(|&(_, tid)| _ = self.tasks.add(tid));
        let thread = |&(pid, tid): &(Pid, Pid)| {
            let registers = nix::sys::ptrace::getregs(tid).ok().map(|all| general_registers(&all));
            Thread { pid: pid.as_raw(), tid: tid.as_raw(), registers }
        };
        let threads = catch.threads.iter().map(thread).collect();
        self.requests.send(&Reply::Adopted { threads, refusals: catch.refusals }, &[])?;
        self.await_done()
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
        if !is_callers_child {
            self.caller.check_access(pid)?;
        }
        // The first thread comes last. It is the usual parent, and once it is held its signals wake the others.
        let first = catch.threads.len();
        catch_threads(pid, catch);
        let seized = seize(pid).map(|()| catch.threads.insert(first, (pid, pid)));
        // It may have started another program, or ended and passed its id on, since the first check.
        if let Err(why) = seized.and_then(|()| self.caller.check_access(pid)) {
            let_go(&catch.threads.split_off(first));
            return Err(why);
        }
        catch.processes.push((pid, false));
        Ok(())
    }
}

fn catch_threads(pid: Pid, catch: &mut Catch) {
    let threads = Process::new(pid.as_raw()).and_then(|process| process.tasks());
    for tid in threads.into_iter().flatten().flatten().map(|task| Pid::from_raw(task.tid)) {
        // One that cannot be seized has ended.
        catch.threads.extend((catch.seen.insert(tid) && seize(tid).is_ok()).then_some((pid, tid)));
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

fn let_go(threads: &[(Pid, Pid)]) {
    await_stops(threads);
    for &(_, tid) in threads {
        interruptions::undo(tid, || true);
        ptrace::detach(tid, ptrace::Resume::With(ptrace::pending_signal(tid)));
    }
}

fn await_stops(threads: &[(Pid, Pid)]) {
    let start = Instant::now();
    for &(_, tid) in threads {
        while !ptrace::has_stopped(tid) && start.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_micros(200));
        }
    }
}
