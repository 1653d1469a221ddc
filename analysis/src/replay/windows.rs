//! Reads the locations one window of time after another. An operation belongs to the window in which the call that
//! posts it begins. A copy of the reader looks ahead for the rest of it.

use crate::{
    events::{Attributes, Note, Reader, Sink},
    history::Step,
    survey::{Source, Survey},
    trace::{
        ALWAYS, Barrier, CallPath, Collective, Envelope, FileCall, GpuCall, GpuWork, GroupSync, Lock, NONE, Operation,
        Parallel, Region, Role, Sample, Scope, Span, Trace, Visit, What,
    },
};
use anyhow::{Result, ensure};
use rayon::prelude::*;
use rtrace_otf2::read::Files;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// A counter's value.
#[derive(Clone, Copy)]
pub struct Value {
    pub time: i64,
    pub counter: u32,
    pub value: f64,
}

/// One location's part of a window. Steps, samples and values are limited to the selected time.
#[derive(Default)]
pub struct Piece {
    pub steps: Vec<Step>,
    pub samples: Vec<Sample>,
    pub values: Vec<Value>,
    pub files: Vec<FileCall>,
    /// These three are in the order of posting. The sends are by their receiver.
    pub sends: FxHashMap<u32, Vec<Operation<Envelope>>>,
    pub receives: Vec<Operation<Envelope>>,
    pub collectives: FxHashMap<Scope, Vec<Operation<Collective>>>,
    pub group_syncs: Vec<Operation<GroupSync>>,
    pub locks: Vec<Operation<Lock>>,
    /// Each has the location that held the lock.
    pub lock_waits: Vec<Operation<u32>>,
    pub barriers: Vec<Operation<Barrier>>,
    pub parallel_regions: Vec<Operation<Parallel>>,
    pub gpu_calls: Vec<Operation<GpuCall>>,
    pub gpu_work: Vec<Operation<GpuWork>>,
}

/// The lengths of a piece's long lists. The next piece is likely to be much the same.
#[derive(Default)]
struct Sizes {
    steps: usize,
    sends: Vec<(u32, usize)>,
    receives: usize,
}

impl Piece {
    fn with_room(Sizes { steps, sends, receives }: &Sizes) -> Self {
        let room = |length: usize| length + length / 4;
        let sends = sends.iter().map(|&(receiver, length)| (receiver, Vec::with_capacity(room(length)))).collect();
        Self {
            steps: Vec::with_capacity(room(*steps)),
            sends,
            receives: Vec::with_capacity(room(*receives)),
            ..Self::default()
        }
    }

    fn sizes(&self) -> Sizes {
        let sends = self.sends.iter().map(|(&receiver, list)| (receiver, list.len())).filter(|&(_, length)| length > 4);
        Sizes { steps: self.steps.len(), sends: sends.collect(), receives: self.receives.len() }
    }
}

/// Visits each window with a piece for each of the survey's sources. The next window is read in the meantime.
pub fn for_each_window(survey: &Survey<'_>, mut visit: impl FnMut(Vec<Piece>, Span) -> Result<()>) -> Result<()> {
    let (Survey { trace, files, plan, sources, .. }, options) = (survey, &survey.options);
    let (look_ahead_events, ends) = (options.limits.look_ahead_events, &plan.window_ends);
    let mut readers: Vec<_> =
        sources.iter().map(|source| WindowReader::new(trace, source, look_ahead_events)).collect();
    let mut read = |end: i64| readers.par_iter_mut().map(|it| it.read_until(files, end)).collect::<Result<Vec<_>>>();
    let (mut next, mut start) = (ends.first().map(|&end| read(end)), ALWAYS.0);
    for (nth, &end) in ends.iter().enumerate() {
        let pieces = options.world.agree(next.take().transpose())?.unwrap_or_default();
        // `visit` stays on this thread, which is the one that may call MPI.
        rayon::in_place_scope(|scope| {
            scope.spawn(|_| next = ends.get(nth + 1).map(|&end| read(end)));
            visit(pieces, (std::mem::replace(&mut start, end), end))
        })?;
        options.progress.advance(1.0 / ends.len() as f64);
    }
    Ok(())
}

struct WindowReader<'a> {
    reader: Reader<'a>,
    long_operations: &'a [Operation<What>],
    collector: Collector<'a>,
    location: u32,
    sizes: Sizes,
}

#[derive(PartialEq)]
enum Phase {
    InWindow,
    /// Looking ahead for the end of the open calls, and then for the ends of the window's operations.
    ToEndOfCalls,
    ToEndOfOperations,
}

/// The MPI calls that may still get a record. A probe counts until the next call has received its message.
#[derive(Clone, Copy, Default, PartialEq)]
struct OpenCalls {
    depth: u32,
    has_probed: bool,
}

struct Collector<'a> {
    trace: &'a Trace,
    look_ahead_events: u64,
    piece: Piece,
    /// The end of the window, and the time of the first event after it.
    end: i64,
    next_event: i64,
    /// The numbers of the window's operations, and how many of them are in the piece.
    numbers: Range<u64>,
    collected: u64,
    phase: Phase,
    calls: OpenCalls,
    /// An earlier window has taken the operations of the open calls.
    are_calls_taken: bool,
    /// The first pass did not see a call path.
    has_changed: bool,
}

impl<'a> WindowReader<'a> {
    fn new(trace: &'a Trace, source: &'a Source, look_ahead_events: u64) -> Self {
        let collector = Collector {
            trace,
            look_ahead_events,
            piece: Piece::default(),
            end: 0,
            next_event: ALWAYS.0,
            numbers: 0..0,
            collected: 0,
            phase: Phase::InWindow,
            calls: OpenCalls::default(),
            are_calls_taken: false,
            has_changed: false,
        };
        let (location, long_operations) = (source.location, &source.long_operations[..]);
        Self {
            reader: Reader::new(&trace.definitions, location, &source.file),
            long_operations,
            collector,
            location,
            sizes: Sizes::default(),
        }
    }

    fn read_until(&mut self, files: &Files, end: i64) -> Result<Piece> {
        let Self { reader, collector, .. } = self;
        if reader.is_at_end() || collector.next_event >= end {
            return Ok(Piece::default());
        }
        (collector.end, collector.numbers, collector.collected) = (end, collector.numbers.end..u64::MAX, 0);
        (collector.phase, collector.piece) = (Phase::InWindow, Piece::with_room(&self.sizes));
        reader.read(collector)?;
        let (calls, mut ahead) = (collector.calls, None);
        if calls != OpenCalls::default() && !std::mem::replace(&mut collector.are_calls_taken, true) {
            collector.phase = Phase::ToEndOfCalls;
            ahead.insert(reader.clone()).read(collector)?;
        }
        let end = ahead.as_ref().unwrap_or(reader).posted().max(collector.numbers.start);
        let long = self.long_operations.partition_point(|operation| operation.number < end);
        self.long_operations.split_off(..long).into_iter().flatten().for_each(|it| collector.add(it.clone()));
        (collector.numbers.end, collector.phase) = (end, Phase::ToEndOfOperations);
        if collector.is_incomplete() {
            ahead.unwrap_or_else(|| reader.clone()).read(collector)?;
        }
        collector.calls = calls;
        let location = &collector.trace.definitions.locations[self.location as usize];
        ensure!(!collector.has_changed, files.changed(location.id));

        let mut piece = std::mem::take(&mut collector.piece);
        piece.sends.values_mut().chain([&mut piece.receives]).for_each(|list| in_posting_order(list));
        piece.collectives.values_mut().for_each(|list| in_posting_order(list));
        self.sizes = piece.sizes();
        Ok(piece)
    }
}

fn in_posting_order<T>(list: &mut [Operation<T>]) {
    if !list.is_sorted_by_key(|operation| operation.number) {
        list.sort_by_key(|operation| operation.number);
    }
}

impl Collector<'_> {
    #[inline]
    fn is_incomplete(&self) -> bool {
        self.collected < self.numbers.end - self.numbers.start
    }

    #[inline(always)]
    fn add(&mut self, operation: Operation<What>) {
        let piece = &mut self.piece;
        self.collected += 1;
        match operation.what {
            What::Send(envelope) => piece.sends.entry(envelope.peer).or_default().push(operation.with(envelope)),
            What::Receive(envelope) => piece.receives.push(operation.with(envelope)),
            _ if !operation.posted.exists() => {}
            What::Collective(call) => piece.collectives.entry(call.scope).or_default().push(operation.with(call)),
            What::GroupSync(call) => piece.group_syncs.push(operation.with(call)),
            What::Lock(lock) => piece.locks.push(operation.with(lock)),
            What::LockWait(holder) => piece.lock_waits.push(operation.with(holder)),
            What::Barrier(barrier) => piece.barriers.push(operation.with(barrier)),
            What::Parallel(region) => piece.parallel_regions.push(operation.with(region)),
            What::GpuCall(call) => piece.gpu_calls.push(operation.with(call)),
            What::GpuWork(work) => piece.gpu_work.push(operation.with(work)),
            What::Nothing => {}
        }
    }

    /// Of the steps before the selected time, only the last one stays, at the start of that time.
    #[inline(always)]
    fn step(&mut self, time: i64, path: u32, is_entry: bool) {
        let (from, to) = self.trace.filter.time;
        if self.phase == Phase::InWindow && time <= to {
            if time < from {
                self.piece.steps.clear();
            }
            self.piece.steps.push(Step {
                time: time.max(from),
                path,
                is_entry: is_entry && time >= from,
                is_waiting: false,
            });
        }
    }
}

impl Sink for Collector<'_> {
    #[inline(always)]
    fn takes_event(&mut self, time: i64) -> bool {
        match self.phase {
            Phase::InWindow => {
                self.next_event = time;
                time < self.end
            }
            Phase::ToEndOfCalls => self.calls != OpenCalls::default(),
            Phase::ToEndOfOperations => self.is_incomplete(),
        }
    }

    #[inline(never)]
    fn path(&mut self, path: CallPath) -> u32 {
        let number = self.trace.paths.find(path);
        self.has_changed |= number.is_none();
        number.unwrap_or(NONE)
    }

    #[inline(always)]
    fn enter(&mut self, time: i64, path: u32, region: &Region, _: &Attributes) {
        self.calls.depth += u32::from(region.kind.communicates());
        self.step(time, path, true);
    }

    #[inline(always)]
    fn leave(&mut self, visit: Visit, outer: u32, region: &Region) {
        if region.kind.communicates() {
            self.calls = OpenCalls { depth: self.calls.depth - 1, has_probed: region.role == Role::Probe };
            self.are_calls_taken &= self.phase != Phase::InWindow || self.calls != OpenCalls::default();
        }
        self.step(visit.end, outer, false);
    }

    #[inline(always)]
    fn operation(&mut self, operation: Operation<What>, events: u64) {
        if self.numbers.contains(&operation.number) && events <= self.look_ahead_events {
            self.add(operation);
        }
    }

    fn sample(&mut self, sample: Sample) {
        self.piece
            .samples
            .extend((self.phase == Phase::InWindow && self.trace.filter.has_time(sample.time)).then_some(sample));
    }

    #[inline(always)]
    fn note(&mut self, time: i64, note: Note) {
        if let Note::File(call) = note {
            self.piece
                .files
                .extend((self.phase == Phase::InWindow && self.trace.filter.has_time(time)).then_some(call));
        }
    }

    fn value(&mut self, time: i64, counter: u32, value: f64, _: u32) {
        let is_wanted = self.phase == Phase::InWindow && self.trace.filter.has_time(time);
        self.piece.values.extend(is_wanted.then_some(Value { time, counter, value }));
    }
}
