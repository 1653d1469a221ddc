//! Writes a Perfetto trace. Regions become slices. Messages and task dependencies become flows. Samples become
//! Perfetto's own call-stack samples.

mod schema;
mod stacks;

use crate::{
    analysis::Analysis,
    trace::{EndRef, NONE, Timeline, Visit},
};
use anyhow::Result;
use prost::Message;
use schema::*;
use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufWriter, Write},
    path::Path,
};

/// The ids of interned event names. Region `n` has the id `FIRST_REGION + n`.
const SEND: u64 = 1;
const RECEIVE: u64 = 2;
const FIRST_REGION: u64 = 3;

struct Writer<'a> {
    analysis: &'a Analysis,
    file: BufWriter<File>,
    last_track: u64,
    last_flow: u64,
}

pub fn write(analysis: &Analysis, path: &Path) -> Result<()> {
    let mut writer = Writer { analysis, file: BufWriter::new(File::create(path)?), last_track: 0, last_flow: 0 };
    writer.write_all()?;
    Ok(writer.file.flush()?)
}

fn number(name: &str, number: u64) -> Annotation {
    Annotation { name: name.into(), number: Some(number), text: None }
}

impl Writer<'_> {
    fn packet(&mut self, packet: Packet) -> io::Result<()> {
        self.file.write_all(&Trace { packet: Some(Packet { sequence: 1, ..packet }) }.encode_to_vec())
    }

    fn event(&mut self, time: i64, event: Event) -> io::Result<()> {
        let timestamp = Some((time - self.analysis.trace.start).cast_unsigned());
        self.packet(Packet { timestamp, event: Some(event), flags: NEEDS_STATE, ..Packet::default() })
    }

    fn track(&mut self, track: Track) -> io::Result<u64> {
        self.last_track += 1;
        self.packet(Packet { track: Some(Track { id: self.last_track, ..track }), ..Packet::default() })?;
        Ok(self.last_track)
    }

    fn write_all(&mut self) -> io::Result<()> {
        let trace = &self.analysis.trace;
        let definitions = &self.analysis.trace.definitions;
        let names = ["send", "receive"].into_iter().chain(definitions.regions.iter().map(|region| &*region.name));
        let names = (SEND..).zip(names).map(|(id, text)| Name { id, text: text.into() }).collect();
        self.packet(Packet {
            interned: Some(Interned { names, ..stacks::interned(trace) }),
            flags: STATE_CLEARED,
            ..Packet::default()
        })?;
        let (mut tasks, mut tracks) = (self.tasks(), vec![]);
        for (pid, process) in (1..).zip(&definitions.processes) {
            let parent =
                self.track(Track { process: Some(Process { pid, name: process.name.clone() }), ..Track::default() })?;
            for location in process.locations.clone() {
                // Perfetto treats the thread whose tid equals the pid as the main thread.
                let tid = if location == process.locations.start {
                    pid
                } else {
                    definitions.processes.len() as u32 + 1 + location
                };
                let name = &definitions.locations[location as usize].name;
                let timeline = &trace.timelines[location as usize];
                tracks.push(
                    self.track(Track { thread: Some(Thread { pid, tid, name: name.clone() }), ..Track::default() })?,
                );
                self.slices(self.last_track, location, &mut tasks)?;
                self.counters(parent, Some(name).filter(|_| tid != pid), timeline)?;
                self.samples(pid, tid, timeline)?;
            }
        }
        self.messages(&tracks)
    }

    /// For each task, the flows and annotations to add to the event that begins its slice.
    fn tasks(&mut self) -> BTreeMap<Visit, Event> {
        let tasks = &self.analysis.tasks.0;
        let mut events = BTreeMap::<_, Event>::new();
        for task in tasks {
            let flows: Vec<_> = (self.last_flow + 1..).take(task.predecessors.len()).collect();
            self.last_flow += flows.len() as u64;
            task.predecessors
                .iter()
                .zip(&flows)
                .for_each(|(&other, &flow)| events.entry(tasks[other].visit).or_default().flows.push(flow));
            events.insert(
                task.visit,
                Event { ended_flows: flows, annotations: vec![number("task", task.id)], ..Event::default() },
            );
        }
        events
    }

    fn slices(&mut self, track: u64, location: u32, tasks: &mut BTreeMap<Visit, Event>) -> io::Result<()> {
        let (trace, mut open) = (&self.analysis.trace, NONE);
        let states = &trace.timelines[location as usize].states;
        for (nth, state) in (0..).zip(states.iter().map(Some).chain([None])) {
            while open != state.map_or(NONE, |state| state.parent) {
                self.event(states[open as usize].end, Event { kind: END, track, ..Event::default() })?;
                open = states[open as usize].parent;
            }
            let Some(state) = state else { break };
            let name = FIRST_REGION + u64::from(trace.paths.get(state.path).region);
            let task = tasks.remove(&Visit { location, state: nth });
            self.event(state.start, Event { kind: BEGIN, track, name, ..task.unwrap_or_default() })?;
            open = nth;
        }
        Ok(())
    }

    fn counters(&mut self, parent: u64, thread: Option<&String>, timeline: &Timeline) -> io::Result<()> {
        for (&counter, series) in &timeline.counters {
            let counter = &self.analysis.trace.definitions.counters[counter as usize];
            let name = thread.map_or(counter.name.clone(), |thread| format!("{}, {thread}", counter.name));
            let track = self.track(Track {
                name,
                parent,
                counter: Some(Counter { unit: counter.unit.clone() }),
                ..Track::default()
            })?;
            series.samples.iter().try_for_each(|&(time, value)| {
                self.event(time, Event { kind: COUNTER, track, value: Some(value), ..Event::default() })
            })?;
        }
        Ok(())
    }

    fn samples(&mut self, pid: u32, tid: u32, timeline: &Timeline) -> io::Result<()> {
        timeline.samples.iter().try_for_each(|sample| {
            let timestamp = Some((sample.time - self.analysis.trace.start).cast_unsigned());
            let sample = Some(Sample { cpu: 0, pid, tid, stack: u64::from(sample.context) + 1 });
            self.packet(Packet { timestamp, sample, flags: NEEDS_STATE, ..Packet::default() })
        })
    }

    /// A receiving call may begin before the send, and a flow cannot go back in time. So a flow joins two instant
    /// events, one inside each call.
    fn messages(&mut self, tracks: &[u64]) -> io::Result<()> {
        let trace = &self.analysis.trace;
        for (location, receives) in (0..).zip(self.analysis.receives()) {
            for (end_ref, receive) in (0..)
                .map(|nth| EndRef { location, nth })
                .zip(receives)
                .filter(|&(send, _)| trace.send(send).peer != NONE)
            {
                let send = trace.send(end_ref);
                let kind = trace.message_kind(end_ref).map(|(kind, _)| Annotation {
                    name: "kind".into(),
                    text: Some(kind.into()),
                    number: None,
                });
                let annotations =
                    [number("to", send.peer.into()), number("tag", send.tag.into()), number("bytes", send.bytes)];
                self.last_flow += 1;
                let (flows, annotations): (Vec<_>, _) = (
                    receive.map(|_| self.last_flow).into_iter().collect(),
                    annotations.into_iter().chain(kind).collect(),
                );
                let instant = |name, end_ref: EndRef| Event {
                    kind: INSTANT,
                    name,
                    track: tracks[end_ref.location as usize],
                    ..Event::default()
                };
                self.event(send.time, Event { annotations, flows: flows.clone(), ..instant(SEND, end_ref) })?;
                if let Some(receive) = receive {
                    self.event(trace.receive(receive).time, Event { ended_flows: flows, ..instant(RECEIVE, receive) })?;
                }
            }
        }
        Ok(())
    }
}
