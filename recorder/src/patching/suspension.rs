//! Keeps all threads of a process stopped while its code is patched: through the helper, or else with `ptrace`.

use super::signal_frames::{saved_in, saved_instruction_pointers};
use crate::{
    arch::{INSTRUCTION_POINTER, STACK_POINTER},
    helper::{HELPER_LOST, Helper},
    process::Memory,
};
use anyhow::{Context, Result, bail, ensure};
use nix::unistd::Pid;
use rtrace_daemon::{
    protocol::{Reply, Request, Thread},
    with_own_suspension,
};
use rustc_hash::FxHashMap;
use std::{
    fs, io,
    ops::Range,
    sync::mpsc::{Sender, channel},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

/// How long to wait for a thread to leave a system call that a stop would disturb.
const TIMEOUT: Duration = Duration::from_millis(20);

/// System calls that a ptrace stop can end early, with a partial result or an `EINTR` that cannot be hidden.
const FRAGILE_CALLS: [libc::c_long; 14] = [
    libc::SYS_write,
    libc::SYS_writev,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_sendmmsg,
    libc::SYS_recvmmsg,
    libc::SYS_sendfile,
    libc::SYS_splice,
    libc::SYS_vmsplice,
    libc::SYS_connect,
    libc::SYS_readv,
    libc::SYS_io_uring_enter,
    libc::SYS_io_getevents,
    libc::SYS_ioctl,
];

enum Tracer {
    Helper(Helper),
    /// The thread detaches when the sender, which takes new instruction pointers, is dropped.
    Own(Sender<(i32, u64)>, JoinHandle<Result<()>>),
}

/// The threads run again when this is dropped.
pub struct Suspension {
    tracer: Option<Tracer>,
    threads: Vec<Thread>,
    /// The memory in which signal handlers may have suspended fibers.
    fibers: Vec<Range<u64>>,
}

/// A thread of the process that sleeps in a system call which would return early.
fn fragile_thread(pid: Pid) -> Option<String> {
    let mut threads = fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten();
    let is_fragile = |thread: &fs::DirEntry| {
        let line = fs::read_to_string(thread.path().join("syscall")).ok()?;
        let (call, flags) =
            line.split_once(' ').and_then(|(call, rest)| Some((call.parse().ok()?, rest.split(' '))))?;
        let mut flags = flags.filter_map(|word| i32::from_str_radix(word.strip_prefix("0x")?, 16).ok().or(Some(0)));
        let position = [(libc::SYS_recvfrom, 3), (libc::SYS_recvmsg, 2)].into_iter().find(|&(it, _)| it == call);
        let waits_for_all = position.and_then(|(_, at)| flags.nth(at)).is_some_and(|it| it & libc::MSG_WAITALL != 0);
        Some(waits_for_all || FRAGILE_CALLS.contains(&call))
    };
    threads.find(|thread| is_fragile(thread) == Some(true)).map(|thread| thread.file_name().to_string_lossy().into())
}

impl Suspension {
    /// With `may_wait`, it waits a moment for threads that must not be stopped just now.
    pub fn new(pid: Pid, helper: Option<&Helper>, may_wait: bool) -> Result<Self> {
        let start = Instant::now();
        while let Some(tid) = fragile_thread(pid) {
            ensure!(
                may_wait && start.elapsed() < TIMEOUT,
                "its thread {tid} is in a system call that a stop would end"
            );
            thread::sleep(Duration::from_millis(1));
        }
        Self::at_once(pid, helper)
    }

    /// Stops the threads whatever they are doing, as the start and the end of an attach do.
    pub fn at_once(pid: Pid, helper: Option<&Helper>) -> Result<Self> {
        if let Some(helper) = helper {
            let Reply::Attached { threads, .. } = helper.call(&Request::Suspend { pid: pid.as_raw() })? else {
                bail!(HELPER_LOST)
            };
            return Ok(Self { tracer: Some(Tracer::Helper(helper.clone())), threads, fibers: vec![] });
        }
        let ((stopped, when_stopped), (redirect, redirections)) = (channel(), channel());
        let tracer = thread::Builder::new().spawn(move || {
            with_own_suspension(pid, |threads| {
                _ = stopped.send(threads);
                redirections.into_iter()
            })
        })?;
        match when_stopped.recv() {
            Ok(threads) => Ok(Self { tracer: Some(Tracer::Own(redirect, tracer)), threads, fibers: vec![] }),
            Err(_) => tracer.join().ok().context("its threads cannot be stopped")?.and_then(|()| bail!("it has ended")),
        }
    }

    pub fn with_fibers_in(mut self, memory: Vec<Range<u64>>) -> Self {
        self.fibers = memory;
        self
    }

    /// Makes each thread that would continue at a key of `moves` continue at its value, now or after a signal handler.
    pub fn redirect(&mut self, memory: &Memory, moves: &FxHashMap<u64, u64>) -> io::Result<()> {
        if moves.is_empty() {
            return Ok(());
        }
        let mut saved: Vec<_> = self.fibers.iter().flat_map(|range| saved_in(memory, range.clone())).collect();
        for Thread { tid, registers, .. } in &mut self.threads {
            let Some(registers) = registers else { continue };
            if let Some(&address) = moves.get(&registers[INSTRUCTION_POINTER]) {
                registers[INSTRUCTION_POINTER] = address;
                match &self.tracer {
                    Some(Tracer::Helper(helper)) => helper.send(&Request::Redirect { tid: *tid, address }),
                    Some(Tracer::Own(redirect, _)) => _ = redirect.send((*tid, address)),
                    None => {}
                }
            }
            saved.extend(saved_instruction_pointers(memory, registers[STACK_POINTER]));
        }
        let mut changes = saved.into_iter().filter_map(|(slot, address)| Some((slot, moves.get(&address)?)));
        changes.try_for_each(|(slot, address)| memory.write(slot, &address.to_ne_bytes()))
    }
}

impl Drop for Suspension {
    fn drop(&mut self) {
        match self.tracer.take() {
            Some(Tracer::Helper(helper)) => helper.send(&Request::Done),
            Some(Tracer::Own(redirect, thread)) => {
                drop(redirect);
                _ = thread.join();
            }
            None => {}
        }
    }
}
