//! Samples one thread. While it runs, its samples come through a ring. While it is blocked, each look at it is a sample.

use super::{
    perf::{Needs, PerfRing},
    shared::Shared,
    snapshot::{Delivery, Snapshot},
    stack_reader::{ProcessImage, Since, StackReader, ThreadIds},
    stacks::Label,
    thread_state::{Blocked, Counts, State, ThreadFiles, list_of},
    timer::TimerRing,
};
use crate::{arch::STACK_POINTER, clock::now};
use nix::{
    sched::CpuSet,
    unistd::{Pid, SysconfVar, sysconf},
};
use rtrace_probes::{
    Record,
    layout::{Activity, AwaitedMutex, Header, Kind, Sample},
};
use rtrace_spool::{Metadata, Scheduling, Stream};
use std::{io, os::fd::BorrowedFd, sync::atomic::Ordering::Relaxed};
use zerocopy::IntoBytes;

/// A helper thread that has been blocked for this long gets a look only every `IDLE_INTERVAL`.
const IDLE_TIME: u64 = 1_000_000_000;
const IDLE_INTERVAL: u64 = 100_000_000;
/// A thread gets its perf event, which locks memory, only once it has used this much CPU time or is seen running.
const MIN_RUNNING: u64 = 1_000_000;
/// How often the scheduler's totals are read. They are gone when the thread has ended.
const COUNTS_INTERVAL: u64 = 100_000_000;
/// How much of a blocked thread's stack is copied at once. The rest is read as it is needed.
const BLOCKED_STACK_BYTES: usize = 8 << 10;
const UNREADABLE: &str = "blocked threads, Python and R have no stacks in the samples, because rtrace may not read the \
                          job's memory; see kernel.yama.ptrace_scope, or do not pass --probes uprobes";

enum Ring {
    /// The thread has hardly run yet.
    Unopened,
    Perf(PerfRing),
    Timer(TimerRing),
    Unavailable,
}

/// The sample of a blocked thread, which stays valid until the thread runs.
#[derive(Clone, Copy)]
struct Block {
    place: Option<Blocked>,
    runs: Option<u64>,
    since: u64,
    activity: Activity::Type,
    stack: u32,
}

/// Samples that have not been written to the spool.
struct Records {
    stream: u32,
    bytes: Vec<u8>,
}

impl Records {
    fn add(&mut self, time: u64, activity: Activity::Type, stack: u32, nanoseconds: u64, mutex: Option<AwaitedMutex>) {
        let header = Header { time, thread: self.stream, detail: activity, kind: Kind::SAMPLE, words: 0 };
        let sample = Sample { stack, nanoseconds: nanoseconds.try_into().unwrap_or(u32::MAX) };
        match mutex {
            Some(mutex) => Record::encode(header, &[sample.as_bytes(), mutex.as_bytes()].concat()[..], &mut self.bytes),
            None => Record::encode(header, &sample, &mut self.bytes),
        }
    }
}

pub struct SampledThread {
    pid: Pid,
    ids: ThreadIds,
    files: ThreadFiles,
    ring: Ring,
    needs: Needs,
    block: Option<Block>,
    records: Records,
    first_seen: u64,
    last_look: u64,
    last_blocked: u64,
    is_announced: bool,
    /// The scheduler's totals at the first look and at a recent one, with that look's time.
    first_counts: Counts,
    counts: (u64, Counts),
    affinity: Option<CpuSet>,
    pub has_ended: bool,
}

impl SampledThread {
    pub fn new(shared: &Shared<'_>, pid: Pid, tid: u32) -> io::Result<Self> {
        let (files, time) = (ThreadFiles::open(pid, tid)?, now());
        let counts = files.counts().unwrap_or_default();
        Ok(Self {
            pid,
            ids: ThreadIds { tid, own: files.own_id(), is_first: tid == pid.as_raw().cast_unsigned() },
            ring: Ring::Unopened,
            needs: Needs::new(0, false),
            block: None,
            records: Records { stream: shared.streams.fetch_add(1, Relaxed), bytes: vec![] },
            first_seen: time,
            last_look: time,
            last_blocked: time,
            is_announced: false,
            first_counts: counts,
            counts: (time, counts),
            affinity: files.affinity(),
            has_ended: false,
            files,
        })
    }

    pub fn use_timer(&mut self, ring: TimerRing) {
        self.ring = Ring::Timer(ring);
    }

    /// Becomes readable when the thread has a sample that must be handled at once.
    pub fn urgent_descriptor(&self) -> Option<BorrowedFd<'_>> {
        match &self.ring {
            Ring::Perf(ring) if ring.needs.promptness && self.needs.promptness => Some(ring.descriptor()),
            _ => None,
        }
    }

    /// The perf event has hung up: the thread has ended, or has started a privileged program.
    pub fn close_ring(&mut self) {
        self.ring = Ring::Unavailable;
    }

    pub fn drain(&mut self, reader: &mut StackReader<'_>, image: &mut ProcessImage) {
        let Self { ids, files, ring, needs, records, .. } = self;
        if matches!(ring, Ring::Timer(_)) {
            image.space.doubt();
        }
        let deliver = |delivery: Delivery<'_>| match delivery {
            Delivery::Sample(snapshot, nanoseconds) => {
                let since = || if matches!(files.state(), State::Runnable) { Since::Running } else { Since::Changed };
                let stack = reader.read(image, *ids, snapshot, since);
                records.add(stack.time, Activity::RUNNING, stack.number, nanoseconds, None);
                *needs = needs.with(stack.needs);
            }
            Delivery::InKernel { time, nanoseconds } => {
                records.add(time, Activity::RUNNING, reader.label(Label::Kernel), nanoseconds, None);
            }
            Delivery::Mapped => image.space.invalidate(),
            Delivery::Lost(count) => _ = reader.shared.losses.lost.fetch_add(count, Relaxed),
        };
        match ring {
            Ring::Perf(ring) => ring.drain(deliver),
            Ring::Timer(ring) => ring.drain(deliver),
            Ring::Unopened | Ring::Unavailable => {}
        }
        if matches!(&self.ring, Ring::Perf(ring) if ring.needs != self.needs) {
            self.open_ring(reader.shared);
        }
    }

    fn open_ring(&mut self, shared: &Shared<'_>) {
        let Some(access) = &shared.perf else { return };
        // This frees the locked memory of an earlier ring.
        self.ring = Ring::Unavailable;
        match PerfRing::open(access, self.ids.tid, shared.period, self.needs) {
            Ok(ring) => self.ring = ring.map_or(Ring::Unavailable, Ring::Perf),
            Err(error) => shared.losses.warn(format!("some threads have no samples: {error:#}")),
        }
    }

    /// Whether the thread blocks from time to time, so that it needs frequent looks. Helper threads do not count.
    pub fn is_blocking(&self, time: u64) -> bool {
        let has_worked = 20 * self.counts.1.running.saturating_sub(self.first_counts.running) > time - self.first_seen;
        time < self.last_blocked + IDLE_TIME && (self.ids.is_first || has_worked || time < self.first_seen + IDLE_TIME)
    }

    /// Takes a sample if the thread is blocked. The sample stands for the time since the last look.
    pub fn look(&mut self, reader: &mut StackReader<'_>, image: &mut ProcessImage) {
        let time = now();
        let is_idle = !self.ids.is_first && self.block.is_some_and(|block| time > block.since + IDLE_TIME);
        if self.has_ended || is_idle && time < self.last_look + IDLE_INTERVAL {
            return;
        }
        let elapsed = time - std::mem::replace(&mut self.last_look, time);
        let is_due = time >= self.counts.0 + COUNTS_INTERVAL;
        let counts = (self.block.is_some() || is_due).then(|| self.files.counts()).flatten();
        self.counts.1 = counts.unwrap_or(self.counts.1);
        if is_due {
            (self.counts.0, self.affinity) = (time, self.files.affinity().or(self.affinity));
        }
        let has_not_run = self.block.zip(counts).is_some_and(|(block, counts)| block.runs == Some(counts.runs));
        if !has_not_run {
            self.block = match self.files.state() {
                State::Blocked(place) => Some(self.read_block(reader, image, place)),
                State::Runnable => None,
                State::Ended => return self.has_ended = true,
            };
        }
        if let Some(Block { activity, stack, place, .. }) = self.block {
            // A mutex has its holder's id in the process's own PID namespace.
            let mutex = place.filter(|_| self.ids.own == self.ids.tid).and_then(|place| place.mutex(&image.memory));
            self.records.add(time, activity, stack, elapsed, mutex);
            self.last_blocked = time;
        }
        let has_run = self.block.is_none() || self.counts.1.running > self.first_counts.running + MIN_RUNNING;
        if matches!(self.ring, Ring::Unopened) && has_run {
            self.open_ring(reader.shared);
        }
    }

    fn read_block(&self, reader: &mut StackReader<'_>, image: &mut ProcessImage, place: Option<Blocked>) -> Block {
        let runs = || self.files.counts().map(|counts| counts.runs);
        let block = Block { place, runs: runs(), since: now(), activity: Activity::BLOCKED, stack: 0 };
        let Some(place) = place else {
            reader.shared.losses.warn(UNREADABLE);
            return Block { stack: reader.label(Label::Blocked), ..block };
        };
        if self.files.is_stopped_by_tracer(&place) {
            return Block { stack: reader.label(Label::Tracer), ..block };
        }
        let (registers, activity) = (place.registers(), self.files.activity(&place));
        let copy = image.memory.bytes_up_to(registers[STACK_POINTER].unwrap_or(0), BLOCKED_STACK_BYTES);
        if runs() != block.runs {
            // The thread has woken up meanwhile. If it was last seen at the same place, that stack is the best guess.
            let earlier = self.block.filter(|earlier| earlier.place == block.place).map(|earlier| earlier.stack);
            return Block { activity, stack: earlier.unwrap_or_else(|| reader.label(Label::Blocked)), ..block };
        }
        let snapshot = Snapshot { time: block.since, registers, stack: &copy };
        let stack = reader
            .read(image, self.ids, &snapshot, || if runs() == block.runs { Since::Unchanged } else { Since::Changed });
        Block { activity: if stack.is_sleep { Activity::BLOCKED } else { activity }, stack: stack.number, ..block }
    }

    /// The stacks must have been written.
    pub fn write(&mut self, shared: &Shared<'_>) {
        /// Far less than a frame may have.
        const PIECE_RECORDS: usize = 1 << 12;
        let (Records { stream: id, bytes }, spool) = (&mut self.records, shared.spool);
        if bytes.is_empty() {
            return;
        }
        if spool.free_bytes() < bytes.len() as u64 {
            shared.losses.warn("later samples are missing, because the spool has reached its limit");
            return bytes.clear();
        }
        if !std::mem::replace(&mut self.is_announced, true) {
            let (pid, tid) = (self.pid.as_raw().cast_unsigned(), self.ids.tid);
            spool.write_metadata(&Metadata::SampledThread { id: *id, pid, tid, time: self.first_seen });
        }
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let records = rtrace_probes::Records(rest).take(PIECE_RECORDS);
            let (count, length) = records.fold((0, 0), |(count, length), record| (count + 1, length + record.size()));
            spool.append(Stream::Samples(*id), rest.split_off(..length).unwrap_or_default());
            shared.losses.taken.fetch_add(count, Relaxed);
        }
        bytes.clear();
    }

    /// The stacks must have been written.
    pub fn finish(mut self, shared: &Shared<'_>) {
        self.write(shared);
        let (first, last) = (self.first_counts, self.files.counts().unwrap_or(self.counts.1));
        let scheduling = Scheduling {
            running: last.running.saturating_sub(first.running),
            runnable: last.runnable.saturating_sub(first.runnable),
            processors: self.affinity.as_ref().map(list_of).unwrap_or_default(),
            host_processors: sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().unwrap_or(0) as u32,
        };
        if self.is_announced {
            shared.spool.write_metadata(&Metadata::SamplingEnded { id: self.records.stream, time: now(), scheduling });
        }
    }
}
