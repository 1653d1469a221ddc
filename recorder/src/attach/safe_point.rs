//! Stops a thread at a point at which it may call `dlopen`: where it holds no lock of the loader, of `malloc` or of MPI,
//! and is not on the small stack of a fiber or of a signal handler.

use crate::{
    process::Memory,
    sampling::{AddressSpace, Frame, Module, Modules, Snapshot, Target, Unwinder, Walk},
};
use anyhow::{Context, Result, bail, ensure};
use nix::unistd::Pid;
use parking_lot::Mutex;
use procfs::process::Process;
use rtrace_daemon::Tracee;
use rtrace_spool::Owner;
use rustc_hash::FxHashMap;
use std::{
    thread,
    time::{Duration, Instant},
};

/// A rank that does nothing but call MPI is outside it at about one look in a hundred.
const TIMEOUT: Duration = Duration::from_secs(2);
const INTERVAL: Duration = Duration::from_micros(200);
/// A process that is not once seen to run for this long has no use for faster probes.
const IDLE_TIMEOUT: Duration = Duration::from_millis(200);
/// The frames of the C library that start a thread, and of a C++ or OpenMP runtime after them.
const MAX_START_FRAMES: usize = 3;

/// The calling thread is the tracer.
pub fn stop_at_safe_point(pid: Pid, memory: &Memory, modules: &Mutex<Modules>) -> Result<Tracee> {
    let (mut unwinder, mut space) = (Unwinder::new(modules, None), AddressSpace::new(pid));
    let (start, mut has_run, mut allocators) = (Instant::now(), false, FxHashMap::default());
    while start.elapsed() < TIMEOUT {
        let threads = Process::new(pid.as_raw()).and_then(|process| process.tasks()).ok().context("it has ended")?;
        for tid in threads.filter_map(|task| task.ok()?.stat().ok()).filter(|it| it.state == 'R').map(|it| it.pid) {
            has_run = true;
            let thread = match Tracee::interrupt(Pid::from_raw(tid)) {
                Ok(thread) => thread,
                Err(error) if tid == pid.as_raw() => bail!("it cannot be stopped ({})", error.desc()),
                Err(_) => continue,
            };
            let Some(registers) = thread.registers(start + 2 * TIMEOUT).filter(|_| thread.can_call()) else { continue };
            let target =
                &mut Target { tid: tid.cast_unsigned(), space: &mut space, memory, ends_at_interpreter: false };
            let walk = unwinder.walk(target, &Snapshot { time: 0, registers: registers.map(Some), stack: &[] });
            let defines_malloc = |module: &Module| {
                let search = || module.with(|image| image.definitions().any(|it| it.name == "malloc").then_some(()));
                allocators.entry(module.id).or_insert_with(search).is_some()
            };
            if is_safe(&walk, tid == pid.as_raw(), defines_malloc) {
                return Ok(thread);
            }
        }
        ensure!(has_run || start.elapsed() < IDLE_TIMEOUT, "it was asleep");
        thread::sleep(INTERVAL);
    }
    bail!("it was always inside MPI or a system library, where it cannot load another library")
}

fn is_safe(walk: &Walk, is_first_thread: bool, mut defines_malloc: impl FnMut(&Module) -> bool) -> bool {
    let modules =
        walk.frames.iter().rev().map(|it| if let Frame::Code { module, .. } = it { Some(&**module) } else { None });
    let Some(inwards) = modules.collect::<Option<Vec<_>>>() else { return false };
    // The first thread starts in the program's `_start`, and others with two frames of the C library. A fiber has one.
    let (inwards, least) = match &inwards[..] {
        [program, rest @ ..] if is_first_thread && program.owner != Owner::Runtime => (rest, 1),
        all => (all, if is_first_thread { usize::MAX } else { 2 }),
    };
    let (start, own) = inwards.split_at(inwards.iter().take_while(|module| module.owner == Owner::Runtime).count());
    walk.is_complete
        && (least..=MAX_START_FRAMES).contains(&start.len())
        && own.last().is_some_and(|innermost| innermost.owner != Owner::Runtime)
        && own.iter().all(|module| (module.owner != Owner::Runtime || module.is_openmp()) && !defines_malloc(module))
}
