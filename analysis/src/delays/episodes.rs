//! The waits of a location that are kept, and the times at which it has met other locations.

use super::costs::Delay;
use crate::{
    cursors::Cursors,
    trace::{NONE, Span, Trace},
    waits::{Kind, Released},
};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// How many of a location's last group synchronisations are searched for one that included the other location, and how
/// many are kept for the other's search.
const MAX_GROUPS: usize = 16;
const KEPT_GROUPS: usize = 128;
/// For how many of the locations that it has waited for the last times are kept, and how many of those.
const KEPT_CAUSES: usize = 256;
const KEPT_ARRIVALS: usize = 4;

/// A location's consecutive waits for one late call. There are several only if the thread polled.
pub struct Episode {
    pub start: i64,
    /// When the late call was entered. It never decreases along a location, even if the clocks disagree.
    pub arrival: i64,
    pub length: i64,
    /// As in `Wait`.
    pub cost: i64,
    /// The lengths of this episode and of all earlier ones that are kept.
    waited: i64,
    pub late: u32,
    pub late_call: u32,
    waiting_in: u32,
    kind: Kind,
}

impl Episode {
    pub fn delay(&self, activity: u32) -> Delay {
        Delay { location: self.late, activity, late_call: self.late_call, waiting_in: self.waiting_in, kind: self.kind }
    }
}

#[derive(Default)]
pub struct Episodes {
    pub all: Vec<Episode>,
    /// For each of the location's causes, the sorted times at which that arrived.
    arrivals: FxHashMap<u32, Vec<i64>>,
    synchronised: Vec<i64>,
    /// The number of synchronisations that were added last.
    new_groups: usize,
}

impl Episodes {
    pub fn add(&mut self, trace: &Trace, Released { waits, synchronised, .. }: &Released) {
        self.synchronised.drain(..self.synchronised.len().saturating_sub(KEPT_GROUPS + self.new_groups));
        self.synchronised.extend(synchronised);
        self.synchronised.sort();
        self.new_groups = synchronised.len();
        self.all.reserve(waits.len());
        let first_new = self.all.len();
        for group in waits.chunk_by(|one, next| one.cause == next.cause) {
            let (first, last) = (&group[0], &group[group.len() - 1]);
            let (arrival, waited) =
                self.all.last().map_or((i64::MIN, 0), |previous| (previous.arrival, previous.waited));
            let length = group.iter().fold(0, |sum: i64, wait| sum.saturating_add(wait.length()));
            let arrival = arrival.max(last.cause.arrival);
            self.all.push(Episode {
                start: first.start,
                arrival,
                length,
                cost: group.iter().fold(0, |sum: i64, wait| sum.saturating_add(wait.cost())),
                waited: waited.wrapping_add(length),
                late: last.cause.location,
                late_call: last.cause.path,
                waiting_in: if last.path == NONE { NONE } else { trace.paths.get(last.path).region },
                kind: last.kind,
            });
        }
        for run in self.all[first_new..].chunk_by(|one, next| one.late == next.late) {
            self.arrivals.entry(run[0].late).or_default().extend(run.iter().map(|episode| episode.arrival));
        }
    }

    /// Chooses about `count` episodes to keep. A later wait can owe much to one only if that is long for its age. Returns
    /// how many of the first `n` are chosen.
    pub fn choose(&self, count: usize) -> Vec<u32> {
        let now = self.all.last().map_or(0, |last| last.arrival);
        let weights: Vec<_> = self.all.iter().map(|it| it.length as f32 / (now - it.arrival) as f32).collect();
        let surplus = weights.len().saturating_sub(count).checked_sub(1);
        let least = surplus.map_or(-1.0, |nth| *weights.clone().select_nth_unstable_by(nth, f32::total_cmp).1);
        let counts = weights.iter().scan(0, |kept, &weight| {
            *kept += u32::from(weight > least || weight == f32::INFINITY);
            Some(*kept)
        });
        [0].into_iter().chain(counts).collect()
    }

    pub fn retain(&mut self, is_kept: impl Fn(usize) -> bool) {
        let (mut numbers, mut waited) = (0.., 0i64);
        self.all.retain(|_| numbers.next().is_some_and(&is_kept));
        for episode in &mut self.all {
            waited = waited.wrapping_add(episode.length);
            episode.waited = waited;
        }
    }

    pub fn forget_meetings(&mut self) {
        if self.arrivals.len() > 2 * KEPT_CAUSES {
            let mut latest: Vec<_> = self.arrivals.values().map(|times| times.last().copied()).collect();
            let oldest_kept = *latest.select_nth_unstable(self.arrivals.len() - KEPT_CAUSES).1;
            self.arrivals.retain(|_, times| times.last().copied() >= oldest_kept);
        }
        self.arrivals.values_mut().for_each(|times| _ = times.drain(..times.len().saturating_sub(KEPT_ARRIVALS)));
    }

    #[inline(always)]
    fn last_arrival(&self, cursors: &Cursors, cause: u32, time: i64) -> Option<i64> {
        let times = self.arrivals.get(&cause)?;
        times[..cursors.partition_point(times, |&at| at <= time)].last().copied()
    }

    /// The total length of a range of the episodes.
    #[inline]
    pub fn length(&self, range: Range<usize>) -> i64 {
        let own = &self.all[range];
        own.first()
            .zip(own.last())
            .map_or(0, |(first, last)| last.waited.wrapping_sub(first.waited).wrapping_add(first.length))
    }

    /// The episodes whose causes arrived after `start` and before `end`.
    #[inline]
    pub fn between(&self, cursors: &Cursors, (start, end): Span) -> Range<usize> {
        let first = cursors.partition_point(&self.all, |episode| episode.arrival <= start);
        first..cursors.partition_point(&self.all, |episode| episode.arrival < end).max(first)
    }

    /// The part of a range of the episodes whose midpoints come after `time`.
    pub fn mostly_after(&self, range: Range<usize>, time: i64) -> Range<usize> {
        let own = &self.all[range.clone()];
        range.start + own.partition_point(|episode| episode.start.midpoint(episode.arrival) <= time)..range.end
    }

    /// The episode in which half of the length of a range has passed. The range must not be empty.
    pub fn middle(&self, range: Range<usize>) -> usize {
        let (half, own) = (self.length(range.clone()) / 2, &self.all[range.start..range.end - 1]);
        range.start + own.partition_point(|episode| self.all[range.end - 1].waited.wrapping_sub(episode.waited) > half)
    }
}

/// The last time up to `time` at which one of two locations waited for the other, or both for a group.
#[inline]
pub fn last_synchronisation(all: &[Episodes], cursors: &Cursors, [one, other]: [u32; 2], time: i64) -> Option<i64> {
    let until = |times: &'_ [i64]| cursors.partition_point(times, |&at| at <= time);
    let direct =
        all[one as usize].last_arrival(cursors, other, time).max(all[other as usize].last_arrival(cursors, one, time));
    let [own, others] = [one, other].map(|location| &all[location as usize].synchronised);
    if own.last().min(others.last()).copied() <= direct {
        return direct;
    }
    let mut later = own[..until(own)].iter().rev().take(MAX_GROUPS).take_while(|&&time| Some(time) > direct);
    later.find(|&time| others.get(cursors.partition_point(others, |at| at < time)) == Some(time)).copied().or(direct)
}
