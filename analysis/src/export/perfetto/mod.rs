//! Writes a Perfetto trace. Regions become slices. Messages, task dependencies and launches on GPUs become flows. Samples
//! become Perfetto's own call-stack samples.

mod schema;
mod stacks;

use super::scan::{Group, Item, in_groups};
use crate::{survey::Survey, tasks::Tasks, trace, waits};
use anyhow::Result;
use parking_lot::Mutex;
use prost::Message;
use rustc_hash::FxHashMap;
use schema::*;
use std::{fs::File, io::Write, path::Path};

/// The ids of interned event names. Region `n` has the id `FIRST_REGION + n`.
const SEND: u64 = 1;
const RECEIVE: u64 = 2;
const FILE: u64 = 3;
const LAUNCH: u64 = 4;
const START: u64 = 5;
const FIRST_REGION: u64 = 6;
const BUFFER_BYTES: usize = 1 << 20;

/// Each thread has one. Packets may come in any order, once the tracks are defined.
struct Writer<'a> {
    trace: &'a trace::Trace,
    file: &'a Mutex<File>,
    buffer: Vec<u8>,
}

/// By location and counter.
type CounterTracks = FxHashMap<(u32, u32), u64>;
/// By location and the task's number there: the flows and annotations of the event that begins its slice.
type TaskEvents = FxHashMap<(u32, u64), Event>;

pub fn write(survey: &Survey<'_>, path: &Path) -> Result<Vec<String>> {
    let (trace, file) = (&survey.trace, &Mutex::new(File::create(path)?));
    let writer = || Writer { trace, file, buffer: vec![] };
    let (counters, (tasks, last_flow)) = (writer().definitions()?, task_events(&Tasks::of(trace)));
    in_groups(survey, 2 * survey.options.limits.part_rows, |group| writer().events(group, &counters, &tasks))?;
    let mut writer = writer();
    let mut flows = last_flow + 1..;
    let warnings = survey.for_each_match(|messages, gpu_work| {
        messages.iter().zip(&mut flows).try_for_each(|(message, flow)| writer.message(message, flow))?;
        gpu_work.iter().zip(&mut flows).try_for_each(|(work, flow)| writer.launch(work, flow))
    })?;
    writer.flush().map(|()| warnings)
}

fn number(name: &str, number: u64) -> Annotation {
    Annotation { name: name.into(), number: Some(number), text: None }
}

/// Also returns the last flow id.
fn task_events(Tasks(tasks): &Tasks) -> (TaskEvents, u64) {
    let (mut events, mut last_flow) = (TaskEvents::default(), 0);
    for task in tasks {
        let flows: Vec<_> = (last_flow + 1..).take(task.predecessors.len()).collect();
        last_flow += flows.len() as u64;
        for (&other, &flow) in task.predecessors.iter().zip(&flows) {
            events.entry((tasks[other].location, tasks[other].nth)).or_default().flows.push(flow);
        }
        let event = Event { ended_flows: flows, annotations: vec![number("task", task.id)], ..Event::default() };
        events.insert((task.location, task.nth), event);
    }
    (events, last_flow)
}

impl Writer<'_> {
    fn packet(&mut self, packet: Packet) -> Result<()> {
        Trace { packet: Some(Packet { sequence: 1, ..packet }) }.encode(&mut self.buffer)?;
        if self.buffer.len() < BUFFER_BYTES { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> Result<()> {
        Ok(self.file.lock().write_all(self.buffer.drain(..).as_slice())?)
    }

    fn timed(&mut self, time: i64, packet: Packet) -> Result<()> {
        self.packet(Packet {
            timestamp: Some((time - self.trace.origin).cast_unsigned()),
            flags: NEEDS_STATE,
            ..packet
        })
    }

    fn event(&mut self, time: i64, event: Event) -> Result<()> {
        self.timed(time, Packet { event: Some(event), ..Packet::default() })
    }

    fn track(&mut self, id: u64, track: Track) -> Result<()> {
        self.packet(Packet { track: Some(Track { id, ..track }), ..Packet::default() })
    }

    /// The tracks of processes have their pids as ids. Those of threads follow, and then those of counters.
    fn thread_track(&self, location: u32) -> u64 {
        self.trace.definitions.processes.len() as u64 + 1 + u64::from(location)
    }

    /// Perfetto treats the thread whose tid equals the pid as the main thread.
    fn pid_and_tid(&self, location: u32) -> (u32, u32) {
        let pid = self.trace.process(location) + 1;
        (pid, if self.trace.thread(location) == 0 { pid } else { self.thread_track(location) as u32 })
    }

    fn definitions(mut self) -> Result<CounterTracks> {
        let (trace, definitions, mut counters) = (self.trace, &self.trace.definitions, CounterTracks::default());
        let names = ["send", "receive", "file", "launch", "start"]
            .into_iter()
            .chain(definitions.regions.iter().map(|region| &*region.name));
        let names = (SEND..).zip(names).map(|(id, text)| Name { id, text: text.into() }).collect();
        let interned = Some(Interned { names, ..stacks::interned(trace) });
        self.packet(Packet { interned, flags: STATE_CLEARED, ..Packet::default() })?;
        for (pid, process) in (1..).zip(&definitions.processes).filter(|(pid, _)| trace.filter.has_process(pid - 1)) {
            let process = Some(Process { pid, name: process.name.clone() });
            self.track(pid.into(), Track { process, ..Track::default() })?;
        }
        for (location, summary) in trace.selected() {
            let (name, (pid, tid)) = (&definitions.locations[location as usize].name, self.pid_and_tid(location));
            let thread = Some(Thread { pid, tid, name: name.clone() });
            self.track(self.thread_track(location), Track { thread, ..Track::default() })?;
            for &number in summary.counters.keys() {
                let (counter, id) = (
                    &definitions.counters[number as usize],
                    self.thread_track(trace.summaries.len() as u32) + counters.len() as u64,
                );
                let name = if tid == pid { counter.name.clone() } else { format!("{}, {name}", counter.name) };
                let counter = Some(Counter { unit: counter.unit.clone() });
                self.track(id, Track { name, parent: pid.into(), counter, ..Track::default() })?;
                counters.insert((location, number), id);
            }
        }
        self.flush().map(|()| counters)
    }

    fn events(mut self, group: &Group<'_>, counters: &CounterTracks, tasks: &TaskEvents) -> Result<()> {
        group.for_each(|location, item| match (item, self.thread_track(location)) {
            (Item::Enter(time, path, task), track) => {
                let name = FIRST_REGION + u64::from(self.trace.paths.get(path).region);
                let task = task.and_then(|nth| tasks.get(&(location, nth))).cloned();
                self.event(time, Event { kind: BEGIN, track, name, ..task.unwrap_or_default() })
            }
            (Item::Leave(visit), track) => self.event(visit.end, Event { kind: END, track, ..Event::default() }),
            (Item::File(trace::FileCall { visit, file, bytes, .. }), track) => {
                let name = Annotation {
                    name: "name".into(),
                    text: self.trace.definitions.strings.get(&file.name).cloned(),
                    number: None,
                };
                let annotations = vec![name, number("bytes", bytes)];
                self.event(visit.end, Event { kind: INSTANT, name: FILE, track, annotations, ..Event::default() })
            }
            (Item::Sample(sample), _) => {
                let ((pid, tid), stack) = (self.pid_and_tid(location), u64::from(sample.context) + 1);
                self.timed(
                    sample.time,
                    Packet { sample: Some(Sample { cpu: 0, pid, tid, stack }), ..Packet::default() },
                )
            }
            (Item::Value(value), _) => counters.get(&(location, value.counter)).map_or(Ok(()), |&track| {
                self.event(value.time, Event { kind: COUNTER, track, value: Some(value.value), ..Event::default() })
            }),
        })?;
        self.flush()
    }

    fn launch(
        &mut self,
        &waits::Executed { location, visit, bytes, launch }: &waits::Executed,
        flow: u64,
    ) -> Result<()> {
        let instant =
            |name, location| Event { kind: INSTANT, name, track: self.thread_track(location), ..Event::default() };
        let launched = launch.map(|(host, time)| (time, Event { flows: vec![flow], ..instant(LAUNCH, host) }));
        let annotations = bytes.map(|bytes| number("bytes", bytes)).into_iter().collect();
        let started =
            Event { ended_flows: launch.map(|_| flow).into_iter().collect(), annotations, ..instant(START, location) };
        launched.into_iter().chain([(visit.start, started)]).try_for_each(|(time, event)| self.event(time, event))
    }

    /// A receiving call may begin before the send, and a flow cannot go back in time. So a flow joins two instant
    /// events, one inside each call.
    fn message(&mut self, &waits::Message { send, receive, envelope, .. }: &waits::Message, flow: u64) -> Result<()> {
        let [send, receive] = [send, receive].map(|end| end.filter(|end| self.trace.is_selected(end.location)));
        let flows: Vec<_> = send.and(receive).map(|_| flow).into_iter().collect();
        if let Some(send) = send {
            let kind = self.trace.definitions.strings.get(&envelope.kind);
            let kind = kind.map(|kind| Annotation { name: "kind".into(), text: Some(kind.clone()), number: None });
            let numbers = [("to", envelope.peer.into()), ("tag", envelope.tag.into()), ("bytes", envelope.bytes)];
            let annotations = numbers.map(|(name, value)| number(name, value)).into_iter().chain(kind).collect();
            let (track, flows) = (self.thread_track(send.location), flows.clone());
            self.event(send.time, Event { kind: INSTANT, name: SEND, track, annotations, flows, ..Event::default() })?;
        }
        receive.map_or(Ok(()), |receive| {
            let track = self.thread_track(receive.location);
            self.event(
                receive.time,
                Event { kind: INSTANT, name: RECEIVE, track, ended_flows: flows, ..Event::default() },
            )
        })
    }
}
