//! Builds a location's [`Summary`] from its events.

use super::{files::Files, locks::LockWaits, options::Limits, samples::Samples};
use crate::{
    events::{Attribute, Attributes, Note, Sink},
    trace::{
        CallPath, Lifecycle, NONE, Operation, PathTotal, Paths, Region, RegionKind, Sample, SampleKind, Scope, Sent,
        Span, Summary, TaskRun, Trace, Visit, What, overlap,
    },
};
use rustc_hash::FxHashMap;

pub struct Summariser<'a> {
    trace: &'a Trace,
    process: u32,
    summary: Summary,
    paths: Paths,
    /// By call path: whether it lies in an MPI call or a barrier.
    is_waiting: Vec<bool>,
    /// The kinds of call that have started and ended MPI, so far.
    lifecycle: [Option<Lifecycle>; 2],
    sent_to: FxHashMap<u32, Sent>,
    values: FxHashMap<u32, f64>,
    /// The number of tasks so far, and for each open one its index in the summary, if it has one.
    tasks: u64,
    open_tasks: Vec<Option<usize>>,

    files: Files,
    lock_waits: LockWaits,
    samples: Samples,
    most_samples: usize,
    /// The time outside all regions, and since when the thread has been there.
    untraced: (i64, Option<i64>),
    untraced_at_first_sample: Option<i64>,

    look_ahead_events: u64,
    long_operations: Vec<Operation<What>>,
    mark_events: u64,
    until_mark: u64,
    advance: &'a (dyn Fn(u64) + Sync),
}

impl<'a> Summariser<'a> {
    pub fn new(
        trace: &'a Trace,
        location: u32,
        limits: &Limits,
        mark_events: u64,
        most_samples: usize,
        advance: &'a (dyn Fn(u64) + Sync),
    ) -> Self {
        let (summary, paths, is_waiting, sent_to, values, open_tasks, samples, long_operations) = Default::default();
        Self {
            trace,
            process: trace.process(location),
            summary,
            paths,
            is_waiting,
            lifecycle: [None; 2],
            sent_to,
            values,
            tasks: 0,
            open_tasks,
            files: Files::default(),
            lock_waits: LockWaits::default(),
            samples,
            most_samples,
            untraced: (0, Some(trace.filter.time.0)),
            untraced_at_first_sample: None,
            look_ahead_events: limits.look_ahead_events,
            long_operations,
            mark_events,
            // Locations that move in step would otherwise have all their marks at the same times.
            until_mark: 1 + u64::from(location).wrapping_mul(0x9e37_79b9) % mark_events,
            advance,
        }
    }

    /// The results number their call paths by the returned tree.
    pub fn finish(mut self, span: Option<Span>) -> (Summary, Paths, Vec<Operation<What>>) {
        self.summary.totals.retain(|total| total.calls > 0);
        self.long_operations.sort_by_key(|operation| operation.number);
        let summary = Summary {
            files: self.files.finish(self.trace.definitions.locations.len()),
            lock_waits: self.lock_waits.sums.into_iter().collect(),
            lock_moments: self.lock_waits.moments,
            span: span.and_then(|span| self.trace.filter.clip(span)),
            whole_length: span.map_or(0, |(start, end)| end - start),
            sent_to: self.sent_to.into_iter().collect(),
            samples: self.samples.sums.into_values().collect(),
            thinned_samples: self.samples.thinned,
            ..self.summary
        };
        (summary, self.paths, self.long_operations)
    }

    fn untraced_until(&self, time: i64) -> i64 {
        self.untraced.0 + self.untraced.1.map_or(0, |since| overlap((since, time), self.trace.filter.time))
    }

    #[cold]
    fn enter_task(&mut self, time: i64, path: u32, attributes: &Attributes) {
        let is_selected = self.trace.filter.has_time(time);
        self.open_tasks.push(is_selected.then_some(self.summary.tasks.len()));
        self.summary.tasks.extend(is_selected.then(|| TaskRun {
            visit: Visit { start: time, end: time, path },
            nth: self.tasks,
            id: attributes.get(Attribute::TaskId),
            submit_order: attributes.get(Attribute::SubmitOrder),
            submitted: attributes.get(Attribute::SinceSubmission).map(|since| time - since.min(1 << 60).cast_signed()),
            outer_iteration: attributes.get(Attribute::Iteration),
            predecessors: vec![],
            iterations: 0,
            iteration_time: 0,
        }));
        self.tasks += 1;
    }

    fn open_task(&mut self) -> Option<&mut TaskRun> {
        self.summary.tasks.get_mut((*self.open_tasks.last()?)?)
    }

    #[cold]
    fn leave_task_or_iteration(&mut self, visit: Visit, outer: u32, kind: RegionKind) {
        match (kind, self.open_task()) {
            (RegionKind::Task, task) => {
                task.into_iter().for_each(|task| task.visit = visit);
                self.open_tasks.pop();
            }
            (_, Some(task)) if task.visit.path == outer => {
                (task.iterations, task.iteration_time) = (task.iterations + 1, task.iteration_time + visit.length());
            }
            _ => {}
        }
    }

    /// The first call starts MPI and the last ends it. Those of sessions count only without the others.
    #[cold]
    fn leave_lifecycle(&mut self, visit: Visit, call: Lifecycle) {
        let [init, finalize] = &mut self.lifecycle;
        match (call, *init, *finalize) {
            (Lifecycle::Init, None | Some(Lifecycle::SessionInit), _) | (Lifecycle::SessionInit, None, _) => {
                (*init, self.summary.init) = (Some(call), Some(visit));
            }
            (Lifecycle::Finalize, ..) | (Lifecycle::SessionFinalize, _, None | Some(Lifecycle::SessionFinalize)) => {
                (*finalize, self.summary.finalize) = (Some(call), Some(visit));
            }
            _ => {}
        }
    }

    #[inline]
    fn count_send(&mut self, bytes: u64, peer: u32, kind: u32) {
        let (summary, sent) = (&mut self.summary, Sent { messages: 1, bytes });
        let class = bytes.min(1 << 63).next_power_of_two().ilog2() as usize;
        if summary.sent_by_size.len() <= class {
            summary.sent_by_size.resize(class + 1, Sent::default());
        }
        summary.sent_by_size[class].add(sent);
        match self.sent_to.get_mut(&peer) {
            Some(sum) => sum.add(sent),
            None => _ = self.sent_to.insert(peer, sent),
        }
        if kind != NONE {
            *summary.sent_by_kind.entry(kind).or_default() += 1;
        }
    }
}

impl Sink for Summariser<'_> {
    #[inline(always)]
    fn takes_event(&mut self, time: i64) -> bool {
        self.summary.events += u64::from(self.trace.filter.has_time(time));
        self.until_mark -= 1;
        if self.until_mark == 0 {
            self.until_mark = self.mark_events;
            self.summary.marks.push(time);
            (self.advance)(self.mark_events);
        }
        true
    }

    #[inline(never)]
    fn path(&mut self, path: CallPath) -> u32 {
        let number = self.paths.add(path);
        if number as usize == self.summary.totals.len() {
            let regions = &self.trace.definitions.regions;
            let mut outwards = self.paths.outwards(number).map(|path| &regions[self.paths.get(path).region as usize]);
            let waits = regions[path.region as usize].role.waits_for_threads();
            self.is_waiting.push(waits || outwards.any(|region| region.kind.communicates()));
            self.summary.totals.push(PathTotal { path: number, ..PathTotal::default() });
        }
        number
    }

    #[inline(always)]
    fn enter(&mut self, time: i64, path: u32, region: &Region, attributes: &Attributes) {
        self.untraced = (self.untraced_until(time), None);
        if region.kind == RegionKind::Task {
            self.enter_task(time, path, attributes);
        }
        if attributes.get(Attribute::LostEvents).or(attributes.get(Attribute::BeginUnseen)).is_some()
            && time <= self.trace.filter.time.1
        {
            // A loss before the selected time can still upset the matching within it.
            self.summary.lost = self.summary.lost.saturating_add(attributes.get(Attribute::LostEvents).unwrap_or(0));
            self.summary.inferred +=
                u64::from(attributes.get(Attribute::BeginUnseen).is_some() && self.trace.filter.has_time(time));
        }
    }

    #[inline(always)]
    fn leave(&mut self, visit: Visit, outer: u32, region: &Region) {
        if let Some((start, end)) = self.trace.filter.clip(visit.span()) {
            let (total, length) = (&mut self.summary.totals[visit.path as usize], end - start);
            if total.calls == 0 || length > total.longest.1 - total.longest.0 {
                total.longest = (start, end);
            }
            total.calls += 1;
            total.inclusive += length;
            total.exclusive += length;
            self.summary.totals.get_mut(outer as usize).into_iter().for_each(|outer| outer.exclusive -= length);
        }
        if outer == NONE {
            self.untraced.1 = Some(visit.end);
        }
        if matches!(region.kind, RegionKind::Task | RegionKind::Iteration) {
            self.leave_task_or_iteration(visit, outer, region.kind);
        }
        region.lifecycle.into_iter().for_each(|call| self.leave_lifecycle(visit, call));
    }

    #[inline(always)]
    fn operation(&mut self, operation: Operation<What>, events: u64) {
        let (summary, filter) = (&mut self.summary, &self.trace.filter);
        match operation.what {
            What::Send(envelope) => {
                summary.last_send = summary.last_send.max(Some(envelope.time));
                summary.mpi_records += 1;
                if filter.has_message(envelope.time, self.process, envelope.peer) {
                    self.count_send(envelope.bytes, envelope.peer, envelope.kind);
                }
            }
            What::Receive(envelope) => {
                summary.last_receive = summary.last_receive.max(Some(envelope.time));
                summary.mpi_records += 1;
            }
            What::GroupSync(_) => summary.last_group_sync = summary.last_group_sync.max(Some(operation.posted.end)),
            What::Collective(collective) if operation.posted.exists() => {
                *summary.collectives.entry(collective.scope).or_default() += 1;
                summary.mpi_records += u64::from(matches!(collective.scope, Scope::Comm(_) | Scope::NonBlocking(_)));
            }
            _ => {}
        }
        if events > self.look_ahead_events {
            // Only this copy needs an address, so the common case keeps its fields in registers.
            let Operation { location, number, posted, completed, what } = operation;
            self.long_operations.push(Operation { location, number, posted, completed, what });
        }
    }

    fn sample(&mut self, sample: Sample) {
        if !self.trace.filter.has_time(sample.time) {
            return;
        }
        self.summary.events -= 1;
        let untraced = self.untraced_until(sample.time);
        let before = untraced - if sample.path == NONE { sample.length } else { 0 };
        self.summary.untraced_while_sampled = untraced - *self.untraced_at_first_sample.get_or_insert(before);
        let is_waiting = sample.kind == SampleKind::Waiting || self.is_waiting.get(sample.path as usize) == Some(&true);
        let function = if is_waiting { NONE } else { self.trace.definitions.stacks.responsible(sample.context) };
        if self.trace.definitions.stacks.own_frame(sample.context).is_some() {
            self.files.sample(sample);
            self.lock_waits.sample(sample);
        }
        self.samples.add(sample, function, self.most_samples);
    }

    fn value(&mut self, time: i64, counter: u32, value: f64, path: u32) {
        let previous = self.values.insert(counter, value);
        if !self.trace.filter.has_time(time) {
            return;
        }
        if let Some(previous) =
            previous.filter(|_| path != NONE && self.trace.definitions.counters[counter as usize].is_total)
        {
            *self.summary.counted.entry((self.paths.get(path).region, counter)).or_default() += value - previous;
        }
        let series = self.summary.counters.entry(counter).or_default();
        series.peak = if series.count == 0 { value } else { series.peak.max(value) };
        (series.last, series.count) = (value, series.count + 1);
    }

    #[inline(always)]
    fn note(&mut self, time: i64, note: Note) {
        let (summary, filter) = (&mut self.summary, &self.trace.filter);
        match note {
            Note::SmallCall(span) => summary.small_message_time += overlap(span, filter.time),
            Note::Inferred => summary.inferred += u64::from(filter.has_time(time)),
            Note::Flush(length) => summary.flushing += overlap((time, time + length), filter.time),
            Note::File(call) => filter.clip(call.visit.span()).into_iter().for_each(|span| self.files.add(call, span)),
            Note::LockWait(wait) => {
                filter.clip(wait.visit.span()).into_iter().for_each(|span| self.lock_waits.add(wait, span))
            }
            Note::Predecessor(id) => self.open_task().into_iter().for_each(|task| task.predecessors.push(id)),
        }
    }
}
