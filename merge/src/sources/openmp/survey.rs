//! The first pass finds the members of each team, since a team's first record already names its communicator.

use crate::{output::Table, source::SurveyContext};
use rtrace_probes::layout::{Frame, OpenmpCall, Step};
use rtrace_spool::Role;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

/// The team of each of a thread's visits to something, by the visits' numbers. Equal neighbours are stored once.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Runs(BTreeMap<u64, (u64, u32)>);

impl Runs {
    fn insert(&mut self, number: u64, team: u32) {
        match self.0.range_mut(..number).next_back() {
            Some((_, (end, known))) if (*end, *known) == (number, team) => *end += 1,
            _ => _ = self.0.insert(number, (number + 1, team)),
        }
    }

    pub fn team(&self, number: u64) -> Option<u32> {
        self.0.range(..=number).next_back().filter(|(_, (end, _))| number < *end).map(|(_, &(_, team))| team)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Thread {
    pub forks: Runs,
    pub regions: Runs,
    fork_count: u64,
    region_count: u64,
}

struct Fork {
    master: usize,
    number: u64,
    place: u64,
    /// The outlined function, once the master has entered it.
    work: Option<u32>,
    /// Each thread, with the number of its visit to a parallel region.
    members: Vec<(usize, u64)>,
}

/// Threads are indices into `Process::threads`.
#[derive(Default, Serialize, Deserialize)]
pub struct Survey {
    /// The ids of OpenMP's functions that the process has entered.
    pub called: BTreeSet<u32>,
    pub has_loops: bool,
    /// The members of each team, the master first.
    pub teams: Table<Vec<usize>>,
    pub threads: FxHashMap<usize, Thread>,
    #[serde(skip)]
    open: Vec<Fork>,
    /// The latest function that is not OpenMP's, which saves most lookups.
    #[serde(skip)]
    other: u32,
}

impl Survey {
    #[inline]
    pub fn step(&mut self, context: &SurveyContext<'_>, step: Step::Type, frame: &Frame) {
        if !self.open.is_empty() && matches!(step, Step::ENTERED | Step::RETURNED | Step::CONTINUED | Step::UNWOUND) {
            // The last two name a frame that goes on, as a fork's does after its outlined function.
            let ends_own_frame = matches!(step, Step::ENTERED | Step::RETURNED);
            let has_ended = |place: u64| place < frame.place || place == frame.place && ends_own_frame;
            self.close(|fork| fork.master == context.thread && has_ended(fork.place));
        }
        if step == Step::ENTERED && frame.function() != self.other {
            self.enter(context, frame);
        }
    }

    pub fn record(&mut self, call: OpenmpCall::Type) {
        self.has_loops |= call == OpenmpCall::LOOP_BEGIN;
    }

    fn enter(&mut self, context: &SurveyContext<'_>, frame: &Frame) {
        let (id, thread) = (frame.function(), context.thread);
        let role = context.host.functions.get(id).role;
        if matches!(role, Role::Function | Role::Probe) {
            return self.other = id;
        }
        self.called.insert(id);
        let own = self.threads.entry(thread).or_default();
        let next = |count: &mut u64| std::mem::replace(count, *count + 1);
        if role.is_fork() {
            self.has_loops |= role == Role::LoopFork;
            self.open.push(Fork {
                master: thread,
                number: next(&mut own.fork_count),
                place: frame.place,
                work: None,
                members: vec![],
            });
        } else if role == Role::Parallel {
            // Its own new team, or else one of its creator's, or else the smallest.
            let creator = context.process.threads[thread].creator;
            let is_open = |fork: &&mut Fork| {
                fork.work.is_none_or(|work| work == id) && fork.members.iter().all(|it| it.0 != thread)
            };
            let rank = |fork: &&mut Fork| {
                (fork.master == thread, Some(fork.master) == creator, fork.work.is_some(), Reverse(fork.members.len()))
            };
            let number = next(&mut own.region_count);
            if let Some(fork) = self.open.iter_mut().filter(is_open).max_by_key(rank) {
                fork.work = fork.work.or((fork.master == thread).then_some(id));
                fork.members.push((thread, number));
            }
        }
    }

    fn close(&mut self, has_ended: impl Fn(&Fork) -> bool) {
        for Fork { master, number, work, mut members, .. } in self.open.extract_if(.., |fork| has_ended(fork)) {
            if work.is_some() {
                members.sort_unstable_by_key(|&(thread, _)| (thread != master, thread));
                let team = self.teams.insert_full(members.iter().map(|&(thread, _)| thread).collect()).0 as u32;
                self.threads.entry(master).or_default().forks.insert(number, team);
                members
                    .into_iter()
                    .for_each(|(thread, number)| self.threads.entry(thread).or_default().regions.insert(number, team));
            }
        }
    }

    pub fn end(&mut self) {
        self.close(|_| true);
    }
}
