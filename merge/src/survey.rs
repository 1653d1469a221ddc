//! The first replay of a process: what other processes' calls must be compared with.

use crate::{
    Source,
    alignment::{self, Sighting},
    call::{Call, CallId, Function, UserEvent},
    clock::Meeting,
    graph::{Graph, Tasks},
    hosts::Host,
    matching::{Posted, Sent},
    replay::{Action, Firsts, LocalComm, Objects, Occasion, Replay, SendEnd},
    scratch::{List, Scratch},
    stream::{self, Item},
    tree::{Process, Switch},
};
use anyhow::Result;
use rtrace_probes::layout::{Act, Annotation, Frame, Kind, Note, Part, Script, Step, Title};
use rustc_hash::{FxHashMap, FxHashSet};
use std::mem::{offset_of, replace, take};

#[derive(Default)]
pub struct Survey {
    pub objects: Objects,
    /// In the order of `objects.lanes`.
    pub sends: Vec<List<Sent>>,
    /// The places of the sends that were cancelled.
    pub cancelled: FxHashSet<(usize, usize)>,
    pub receives: List<Posted>,
    /// Collectives that did not complete here, or whose sizes are unknown.
    pub spoiled: FxHashSet<Occasion>,
    pub calls: FxHashSet<CallId>,
    /// The sets of polling functions that were folded together.
    pub polls: FxHashSet<u32>,
    /// The places of the threads that have a region.
    pub active_threads: FxHashSet<usize>,
    /// The places of those that the MPI library has started.
    pub helpers: FxHashSet<usize>,
    pub has_gaps: bool,
    pub functions: FxHashSet<u32>,
    /// The names in its annotations, by kind. An end has the kind of a begin.
    pub names: FxHashMap<Annotation::Type, FxHashSet<String>>,
    /// The titles of the regions that it has entered, by runtime.
    pub titles: FxHashMap<u8, FxHashSet<Box<[u8]>>>,
    pub tasks: Tasks,
    graph: Graph,
    /// By their places, those that their runtime has named.
    pub thread_names: FxHashMap<usize, String>,
    pub switches: Vec<Switch>,
    pub has_hidden_calls: bool,
    /// The first collectives on each communicator that was in use before the recording.
    pub sightings: FxHashMap<LocalComm, Vec<Sighting>>,
    pub first_collectives: Firsts,
    /// Only where there are several hosts.
    pub meetings: FxHashMap<LocalComm, List<Meeting>>,
    /// What was started while the recording was off, and has not ended.
    hidden: FxHashSet<Started>,
}

#[derive(PartialEq, Eq, Hash)]
enum Started {
    Send((usize, usize)),
    Receive(usize),
    Collective(Occasion),
}

impl Survey {
    pub fn of(source: &Source<'_>, process: &Process, first_collectives: Firsts, scratch: &Scratch) -> Result<Self> {
        let mut replay = Replay::new(&source.tree.program(process.index).placement, None);
        let (mut survey, mut last_active) = (Self::default(), None);
        replay.attach(&source.tree, process.attach.as_ref(), &first_collectives);
        survey.spoiled.extend(alignment::unseen(&first_collectives));
        survey.active_threads.extend((0..process.threads.len()).filter(|&at| process.threads[at].blocked.is_some()));
        let host = source.host(process);
        let mut unborn = process.threads.iter().enumerate().peekable();
        let mut was_called = [false; 1 << u16::BITS];
        stream::for_each(source, process, |thread, item| {
            let is_active = match item {
                Item::UserEvent(user_event) => survey.note_user_event(host, thread, user_event),
                Item::Call(call) => {
                    while unborn.next_if(|(_, other)| other.born <= call.enter).is_some() {}
                    if unborn.peek().is_some_and(|(_, other)| other.born < call.leave) {
                        let born = unborn.clone().take_while(|(_, other)| other.born < call.leave);
                        survey
                            .helpers
                            .extend(born.filter(|(_, other)| other.creator == Some(thread)).map(|(at, _)| at));
                    }
                    if !replace(&mut was_called[usize::from(call.id.0)], true) {
                        survey.calls.insert(call.id);
                    }
                    survey.has_hidden_calls |= call.is_hidden();
                    call.for_each_user_event(|user_event| {
                        anyhow::Ok(_ = survey.note_user_event(host, thread, user_event))
                    })?;
                    let function @ Function { name, .. } = host.calls.get(call.id);
                    for action in replay.interpret(function, call) {
                        survey.note(action, call, scratch)?;
                        if let Action::CollectiveDone(collective) = action
                            && source.hosts.len() > 1
                            && !name.contains("eighbor")
                            && let Some(meeting) = Meeting::new(collective, call)
                        {
                            survey.meetings.entry(collective.comm).or_default().push(scratch, meeting)?;
                        }
                        if let (Action::CollectiveStart(collective), Some(_)) = (action, &process.attach) {
                            let seen = survey.sightings.entry(collective.comm).or_default();
                            seen.extend((seen.len() < alignment::SAMPLE).then(|| {
                                Sighting::new(collective, [call.enter, call.leave].map(|time| host.wall.global(time)))
                            }));
                        }
                    }
                    true
                }
                Item::Polls(polls) => {
                    survey.polls.insert(polls.functions);
                    true
                }
                Item::Gap(gap) => {
                    survey.has_gaps = true;
                    replay.lose_track(gap.since);
                    true
                }
                Item::Done => false,
            };
            if is_active && last_active.replace(thread) != Some(thread) {
                survey.active_threads.insert(thread);
            }
            Ok(())
        })?;
        // The first thread of a job is attached, and is no helper for that.
        for (at, thread) in process.threads.iter().enumerate().skip(1) {
            if thread.helper || thread.creator.is_some_and(|creator| survey.helpers.contains(&creator)) {
                survey.helpers.insert(at);
            }
        }
        survey.sends.iter_mut().try_for_each(|lane| lane.finish(scratch))?;
        survey.receives.finish(scratch)?;
        survey.meetings.values_mut().try_for_each(|meetings| meetings.finish(scratch))?;
        let objects = replay.objects;
        survey.sightings.retain(|&comm, _| objects.comm(comm).was_found);
        Ok(Self { objects, first_collectives, tasks: take(&mut survey.graph).finish(), ..survey })
    }

    /// Returns whether it gives its thread something to show.
    fn note_user_event(&mut self, host: &Host, thread: usize, UserEvent { record, .. }: UserEvent<'_>) -> bool {
        match (record.header.kind, record.header.detail) {
            (Kind::FRAME, Step::ENTERED) => _ = self.functions.insert(record.read_padded::<Frame>().function()),
            (Kind::NOTE, switch @ (Annotation::ON | Annotation::OFF)) => {
                self.switches.push(Switch { time: record.header.time, on: switch == Annotation::ON });
            }
            (Kind::NOTE, kind) => {
                let name = host.functions.annotation_name(&record.read_padded::<Note>(), record);
                let names =
                    self.names.entry(if kind == Annotation::END { Annotation::BEGIN } else { kind }).or_default();
                if !names.contains(&*name) {
                    names.insert(name.into());
                }
            }
            (Kind::SCRIPT, Act::ENTER | Act::ENTER_ONCE) => {
                let (script, title): (Script, _) = (record.read_padded(), record.title());
                let titles = self.titles.entry(script.runtime as u8).or_default();
                if !titles.contains(title) {
                    titles.insert(title.into());
                }
                if title.get(offset_of!(Title, part)) == Some(&Part::TASK) {
                    self.graph.start(record.header.time, script.key);
                }
            }
            (Kind::SCRIPT, Act::NAME_THREAD) => {
                let (_, [name, _]) = Title::parse(record.title());
                self.titles.entry(record.read_padded::<Script>().runtime as u8).or_default();
                self.thread_names.insert(thread, name.into());
            }
            (Kind::GRAPH, relation) => {
                let words: Vec<_> = record.body.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
                self.graph.relate(relation, &words);
                return false;
            }
            _ => return false,
        }
        true
    }

    #[inline(always)]
    fn hide_if(&mut self, is_hidden: bool, started: Started) {
        if is_hidden {
            self.hidden.insert(started);
        }
    }

    /// What a hidden call starts or ends keeps its place in the order, and has no record on any side.
    #[inline(always)]
    fn note(&mut self, action: &Action, call: &Call, scratch: &Scratch) -> std::io::Result<()> {
        let is_hidden = call.is_hidden();
        let mut was_hidden = |started| !self.hidden.is_empty() && self.hidden.remove(&started) || is_hidden;
        match action {
            Action::Send(send) => {
                let (lane, _) = send.place;
                if lane == self.sends.len() {
                    self.sends.push(List::default());
                }
                self.hide_if(is_hidden && send.request.is_some(), Started::Send(send.place));
                self.sends[lane].push(scratch, Sent::new(send, call.enter, is_hidden))?;
            }
            Action::SendDone(send, end) => {
                let is_shown = !was_hidden(Started::Send(send.place));
                if *end == SendEnd::Cancelled {
                    self.cancelled.extend(is_shown.then_some(send.place));
                    self.sends[send.place.0].set(scratch, send.place.1, Sent::CANCELLED)?;
                }
            }
            Action::Post(receive) => {
                self.hide_if(is_hidden, Started::Receive(receive.number));
                self.receives.push(scratch, Posted::new(receive, None))?;
            }
            Action::ReceiveDone(receive, delivery) => {
                let posted = Posted::new(receive, Some((call.leave, *delivery)));
                self.receives.set(
                    scratch,
                    receive.number,
                    posted.hidden_if(was_hidden(Started::Receive(receive.number))),
                )?;
            }
            Action::CollectiveStart(collective) if collective.comm != LocalComm::UNKNOWN => {
                let occasion = (collective.comm, collective.number);
                self.hide_if(is_hidden, Started::Collective(occasion));
                self.spoiled.insert(occasion);
            }
            Action::CollectiveDone(collective) => {
                let occasion = (collective.comm, collective.number);
                if !was_hidden(Started::Collective(occasion)) && collective.bytes.is_some() {
                    self.spoiled.remove(&occasion);
                }
            }
            _ => {}
        }
        Ok(())
    }
}
