//! A location's writer, which puts the starts and ends of the program and its threads in among the calls.

use super::{Job, names::Attribute, refs::Refs};
use crate::{
    locations::Group,
    tree::{Process, Thread},
};
use rtrace_otf2::{Archive, CommRef, Events, Result, UNDEFINED_I64};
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

pub struct Location<'a> {
    events: Events<'a>,
    process: &'a Process,
    thread: &'a Thread,
    nth: u64,
    threads: CommRef,
    creations: VecDeque<(u64, u64)>,
    latest: u64,
}

impl<'a> Location<'a> {
    pub fn begin(
        (job, refs, archive): (&'a Job<'a>, &Refs, &'a Archive),
        (process, group): (&'a Process, &Group),
        nth: usize,
        creations: VecDeque<(u64, u64)>,
    ) -> Result<Self> {
        let (mut events, threads) = (archive.events(group.location(nth))?, refs.thread_comm(group.id));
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
        Ok(Self { events, process, thread, nth: nth as u64, threads, creations, latest: thread.born })
    }

    /// The writer, for events at `time`.
    #[inline]
    pub fn at(&mut self, time: u64) -> Result<&mut Events<'a>> {
        while let Some((born, nth)) = self.creations.pop_front_if(|&mut (born, _)| born < time) {
            self.events.thread_create(born, self.threads, nth)?;
        }
        self.latest = time;
        Ok(&mut self.events)
    }

    /// Returns the number of events and the time of the last. What is still running ends at `stopped`.
    pub fn end(mut self, stopped: u64) -> Result<(u64, u64)> {
        let ended = if self.nth == 0 { self.process.ended.map(|(time, _)| time) } else { self.thread.ended };
        let time = ended.unwrap_or(stopped).max(self.latest);
        self.at(time + 1)?;
        match self.process.ended.map(|(_, status)| status) {
            _ if self.nth > 0 => self.events.thread_end(time, self.threads, self.nth)?,
            None => self.events.program_end(time, UNDEFINED_I64)?,
            Some(status) => {
                if let Some(signal) = status.signal() {
                    self.events.attribute(Attribute::Signal.into(), signal.unsigned_abs().into())?;
                }
                self.events.program_end(time, status.code().unwrap_or(128 + status.signal().unwrap_or(0)).into())?;
            }
        }
        Ok((self.events.close()?, time))
    }
}
