//! Builds a location's [`Timeline`] from its events.

use super::polls::Polls;
use crate::trace::{
    definitions::{Definitions, Location, RegionKind},
    index::NONE,
    paths::{CallPath, Paths},
    timeline::{
        Collective, Detail, GroupSync, LockEpoch, MessageEnd, PathTotal, Sample, Scope, State, TaskRun, Timeline,
    },
};
use anyhow::Result;
use rtrace_otf2::{
    CollectiveOp, CommRef, IoFlags, IoHandleRef, LockType, Root, WindowRef,
    read::{Attributes, Envelope, Event, Reader},
};
use rustc_hash::FxHashMap;

/// Times are clamped to this many nanoseconds, so that their differences cannot overflow. Only a damaged archive has
/// larger ones.
const MAX_TIME: f64 = 4e18;

/// The attributes that the analysis uses, in the order of the fields of `AttributeValues`.
const ATTRIBUTE_NAMES: [&str; 10] = [
    "Caller",
    "LostEvents",
    "EndUnseen",
    "BeginUnseen",
    "TaskId",
    "SubmitOrder",
    "MessageKind",
    "MessageRole",
    "PollTime",
    "CallingContext",
];

/// The attributes of one event. A text attribute has the id of its string.
struct AttributeValues {
    caller: Option<u64>,
    lost_events: Option<u64>,
    end_unseen: Option<u64>,
    begin_unseen: Option<u64>,
    task_id: Option<u64>,
    submit_order: Option<u64>,
    message_kind: Option<u64>,
    message_role: Option<u64>,
    poll_time: Option<u64>,
    context: Option<u64>,
}

#[derive(Clone, Copy)]
enum Request {
    /// An index into the timeline's sends.
    Send(usize),
    /// An index into the timeline's receives.
    Receive(usize),
    /// The state of the call that started it.
    Collective(u32),
}

struct Builder<'a> {
    definitions: &'a Definitions,
    process: u32,
    detail: Detail,
    /// The id of each of `ATTRIBUTE_NAMES`, if the archive defines it.
    attributes: [Option<u32>; ATTRIBUTE_NAMES.len()],
    timeline: Timeline,
    paths: Paths,
    /// The innermost state that has not been left, or `NONE`.
    open: u32,
    /// The time of the latest event. It never decreases, even if the timestamps do.
    now: i64,
    /// The non-blocking operations in progress, by request id.
    requests: FxHashMap<u64, Request>,
    /// The collective file operations in progress, as indices into the timeline's collectives.
    file_operations: FxHashMap<(IoHandleRef, u64), usize>,
    /// The locks that the thread has, by window and target, each with the state of its call.
    locks: FxHashMap<(WindowRef, u32), (u32, LockType)>,
    polls: Polls,
    /// A cache of `Definitions::peers`.
    peers: FxHashMap<CommRef, Option<&'a [u32]>>,
}

/// Reads a location's events. The timeline's call paths index the returned tree until `Timeline::renumber` is
/// called.
pub fn read(
    reader: &Reader,
    definitions: &Definitions,
    location: &Location,
    detail: Detail,
) -> Result<(Timeline, Paths)> {
    let attributes = ATTRIBUTE_NAMES.map(|name| definitions.attributes.get(name).copied());
    let (timeline, paths, requests, file_operations, locks, polls, peers) = Default::default();
    let mut builder = Builder {
        definitions,
        process: location.process,
        detail,
        attributes,
        timeline,
        paths,
        open: NONE,
        now: i64::MIN,
        requests,
        file_operations,
        locks,
        polls,
        peers,
    };
    builder.timeline.events =
        reader.events(location.id, location.events, |time, event, attributes| builder.add(time, event, attributes))?;
    builder.timeline.events -= builder.timeline.samples.len() as u64;
    while builder.open != NONE {
        builder.leave();
        builder.timeline.inferred += 1;
    }
    builder.timeline.span.iter_mut().for_each(|span| span.1 = builder.now);
    Ok((builder.timeline, builder.paths))
}

impl Builder<'_> {
    #[inline(always)]
    fn nanoseconds(&self, ticks: u64) -> i64 {
        let since = ticks.wrapping_sub(self.definitions.first_tick).cast_signed();
        (since as f64 * self.definitions.nanoseconds_per_tick).clamp(-MAX_TIME, MAX_TIME) as i64
    }

    #[inline(always)]
    fn values(&self, attributes: Attributes<'_>) -> AttributeValues {
        let mut values = [None; ATTRIBUTE_NAMES.len()];
        for (id, value) in attributes.iter() {
            if let Some(at) = self.attributes.iter().position(|&known| known == Some(id.0)) {
                values[at] = Some(value);
            }
        }

        let [
            caller,
            lost_events,
            end_unseen,
            begin_unseen,
            task_id,
            submit_order,
            message_kind,
            message_role,
            poll_time,
            context,
        ] = values;
        AttributeValues {
            caller,
            lost_events,
            end_unseen,
            begin_unseen,
            task_id,
            submit_order,
            message_kind,
            message_role,
            poll_time,
            context,
        }
    }

    #[inline(always)]
    fn add(&mut self, ticks: u64, event: Event<'_>, attributes: Attributes<'_>) {
        self.now = self.now.max(self.nanoseconds(ticks));
        self.timeline.span.get_or_insert((self.now, self.now));
        match event {
            Event::BeginOrEnd => {}
            Event::Enter(region) => {
                self.enter(self.definitions.region_numbers.get(&region.0).copied().unwrap_or(0), attributes)
            }
            Event::Leave(_) if self.open == NONE => self.timeline.inferred += 1,
            Event::Leave(_) => {
                self.timeline.inferred += u64::from(self.values(attributes).end_unseen.is_some());
                self.leave();
            }
            Event::Send(envelope, request) => self.send(&envelope, request, attributes),
            Event::Receive(envelope, request) => {
                self.end_polling(request.is_none());
                let end = self.end(&envelope);
                match request.and_then(|request| self.requests.remove(&request)) {
                    Some(Request::Receive(at)) => {
                        self.timeline.receives[at] = MessageEnd { posted: self.timeline.receives[at].posted, ..end }
                    }
                    _ => self.timeline.receives.push(end),
                }
            }
            Event::ReceiveRequest(request) => {
                self.end_polling(true);
                self.requests.insert(request, Request::Receive(self.timeline.receives.len()));
                let (time, posted) = (self.now, self.open);
                self.timeline.receives.push(MessageEnd {
                    time,
                    bytes: 0,
                    peer: NONE,
                    comm: CommRef::NONE,
                    tag: 0,
                    posted,
                    completed: NONE,
                    kind: NONE,
                });
            }
            Event::SendComplete(request) => {
                self.end_polling(false);
                if let Some(Request::Send(at)) = self.requests.remove(&request) {
                    self.timeline.sends[at].completed = self.open;
                }
            }
            Event::Cancelled(request) => match self.requests.remove(&request) {
                Some(Request::Send(at)) => self.timeline.sends[at].peer = NONE,
                Some(Request::Receive(at)) => self.timeline.receives[at].completed = self.open,
                _ => {}
            },
            Event::Collective(operation, comm, root) => {
                self.mpi_collective(Scope::Comm, operation, comm, root, self.open)
            }
            Event::CollectiveRequest(request) => _ = self.requests.insert(request, Request::Collective(self.open)),
            Event::CollectiveComplete(operation, comm, root, request) => {
                self.end_polling(false);
                if let Some(Request::Collective(posted)) = self.requests.remove(&request) {
                    self.mpi_collective(Scope::NonBlocking, operation, comm, root, posted);
                }
            }
            Event::WindowCollective(operation, window) => self.rootless_collective(Scope::Window(window), operation),
            Event::GroupSync(window, group) => {
                self.end_polling(false);
                self.timeline.group_syncs.extend((self.open != NONE).then_some(GroupSync {
                    state: self.open,
                    window,
                    group,
                }));
            }
            Event::Lock(window, target, kind) => _ = self.locks.insert((window, target), (self.open, kind)),
            Event::Unlock(window, target) => {
                let locked = self.locks.remove(&(window, target));
                if let Some((lock, kind)) = locked.filter(|&(lock, _)| lock != NONE && self.open != NONE) {
                    let is_exclusive = kind == LockType::EXCLUSIVE;
                    self.timeline.locks.push(LockEpoch { window, target, is_exclusive, lock, unlock: self.open });
                }
            }
            Event::FileOpenOrClose(handle) => self.file_collective(handle, None),
            Event::FileBegin(handle, flags, id) if flags.has(IoFlags::COLLECTIVE) => {
                self.file_collective(handle, Some(id))
            }
            Event::FileBegin(..) => {}
            Event::FileEnd(handle, id) => {
                if let Some(at) = self.file_operations.remove(&(handle, id)) {
                    self.end_polling(false);
                    self.timeline.collectives[at].completed = self.open;
                }
            }
            Event::Metric(metric, values) => {
                let counters = self.definitions.metrics.get(&metric.0).into_iter().flatten();
                counters.zip(values.iter()).for_each(|(&counter, value)| self.add_value(counter, value));
            }
            Event::Number(parameter, length) if let Some(&kind) = self.definitions.sample_kinds.get(&parameter.0) => {
                let id = self.values(attributes).context;
                if let Some(&context) = id.and_then(|id| self.definitions.context_numbers.get(&(id as u32))) {
                    let length = length.try_into().unwrap_or(u32::MAX);
                    self.timeline.samples.push(Sample { time: self.now, length, context, state: self.open, kind });
                }
            }
            Event::Number(parameter, id) => {
                let task = self.timeline.tasks.last_mut().filter(|_| Some(parameter.0) == self.definitions.predecessor);
                task.into_iter().for_each(|task| task.predecessors.push(id));
            }
            Event::Flush(until) => self.timeline.flushing += (self.nanoseconds(until) - self.now).max(0),
        }
    }

    #[inline]
    fn enter(&mut self, region: u32, attributes: Attributes<'_>) {
        let AttributeValues { caller, lost_events, begin_unseen, task_id: id, submit_order, poll_time, .. } =
            self.values(attributes);
        let Timeline { states, totals, tasks, .. } = &mut self.timeline;
        let parent = states.get(self.open as usize).map_or(NONE, |outer| outer.path);
        let path = self.paths.add(CallPath { parent, region, site: caller.map_or(NONE, |site| site as u32) });
        if path as usize == totals.len() {
            totals.push(PathTotal::default());
        }
        states.push(State { start: self.now, end: self.now, path, parent: self.open });
        self.open = states.len() as u32 - 1;
        poll_time.into_iter().for_each(|time| self.polls.enter_fold(self.open, time));
        if self.definitions.regions[region as usize].kind == RegionKind::Task {
            tasks.push(TaskRun {
                state: self.open,
                id,
                submit_order,
                predecessors: vec![],
                iterations: 0,
                iteration_time: 0,
            });
        }
        self.timeline.lost = self.timeline.lost.saturating_add(lost_events.unwrap_or(0));
        self.timeline.inferred += u64::from(begin_unseen.is_some());
    }

    #[inline]
    fn leave(&mut self) {
        let Timeline { states, totals, tasks, .. } = &mut self.timeline;
        let state = &mut states[self.open as usize];
        state.end = self.now;
        let length = state.end - state.start;
        let path = self.paths.get(state.path);
        let region = &self.definitions.regions[path.region as usize];
        if region.kind == RegionKind::Mpi {
            self.polls.leave_mpi_call(self.open, state, region.role);
        } else if region.kind != RegionKind::Overhead {
            self.polls.leave_function();
        }
        self.open = state.parent;
        let total = &mut totals[state.path as usize];
        total.calls += 1;
        total.inclusive += length;
        total.exclusive += length;
        if let Some(outer) = totals.get_mut(path.parent as usize) {
            outer.exclusive -= length;
        }
        if region.kind == RegionKind::Iteration
            && let Ok(at) = tasks.binary_search_by_key(&self.open, |task| task.state)
        {
            tasks[at].iterations += 1;
            tasks[at].iteration_time += length;
        }
    }

    #[inline]
    fn peers(&mut self, comm: CommRef) -> Option<&[u32]> {
        *self.peers.entry(comm).or_insert_with(|| self.definitions.peers(comm, self.process))
    }

    #[inline]
    fn peer(&mut self, comm: CommRef, rank: u32) -> u32 {
        let itself = self.process;
        self.peers(comm).map_or(itself, |peers| peers.get(rank as usize).copied().unwrap_or(NONE))
    }

    #[inline]
    fn end(&mut self, &Envelope { peer, comm, tag, bytes }: &Envelope) -> MessageEnd {
        MessageEnd {
            time: self.now,
            bytes,
            peer: self.peer(comm, peer),
            comm,
            tag,
            posted: self.open,
            completed: self.open,
            kind: NONE,
        }
    }

    #[inline]
    fn send(&mut self, envelope: &Envelope, request: Option<u64>, attributes: Attributes<'_>) {
        let AttributeValues { message_kind: kind, message_role: role, .. } = self.values(attributes);
        let mut end = self.end(envelope);
        if let Some(kind) = kind {
            end.kind = self.timeline.kinds.insert_full((kind as u32, role.map_or(NONE, |role| role as u32))).0 as u32;
        }
        if let Some(request) = request {
            self.requests.insert(request, Request::Send(self.timeline.sends.len()));
            end.completed = NONE;
        }
        self.timeline.sends.push(end);
    }

    /// Gives the open call, which has a record, the polls that led to it.
    #[inline]
    fn end_polling(&mut self, posts_receive: bool) {
        let Some(call) = self.timeline.states.get(self.open as usize) else { return };
        let polling = self.polls.take(self.open, call.start, posts_receive);
        if !polling.is_empty() {
            self.timeline.polling.insert(self.open, polling);
        }
    }

    fn mpi_collective(
        &mut self,
        scope: fn(CommRef) -> Scope,
        operation: CollectiveOp,
        comm: CommRef,
        root: Root,
        posted: u32,
    ) {
        if posted != NONE && self.peers(comm).is_some() {
            let is_root = root == Root::SELF || self.peer(comm, root.0) == self.process;
            let collective = Collective { posted, completed: self.open, scope: scope(comm), operation, is_root };
            self.timeline.collectives.push(collective);
        }
    }

    fn rootless_collective(&mut self, scope: Scope, operation: CollectiveOp) {
        let collective = Collective { posted: self.open, completed: self.open, scope, operation, is_root: false };
        self.timeline.collectives.extend((self.open != NONE).then_some(collective));
    }

    /// `id` is that of a read, write or sync, which a later call may complete.
    fn file_collective(&mut self, handle: IoHandleRef, id: Option<u64>) {
        let Some(&(file, comm)) = self.definitions.shared_files.get(&handle) else { return };
        if self.open != NONE && self.peers(comm).is_some() {
            self.file_operations.extend(id.map(|id| ((handle, id), self.timeline.collectives.len())));
            self.rootless_collective(Scope::File(file, comm), CollectiveOp::BARRIER);
        }
    }

    fn add_value(&mut self, counter: u32, value: f64) {
        let series = self.timeline.counters.entry(counter).or_default();
        let definition = &self.definitions.counters[counter as usize];
        let value = value * definition.scale;
        // A value comes just before the Enter or Leave that it belongs to.
        if let Some(open) =
            self.timeline.states.get(self.open as usize).filter(|_| definition.is_total && series.count > 0)
        {
            *self.timeline.counted.entry((self.paths.get(open.path).region, counter)).or_default() +=
                value - series.last;
        }
        series.peak = if series.count == 0 { value } else { series.peak.max(value) };
        series.last = value;
        series.count += 1;
        series.samples.extend((self.detail == Detail::Samples).then_some((self.now, value)));
    }
}
