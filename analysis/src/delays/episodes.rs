//! For each wait, the interval in which its cause arose, and the earlier waits that have a share in it.

use crate::{
    cursors::Cursors,
    trace::Trace,
    waits::{Wait, Waits},
};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// How many of a location's last group synchronisations are searched for one that included the other location.
const MAX_GROUPS: usize = 16;

/// A location's consecutive waits for one late call. There are several only if the thread polled.
pub struct Episode {
    /// The index of the last of them in the location's waits.
    pub wait: u32,
    pub start: i64,
    /// When the late call was entered. It never decreases along a location, even if the clocks disagree.
    pub arrival: i64,
    /// The lengths of this episode and of all earlier ones of the location.
    pub waited: i64,
}

pub struct Episodes<'a> {
    trace: &'a Trace,
    waits: &'a Waits,
    /// Indexed by location.
    pub all: Vec<Vec<Episode>>,
    /// For each location and each of its causes, the sorted times at which that cause arrived.
    arrivals: Vec<FxHashMap<u32, Vec<i64>>>,
    /// When each process began its work.
    starts: Vec<i64>,
}

impl<'a> Episodes<'a> {
    pub fn new(trace: &'a Trace, waits: &'a Waits) -> Self {
        let of_location = |own: &Vec<Wait>| {
            let (mut episodes, mut arrivals) = (Vec::<Episode>::new(), FxHashMap::<u32, Vec<i64>>::default());
            let (mut count, mut arrival, mut waited) = (0, i64::MIN, 0i64);
            for group in own.chunk_by(|one, next| one.cause == next.cause) {
                count += group.len() as u32;
                arrival = arrival.max(group[0].arrival(trace));
                waited = group.iter().fold(waited, |sum, wait| sum.saturating_add(wait.length));
                episodes.push(Episode { wait: count - 1, start: group[0].start(), arrival, waited });
                arrivals.entry(group[0].cause.location).or_default().push(arrival);
            }
            (episodes, arrivals)
        };
        let (all, arrivals) = waits.all.par_iter().map(of_location).unzip();
        let starts =
            (0..trace.definitions.processes.len() as u32).map(|process| trace.working_time_of(process).0).collect();
        Self { trace, waits, all, arrivals, starts }
    }

    pub fn wait(&self, location: u32, episode: &Episode) -> &'a Wait {
        &self.waits.all[location as usize][episode.wait as usize]
    }

    /// The total length of a range of a location's episodes.
    pub fn length(&self, location: u32, range: Range<usize>) -> i64 {
        let until = |end: usize| end.checked_sub(1).map_or(0, |last| self.all[location as usize][last].waited);
        until(range.end) - until(range.start)
    }

    /// The episodes of a location whose causes arrived after `start` and before `end`.
    pub fn between(&self, cursors: &Cursors, location: u32, (start, end): (i64, i64)) -> Range<usize> {
        let own = &self.all[location as usize];
        let first = cursors.partition_point(own, |episode| episode.arrival <= start);
        first..cursors.partition_point(own, |episode| episode.arrival < end).max(first)
    }

    /// The part of a range of a location's episodes whose midpoints come after `time`.
    pub fn mostly_after(&self, location: u32, range: Range<usize>, time: i64) -> Range<usize> {
        let own = &self.all[location as usize][range.clone()];
        range.start + own.partition_point(|episode| episode.start.midpoint(episode.arrival) <= time)..range.end
    }

    /// The time that a location waited after `start`, in a range that `between` has returned.
    pub fn waited_since(&self, location: u32, range: Range<usize>, start: i64) -> i64 {
        let first = self.all[location as usize][range.clone()].first();
        let too_early = first
            .map_or(0, |first| (start - first.start).clamp(0, self.length(location, range.start..range.start + 1)));
        self.length(location, range) - too_early
    }

    /// The last time up to `time` at which one of two locations waited for the other, or both for a group.
    pub fn last_synchronisation(&self, cursors: &Cursors, one: u32, other: u32, time: i64) -> i64 {
        let until = |times: &'_ [i64]| cursors.partition_point(times, |&at| at <= time);
        let direct = [(one, other), (other, one)].into_iter().filter_map(|(waiter, cause)| {
            let times = self.arrivals[waiter as usize].get(&cause)?;
            times[..until(times)].last().copied()
        });
        let [own, others] = [one, other].map(|location| &self.waits.synchronised[location as usize]);
        let shared = own[..until(own)]
            .iter()
            .rev()
            .take(MAX_GROUPS)
            .find(|&time| others.get(cursors.partition_point(others, |at| at < time)) == Some(time));
        direct.chain(shared.copied()).max().unwrap_or_else(|| {
            let [own, others] = [one, other].map(|location| self.starts[self.trace.process(location) as usize]);
            Some(own.min(others)).filter(|&start| start <= time).unwrap_or(self.trace.start)
        })
    }
}
