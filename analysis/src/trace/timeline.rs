//! One location's events.

use super::{CallPath, Definitions, Detail, NONE, Paths, Style, definitions::Location};
use anyhow::Result;
use rtrace_otf2::{
    CollectiveOp, CommRef, Root,
    read::{Attributes, Envelope, Event, Reader},
};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// Sums of many of these still fit. A time beyond it is damage.
const MAX_TIME: f64 = 4e18;

/// From an Enter to its Leave.
#[derive(Clone, Copy)]
pub struct State {
    pub start: i64,
    pub end: i64,
    pub path: u32,
    pub parent: u32,
}

/// A send or a receive.
#[derive(Clone, Copy)]
pub struct End {
    pub time: i64,
    pub bytes: u64,
    /// A process. It is `NONE` for a request that was cancelled, or a receive that never completed.
    pub peer: u32,
    pub comm: CommRef,
    pub tag: u32,
    /// The states that started and completed it, or `NONE`.
    pub posted: u32,
    pub completed: u32,
    /// A place in `Timeline::kinds`, or `NONE`.
    pub kind: u32,
}

pub struct Collective {
    pub state: u32,
    pub comm: CommRef,
    pub operation: CollectiveOp,
    pub is_root: bool,
}

pub struct TaskRun {
    pub state: u32,
    pub id: Option<u64>,
    pub submit_order: Option<u64>,
    pub predecessors: Vec<u64>,
    pub iterations: u64,
    pub iteration_time: i64,
}

#[derive(Default)]
pub struct Series {
    pub count: u64,
    pub peak: f64,
    pub last: f64,
    pub samples: Vec<(i64, f64)>,
}

#[derive(Clone, Copy, Default)]
pub struct PathTotal {
    pub path: u32,
    pub calls: u64,
    pub inclusive: i64,
    pub exclusive: i64,
}

#[derive(Default)]
pub struct Timeline {
    /// The times of its first and last events.
    pub span: Option<(i64, i64)>,
    pub events: u64,
    /// In the order of their Enters.
    pub states: Vec<State>,
    pub totals: Vec<PathTotal>,
    /// Both in the order of posting.
    pub sends: Vec<End>,
    pub receives: Vec<End>,
    /// The strings of a kind of message, and of its role.
    pub kinds: indexmap::IndexSet<(u32, u32)>,
    pub collectives: Vec<Collective>,
    pub tasks: Vec<TaskRun>,
    pub counters: BTreeMap<u32, Series>,
    pub lost: u64,
    /// The regions whose begin or end was not seen.
    pub inferred: u64,
    pub flushing: i64,
}

#[derive(Clone, Copy)]
enum Request {
    Send(usize),
    Receive(usize),
}

struct Builder<'a> {
    definitions: &'a Definitions,
    process: u32,
    detail: Detail,
    /// The ids of Caller, LostEvents, EndUnseen, BeginUnseen, TaskId, SubmitOrder, MessageKind and MessageRole.
    attributes: [Option<u32>; 8],
    timeline: Timeline,
    paths: Paths,
    open: u32,
    now: i64,
    requests: FxHashMap<u64, Request>,
    peers: FxHashMap<CommRef, Option<&'a [u32]>>,
}

impl Timeline {
    /// Its call paths are numbered by the tree that comes with it.
    pub fn read(
        reader: &Reader,
        definitions: &Definitions,
        location: &Location,
        detail: Detail,
    ) -> Result<(Self, Paths)> {
        let names =
            ["Caller", "LostEvents", "EndUnseen", "BeginUnseen", "TaskId", "SubmitOrder", "MessageKind", "MessageRole"];
        let attributes = names.map(|name| definitions.attributes.get(name).copied());
        let (timeline, paths, requests, peers) = Default::default();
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
            peers,
        };
        builder.timeline.events = reader
            .events(location.id, location.events, |time, event, attributes| builder.add(time, event, attributes))?;
        while builder.open != NONE {
            builder.leave();
            builder.timeline.inferred += 1;
        }
        builder.timeline.span.iter_mut().for_each(|span| span.1 = builder.now);
        Ok((builder.timeline, builder.paths))
    }

    pub(super) fn renumber(&mut self, numbers: &[u32]) {
        self.states.iter_mut().for_each(|state| state.path = numbers[state.path as usize]);
        self.totals.iter_mut().zip(numbers).for_each(|(total, &path)| total.path = path);
    }
}

impl Builder<'_> {
    #[inline(always)]
    fn nanoseconds(&self, ticks: u64) -> i64 {
        let since = ticks.wrapping_sub(self.definitions.first_tick).cast_signed();
        (since as f64 * self.definitions.nanoseconds_a_tick).clamp(-MAX_TIME, MAX_TIME) as i64
    }

    #[inline(always)]
    fn values(&self, attributes: Attributes<'_>) -> [Option<u64>; 8] {
        let mut values = [None; 8];
        for (id, value) in attributes.iter() {
            self.attributes
                .iter()
                .position(|&known| known == Some(id.0))
                .into_iter()
                .for_each(|at| values[at] = Some(value));
        }
        values
    }

    #[inline(always)]
    fn add(&mut self, ticks: u64, event: Event<'_>, attributes: Attributes<'_>) {
        self.now = self.now.max(self.nanoseconds(ticks));
        self.timeline.span.get_or_insert((self.now, self.now));
        match event {
            Event::Edge => {}
            Event::Enter(region) => {
                self.enter(self.definitions.region_numbers.get(&region.0).copied().unwrap_or(0), attributes)
            }
            Event::Leave(_) if self.open == NONE => self.timeline.inferred += 1,
            Event::Leave(_) => {
                let [_, _, unseen, ..] = self.values(attributes);
                self.timeline.inferred += u64::from(unseen.is_some());
                self.leave();
            }
            Event::Send(envelope, request) => self.send(&envelope, request, attributes),
            Event::Receive(envelope, request) => {
                let end = self.end(&envelope);
                match request.and_then(|request| self.requests.remove(&request)) {
                    Some(Request::Receive(at)) => {
                        self.timeline.receives[at] = End { posted: self.timeline.receives[at].posted, ..end }
                    }
                    _ => self.timeline.receives.push(end),
                }
            }
            Event::ReceiveRequest(request) => {
                self.requests.insert(request, Request::Receive(self.timeline.receives.len()));
                let (time, posted) = (self.now, self.open);
                self.timeline.receives.push(End {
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
                if let Some(Request::Send(at)) = self.requests.remove(&request) {
                    self.timeline.sends[at].completed = self.open;
                }
            }
            Event::Cancelled(request) => match self.requests.remove(&request) {
                Some(Request::Send(at)) => self.timeline.sends[at].peer = NONE,
                Some(Request::Receive(at)) => self.timeline.receives[at].completed = self.open,
                None => {}
            },
            Event::Collective(operation, comm, root) if self.open != NONE && self.peers(comm).is_some() => {
                let is_root = root == Root::SELF || self.peer(comm, root.0) == self.process;
                self.timeline.collectives.push(Collective { state: self.open, comm, operation, is_root });
            }
            Event::Collective(..) => {}
            Event::Metric(metric, values) => {
                let counters = self.definitions.metrics.get(&metric.0).into_iter().flatten();
                counters.zip(values.iter()).for_each(|(&counter, value)| self.sample(counter, value));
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
        let [caller, lost, _, unseen, id, submit_order, ..] = self.values(attributes);
        let Timeline { states, totals, tasks, .. } = &mut self.timeline;
        let parent = states.get(self.open as usize).map_or(NONE, |outer| outer.path);
        let path = self.paths.add(CallPath { parent, region, site: caller.map_or(NONE, |site| site as u32) });
        if path as usize == totals.len() {
            totals.push(PathTotal::default());
        }
        states.push(State { start: self.now, end: self.now, path, parent: self.open });
        self.open = states.len() as u32 - 1;
        if self.definitions.regions[region as usize].style == Style::Task {
            tasks.push(TaskRun {
                state: self.open,
                id,
                submit_order,
                predecessors: vec![],
                iterations: 0,
                iteration_time: 0,
            });
        }
        self.timeline.lost = self.timeline.lost.saturating_add(lost.unwrap_or(0));
        self.timeline.inferred += u64::from(unseen.is_some());
    }

    #[inline]
    fn leave(&mut self) {
        let Timeline { states, totals, tasks, .. } = &mut self.timeline;
        let state = &mut states[self.open as usize];
        (state.end, self.open) = (self.now, state.parent);
        let (length, path, total) =
            (state.end - state.start, self.paths.get(state.path), &mut totals[state.path as usize]);
        (total.calls, total.inclusive, total.exclusive) =
            (total.calls + 1, total.inclusive + length, total.exclusive + length);
        totals.get_mut(path.parent as usize).into_iter().for_each(|outer| outer.exclusive -= length);
        if self.definitions.regions[path.region as usize].style == Style::Iteration
            && let Ok(at) = tasks.binary_search_by_key(&self.open, |task| task.state)
        {
            (tasks[at].iterations, tasks[at].iteration_time) =
                (tasks[at].iterations + 1, tasks[at].iteration_time + length);
        }
    }

    #[inline]
    fn peers(&mut self, comm: CommRef) -> Option<&[u32]> {
        *self.peers.entry(comm).or_insert_with(|| self.definitions.peers(comm, self.process))
    }

    #[inline]
    fn peer(&mut self, comm: CommRef, rank: u32) -> u32 {
        let own = self.process;
        self.peers(comm).map_or(own, |peers| peers.get(rank as usize).copied().unwrap_or(NONE))
    }

    #[inline]
    fn end(&mut self, &Envelope { peer, comm, tag, bytes }: &Envelope) -> End {
        End {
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
        let ([.., kind, role], mut end) = (self.values(attributes), self.end(envelope));
        if let Some(kind) = kind {
            end.kind = self.timeline.kinds.insert_full((kind as u32, role.map_or(NONE, |role| role as u32))).0 as u32;
        }
        if let Some(request) = request {
            self.requests.insert(request, Request::Send(self.timeline.sends.len()));
            end.completed = NONE;
        }
        self.timeline.sends.push(end);
    }

    fn sample(&mut self, counter: u32, value: f64) {
        let (series, value) = (
            self.timeline.counters.entry(counter).or_default(),
            value * self.definitions.counters[counter as usize].scale,
        );
        (series.peak, series.last) = (if series.count == 0 { value } else { series.peak.max(value) }, value);
        series.count += 1;
        series.samples.extend((self.detail == Detail::Samples).then_some((self.now, value)));
    }
}
