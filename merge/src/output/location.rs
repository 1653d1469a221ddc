//! Writes one location: its begin and end, and the records that go between its thread's events by time.

use super::{attributes::Attribute, context::ProcessContext};
use crate::{
    locations::Group,
    tree::{Process, Switch, Thread},
};
use anyhow::Result;
use rtrace_otf2::{Archive, CommRef, Events, Measurement, RegionRef, UNDEFINED_I64};
use std::{collections::VecDeque, os::unix::process::ExitStatusExt};

/// A series of records that are not among the thread's own events, such as off-CPU intervals or samples. The location
/// writes each one before the first event that is later, and drops those that are not before its end.
pub trait Interleaved {
    /// The time of the next record, on the host's clock.
    fn due(&mut self) -> Result<Option<u64>>;

    /// Writes the next record at `time`. That is its due time, unless the location has already gone beyond it.
    fn write(&mut self, events: &mut Events<'_>, time: u64) -> Result<()>;

    /// Closes any region of the series that is open at `time`, so that another event can be written there. Returns
    /// whether one was open; it is then due again at `time`.
    fn interrupt(&mut self, _events: &mut Events<'_>, _time: u64) -> Result<bool> {
        Ok(false)
    }

    /// The location has ended.
    fn finish(&mut self) {}
}

/// The times at which one location created threads, ascending, each with the new thread's number.
#[derive(Clone, Default)]
pub struct Creations(VecDeque<(u64, u64)>);

impl Creations {
    /// One list for each location. A thread whose creator has no location is attributed to the first thread.
    pub fn of(process: &Process, group: &Group) -> Vec<Self> {
        let mut creations = vec![VecDeque::new(); group.threads.len()];
        for (nth, &place) in group.threads.iter().enumerate().skip(1) {
            let thread = &process.threads[place];
            let creator = thread.creator.and_then(|creator| group.threads.binary_search(&creator).ok()).unwrap_or(0);
            creations[creator].push_back((thread.created, nth as u64));
        }
        creations.iter_mut().for_each(|of_one| of_one.make_contiguous().sort_unstable());
        creations.into_iter().map(Self).collect()
    }
}

/// The creations that are still to be written, and the communicator that their records name.
struct ThreadCreates {
    creations: VecDeque<(u64, u64)>,
    threads: CommRef,
}

impl Interleaved for ThreadCreates {
    fn due(&mut self) -> Result<Option<u64>> {
        Ok(self.creations.front().map(|&(created, _)| created))
    }

    fn write(&mut self, events: &mut Events<'_>, time: u64) -> Result<()> {
        let Self { creations, threads } = self;
        Ok(creations.pop_front().map_or(Ok(()), |(_, nth)| events.thread_create(time, *threads, nth))?)
    }
}

impl Interleaved for &[Switch] {
    fn due(&mut self) -> Result<Option<u64>> {
        Ok(self.first().map(|switch| switch.time))
    }

    fn write(&mut self, events: &mut Events<'_>, time: u64) -> Result<()> {
        let Some(switch) = self.split_off_first() else { return Ok(()) };
        Ok(events.measurement(time, if switch.on { Measurement::ON } else { Measurement::OFF })?)
    }
}

pub struct Location<'a> {
    events: Events<'a>,
    process: &'a Process,
    thread: &'a Thread,
    /// The location's number within its process.
    pub nth: usize,
    /// The communicator of the process's threads.
    pub threads: CommRef,
    /// Of records with equal times, those of an earlier series come first.
    interleaved: Vec<Box<dyn Interleaved + 'a>>,
    /// No interleaved record comes before this time.
    due: u64,
    /// The location must not end before this time, so that it has all its thread creations.
    earliest_end: u64,
    /// The time of the latest event.
    pub latest: u64,
}

impl<'a> Location<'a> {
    pub fn begin(context: ProcessContext<'a>, archive: &'a Archive, nth: usize, creations: Creations) -> Result<Self> {
        let ProcessContext { job, registry, process, group, switches, .. } = context;
        let offsets = job.clocks.of(process.host).map_or(&[][..], |clock| &clock.0);
        let uncertainty = job.clocks.uncertainty.unwrap_or(0) as f64;
        let (mut events, threads) =
            (archive.events(group.location(nth), offsets, uncertainty)?, registry.thread_comm(group.id));
        let thread = context.thread(nth);
        events.earliest = context.host.since();
        if nth == 0 {
            let program = job.input.tree.program(process.index);
            let arguments: Vec<_> =
                program.arguments.iter().skip(1).map(|argument| registry.string(argument)).collect();
            events.attribute(Attribute::ProcessId.into(), process.pid.into())?;
            events.program_begin(thread.created, registry.string(&program.path), &arguments)?;
        } else {
            events.attribute(Attribute::ThreadId.into(), thread.tid.into())?;
            events.thread_begin(thread.created, threads, nth as u64)?;
        }
        let began = thread.created.max(events.earliest);
        let (earlier, switches) = switches.split_at(switches.partition_point(|switch| switch.time <= began));
        if earlier.last().is_some_and(|switch| !switch.on) {
            events.measurement(thread.created, Measurement::OFF)?;
        }
        let earliest_end = creations.0.back().map_or(0, |&(created, _)| created.saturating_add(1));
        let interleaved: Vec<Box<dyn Interleaved>> =
            vec![Box::new(ThreadCreates { creations: creations.0, threads }), Box::new(switches)];
        Ok(Self { events, process, thread, nth, threads, interleaved, due: 0, earliest_end, latest: thread.created })
    }

    /// Adds a series of records. At equal times they come after thread creations, and before pauses and resumptions.
    pub fn interleave(&mut self, series: impl Interleaved + 'a) {
        self.interleaved.insert(self.interleaved.len() - 1, Box::new(series));
        self.due = 0;
    }

    /// Writes the interleaved records before `time`, and returns the writer for events at `time`.
    #[inline]
    pub fn at(&mut self, time: u64) -> Result<&mut Events<'a>> {
        if self.due <= time {
            self.catch_up(time)?;
        }
        self.latest = time;
        Ok(&mut self.events)
    }

    #[cold]
    fn catch_up(&mut self, time: u64) -> Result<()> {
        loop {
            let mut next = (u64::MAX, 0);
            for (at, series) in self.interleaved.iter_mut().enumerate() {
                next = next.min((series.due()?.unwrap_or(u64::MAX), at));
            }
            self.due = next.0;
            if self.due >= time {
                break;
            }
            self.latest = self.latest.max(self.due);
            self.interleaved[next.1].write(&mut self.events, self.latest)?;
        }
        for series in &mut self.interleaved {
            if series.interrupt(&mut self.events, time)? {
                self.due = time;
            }
        }
        Ok(())
    }

    /// Writes an Enter with these attributes, and its Leave.
    pub fn span(&mut self, region: RegionRef, (start, end): (u64, u64), attributes: &[(Attribute, u64)]) -> Result<()> {
        let events = self.at(start)?;
        attributes.iter().try_for_each(|&(attribute, value)| events.attribute(attribute.into(), value))?;
        events.enter(start, region)?;
        Ok(self.at(end)?.leave(end, region)?)
    }

    /// When the thread's open regions end. A thread that is still running ends at `stopped`.
    pub fn thread_end(&self, stopped: u64) -> u64 {
        self.thread.ended.unwrap_or(stopped).max(self.latest)
    }

    /// Writes the last events. Returns the number of all events, and the time of the last.
    pub fn end(mut self, stopped: u64) -> Result<(u64, u64)> {
        let ended = if self.nth == 0 {
            self.process.ended.map(|(time, _)| time).or(self.process.left)
        } else {
            self.thread.ended
        };
        let time = ended.unwrap_or(stopped).max(self.latest).max(self.earliest_end).max(self.events.earliest);
        self.at(time)?;
        match self.process.ended.map(|(_, status)| status) {
            _ if self.nth > 0 => self.events.thread_end(time, self.threads, self.nth as u64)?,
            None => self.events.program_end(time, UNDEFINED_I64)?,
            Some(status) => {
                if let Some(signal) = status.signal() {
                    self.events.attribute(Attribute::Signal.into(), signal.unsigned_abs().into())?;
                }
                let code = status.code().or(status.signal().map(|signal| 128 + signal));
                self.events.program_end(time, code.map_or(UNDEFINED_I64, i64::from))?;
            }
        }
        self.interleaved.iter_mut().for_each(|series| series.finish());
        Ok((self.events.close()?, time))
    }
}
