//! Gets the registers and the top of the stack of running threads. A perf event does that without stopping them. Where
//! those are forbidden, each thread is stopped with `ptrace` just for the copy.

use crate::{
    arch::STACK_POINTER,
    process::Memory,
    sampling::{Delivery, PerfAccess, PerfRing},
};
use nix::{
    poll::{PollFd, PollFlags, poll},
    unistd::Pid,
};
use rtrace_binary::elf::KnownRegisters;
use rtrace_daemon::Tracee;
use std::{
    thread,
    time::{Duration, Instant},
};

/// On a crowded host a thread may wait this long for a processor.
const TIMEOUT: Duration = Duration::from_millis(400);
const POLL_MILLISECONDS: u8 = 5;
const STACK_BYTES: usize = 32 << 10;
/// Each takes a descriptor and locked memory, or a thread.
const AT_ONCE: usize = 256;

pub struct Capture {
    pub registers: KnownRegisters,
    /// From the stack pointer upwards.
    pub stack: Vec<u8>,
}

pub fn take_sample(ring: &mut PerfRing) -> Option<Capture> {
    let mut capture = None;
    ring.drain(|delivery| {
        if let Delivery::Sample(snapshot, _) = delivery {
            capture = Some(Capture { registers: snapshot.registers, stack: snapshot.stack.into() });
        }
    });
    capture
}

/// Returns a capture for each thread, unless that has ended, has got no processor, or `is_running` no longer.
pub fn capture_all(
    access: Option<&PerfAccess>,
    may_stop: bool,
    tids: &[u32],
    is_running: &mut impl FnMut(usize) -> bool,
) -> Vec<Option<Capture>> {
    let mut all = vec![];
    for tids in tids.chunks(AT_ONCE) {
        let (first, deadline) = (all.len(), Instant::now() + TIMEOUT);
        let open = |&tid: &u32| access.map(|access| PerfRing::for_one_sample(access, tid)).and_then(Result::ok);
        let rings: Vec<_> = tids.iter().map(open).collect();
        thread::scope(|scope| {
            let stop = |(&tid, ring): (&u32, &Option<_>)| {
                (ring.is_none() && may_stop)
                    .then(|| thread::Builder::new().spawn_scoped(scope, move || with_stop(tid, deadline)).ok())?
            };
            let tracers: Vec<_> = tids.iter().zip(&rings).map(stop).collect();
            let samples = await_samples(rings.into_iter().map(Option::flatten).collect(), deadline, |nth| {
                is_running(first + nth)
            });
            all.extend(
                samples.into_iter().zip(tracers).map(|(sample, tracer)| sample.or_else(|| tracer?.join().ok()?)),
            );
        });
    }
    all
}

fn await_samples(
    mut rings: Vec<Option<PerfRing>>,
    deadline: Instant,
    mut is_running: impl FnMut(usize) -> bool,
) -> Vec<Option<Capture>> {
    let mut captures: Vec<_> = rings.iter().map(|_| None).collect();
    while rings.iter().any(Option::is_some) && Instant::now() < deadline {
        let mut waiting: Vec<_> =
            rings.iter().flatten().map(|it| PollFd::new(it.descriptor(), PollFlags::POLLIN)).collect();
        let is_quiet = poll(&mut waiting, POLL_MILLISECONDS) == Ok(0);
        let has_ended = waiting.iter().any(|it| it.revents().is_some_and(|events| events.contains(PollFlags::POLLHUP)));
        for (nth, (ring, capture)) in rings.iter_mut().zip(&mut captures).enumerate() {
            ring.take_if(|ring| {
                *capture = take_sample(ring);
                capture.is_some() || (is_quiet || has_ended) && !is_running(nth)
            });
        }
    }
    captures
}

/// The calling thread must end afterwards.
fn with_stop(tid: u32, deadline: Instant) -> Option<Capture> {
    let tid = Pid::from_raw(tid.cast_signed());
    let (memory, thread) = (Memory::of(tid), Tracee::interrupt(tid).ok()?);
    let registers = thread.registers(deadline)?;
    Some(Capture { registers: registers.map(Some), stack: memory.bytes_up_to(registers[STACK_POINTER], STACK_BYTES) })
}
