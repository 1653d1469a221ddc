//! A location's writer, which puts creations, switches of the recording and off-CPU intervals in among the calls.

use super::{
    Job,
    names::Attribute,
    off_cpu::{self, OffCpuIntervals},
    process::Stage,
};
use crate::{
    locations::Group,
    tree::{Process, Switch, Thread},
};
use anyhow::Result;
use rtrace_otf2::{CommRef, Events, Measurement, UNDEFINED_I64};
use std::{collections::VecDeque, os::unix::process::ExitStatusExt};

/// When each thread was created, and its number. A thread whose creator has no location is charged to the first.
pub fn creations(process: &Process, group: &Group) -> Vec<VecDeque<(u64, u64)>> {
    let mut creations = vec![VecDeque::new(); group.threads.len()];
    for (nth, &place) in group.threads.iter().enumerate().skip(1) {
        let thread = &process.threads[place];
        let creator = thread.creator.and_then(|creator| group.threads.binary_search(&creator).ok()).unwrap_or(0);
        creations[creator].push_back((thread.born, nth as u64));
    }
    creations.iter_mut().for_each(|of_one| of_one.make_contiguous().sort_unstable());
    creations
}

/// Those of the job and of the process that change anything, in order. The first may lie before the process's creation.
pub fn switches(job: &Job<'_>, process: &Process) -> Vec<Switch> {
    let own = job.surveys[process.index.0].switches.iter().chain(&process.inherited_switch);
    let mut all: Vec<Switch> = job.source.tree.recording(process).switches.iter().chain(own).copied().collect();
    all.sort_unstable();
    let mut is_on = true;
    all.retain(|switch| std::mem::replace(&mut is_on, switch.on) != switch.on);
    all
}

pub struct Location<'a> {
    events: Events<'a>,
    process: &'a Process,
    thread: &'a Thread,
    pub nth: u64,
    pub threads: CommRef,
    creations: VecDeque<(u64, u64)>,
    switches: &'a [Switch],
    off_cpu_intervals: OffCpuIntervals<'a>,
    /// The time of the next of those three.
    due: u64,
    pub latest: u64,
}

pub struct Ended {
    pub events: u64,
    pub time: u64,
    pub off_cpu_intervals: off_cpu::Totals,
}

impl<'a> Location<'a> {
    pub fn begin(stage: &Stage<'a>, nth: usize, creations: VecDeque<(u64, u64)>) -> Result<Self> {
        let &Stage { job, refs, archive, process, host, group, switches } = stage;
        let offsets = job.clocks.of(process.host).map_or(&[][..], |clock| &clock.0);
        let uncertainty = job.clocks.uncertainty.unwrap_or(0) as f64;
        let (mut events, threads) =
            (archive.events(group.location(nth), offsets, uncertainty)?, refs.thread_comm(group.id));
        let thread = &process.threads[group.threads[nth]];
        if nth == 0 {
            let program = job.source.tree.program(process.index);
            let arguments: Vec<_> = program.arguments.iter().skip(1).map(|argument| refs.string(argument)).collect();
            events.attribute(Attribute::ProcessId.into(), process.pid.into())?;
            events.program_begin(thread.born, refs.string(&program.path), &arguments)?;
        } else {
            events.attribute(Attribute::ThreadId.into(), thread.tid.into())?;
            events.thread_begin(thread.born, threads, nth as u64)?;
        }
        let (earlier, switches) = switches.split_at(switches.partition_point(|switch| switch.time <= thread.born));
        if earlier.last().is_some_and(|switch| !switch.on) {
            events.measurement(thread.born, Measurement::OFF)?;
        }
        let (off_cpu_intervals, nth) = (OffCpuIntervals::new(&host.spool, &refs.code, thread.id), nth as u64);
        Ok(Self {
            events,
            process,
            thread,
            nth,
            threads,
            creations,
            switches,
            off_cpu_intervals,
            due: 0,
            latest: thread.born,
        })
    }

    /// The writer, for events at `time`.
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
            let (creation, switch) = (self.creations.front().map(|&(born, _)| born), self.switches.first());
            let off_cpu_interval = self.off_cpu_intervals.due()?;
            self.due = [creation, switch.map(|switch| switch.time), off_cpu_interval]
                .into_iter()
                .flatten()
                .min()
                .unwrap_or(u64::MAX);
            if self.due >= time {
                self.due = if self.off_cpu_intervals.interrupt(&mut self.events, time)? { time } else { self.due };
                return Ok(());
            }
            self.latest = self.latest.max(self.due);
            if let Some((_, nth)) = self.creations.pop_front_if(|_| creation == Some(self.due)) {
                self.events.thread_create(self.latest, self.threads, nth)?;
            } else if off_cpu_interval == Some(self.due) {
                self.off_cpu_intervals.write(&mut self.events, self.latest)?;
            } else if let Some(switch) = self.switches.split_off_first() {
                self.events.measurement(self.latest, if switch.on { Measurement::ON } else { Measurement::OFF })?;
            }
        }
    }

    /// When the thread's open regions end. What is still running ends at `stopped`.
    pub fn thread_end(&self, stopped: u64) -> u64 {
        self.thread.ended.unwrap_or(stopped).max(self.latest)
    }

    pub fn end(mut self, stopped: u64) -> Result<Ended> {
        let ended = if self.nth == 0 {
            self.process.ended.map(|(time, _)| time).or(self.process.left)
        } else {
            self.thread.ended
        };
        let last_creation = self.creations.back().map_or(0, |&(born, _)| born.saturating_add(1));
        let time = ended.unwrap_or(stopped).max(self.latest).max(last_creation);
        self.at(time)?;
        match self.process.ended.map(|(_, status)| status) {
            _ if self.nth > 0 => self.events.thread_end(time, self.threads, self.nth)?,
            None => self.events.program_end(time, UNDEFINED_I64)?,
            Some(status) => {
                if let Some(signal) = status.signal() {
                    self.events.attribute(Attribute::Signal.into(), signal.unsigned_abs().into())?;
                }
                let code = status.code().or(status.signal().map(|signal| 128 + signal));
                self.events.program_end(time, code.map_or(UNDEFINED_I64, i64::from))?;
            }
        }
        Ok(Ended { events: self.events.close()?, time, off_cpu_intervals: self.off_cpu_intervals.totals })
    }
}
