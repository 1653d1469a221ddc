//! Stops all threads of a process for a moment, while the recorder patches its code.

use super::{
    attach::{describe, detach, threads_of},
    ptrace,
    thread_status::has_ended,
};
use crate::{arch::ThreadState, protocol::Thread};
use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;
use std::time::{Duration, Instant};

/// A thread that has not stopped by then is asleep in the kernel, as in `vfork` or on a slow disk.
const TIMEOUT: Duration = Duration::from_millis(200);

/// Stops threads that the calling thread is the tracer of. Those that have ended are left out of the result.
pub fn suspend(pid: Pid, threads: impl Iterator<Item = Pid>) -> Result<Vec<Thread>> {
    let is_running = |&tid: &Pid| ThreadState::read(tid).is_err();
    let (threads, start): (Vec<_>, _) = (threads.collect(), Instant::now());
    threads.iter().copied().filter(is_running).for_each(ptrace::interrupt);
    for tid in &threads {
        while is_running(tid) && !has_ended(*tid) {
            ensure!(start.elapsed() < TIMEOUT, "its thread {tid} does not stop");
            std::thread::sleep(Duration::from_micros(50));
        }
    }
    Ok(threads.into_iter().map(|tid| describe(pid, tid)).filter(|thread| thread.registers.is_some()).collect())
}

/// This fails only for a thread that has been killed meanwhile.
pub fn redirect(tid: Pid, address: u64) {
    _ = ThreadState::read(tid).and_then(|state| state.redirect(tid, address));
}

/// For a recorder without a helper: attaches to all threads of a process, and keeps them stopped until the iterator
/// from `work` ends. That gives new instruction pointers, by thread. Call it on a thread that ends afterwards, since only
/// that is sure to detach from a thread that has not stopped.
pub fn with_own_suspension<Moves: Iterator<Item = (i32, u64)>>(
    pid: Pid,
    work: impl FnOnce(Vec<Thread>) -> Moves,
) -> Result<()> {
    let mut seized = vec![];
    let outcome =
        seize_all(pid, &mut seized).map(|threads| work(threads).for_each(|(tid, to)| redirect(Pid::from_raw(tid), to)));
    detach(&seized.into_iter().filter(|&tid| !has_ended(tid)).map(|tid| (pid, tid)).collect::<Vec<_>>());
    outcome
}

/// Repeats until no thread is left that could have created another.
fn seize_all(pid: Pid, seized: &mut Vec<Pid>) -> Result<Vec<Thread>> {
    loop {
        let threads = suspend(pid, seized.iter().copied())?;
        let new: Vec<_> = threads_of(pid).filter(|&tid| !seized.contains(&tid) && !has_ended(tid)).collect();
        if new.is_empty() {
            return Ok(threads);
        }
        for tid in new {
            match nix::sys::ptrace::seize(tid, nix::sys::ptrace::Options::empty()) {
                Ok(()) => seized.push(tid),
                Err(_) if has_ended(tid) => {}
                Err(error) => return Err(error).context("its threads cannot be stopped"),
            }
        }
    }
}
