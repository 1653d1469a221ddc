//! Charges each wait to the work that caused it, through any chain of waits, as Scalasca's delay costs do.
//!
//! Take the interval since the waiting thread and the late one were last synchronised. The late thread has lost time
//! there in two ways: in activities that took it longer than they took the waiting thread, and in waits of its own. The
//! wait is divided between these in proportion. The share of the late thread's own waits is passed on to their causes
//! in the same way, so the costs add up to the total waiting time.

mod episodes;

use crate::{
    activities::{Activities, Times},
    cursors::Cursors,
    sampled::{Excess, Work},
    trace::{NONE, Trace},
    waits::{Kind, Waits},
};
use episodes::{Episode, Episodes};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::collections::BinaryHeap;

/// An activity that has delayed a location, and the wait that the delay led to first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Delay {
    pub location: u32,
    pub activity: u32,
    /// The call path to which the location came late, or `NONE`.
    pub late_call: u32,
    /// The region of the waiting call, or `NONE` for an idle thread.
    pub waiting_in: u32,
    pub kind: Kind,
}

/// In nanoseconds of waiting.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub total: f64,
    /// The part of `total` in which threads waited for the delayed location itself.
    pub direct: f64,
}

/// What the samples say about the delays that have the same location, activity and late call.
#[derive(Default)]
pub struct Evidence {
    pub excess: Excess,
    /// The sampled nanoseconds of the direct waits, by stack.
    pub waiting: FxHashMap<u32, u64>,
}

#[derive(Default)]
pub struct Costs {
    /// In a fixed order.
    pub delays: Vec<(Delay, Cost)>,
    pub evidence: FxHashMap<(u32, u32, u32), Evidence>,
}

impl Delay {
    pub fn evidence_key(&self) -> (u32, u32, u32) {
        (self.location, self.activity, self.late_call)
    }
}

/// How an episode is divided.
struct Division {
    /// When the two locations were last synchronised.
    since: i64,
    /// The late location's episodes that have a share, and the size of that share.
    earlier: std::ops::Range<u32>,
    passed_share: f64,
    /// What later episodes have passed on to this one.
    received: f64,
}

pub fn costs(trace: &Trace, waits: &Waits, activities: &Activities<'_>, work: &Work) -> Costs {
    let episodes = Episodes::new(trace, waits);
    let search = Search { trace, activities, work, episodes: &episodes };
    let locations = || (0..trace.timelines.len() as u32).into_par_iter();
    let times = || activities.times();
    let mut divisions: Vec<_> = locations().map_init(times, |times, location| search.divide(times, location)).collect();
    search.pass_on(&mut divisions);
    let parts =
        locations().map_init(times, |times, location| search.charge(times, location, &divisions[location as usize]));
    let (mut all, mut evidence) = (FxHashMap::<Delay, Cost>::default(), FxHashMap::<_, Evidence>::default());
    for part in parts.collect::<Vec<_>>() {
        for (delay, cost) in part.delays {
            let sum = all.entry(delay).or_default();
            *sum = Cost { total: sum.total + cost.total, direct: sum.direct + cost.direct };
        }
        for (key, more) in part.evidence {
            let sum = evidence.entry(key).or_default();
            sum.excess.absorb(more.excess);
            more.waiting.into_iter().for_each(|(context, time)| *sum.waiting.entry(context).or_default() += time);
        }
    }
    let mut delays: Vec<_> = all.into_iter().collect();
    delays.sort_unstable_by_key(|&(delay, _)| delay);
    Costs { delays, evidence }
}

struct Search<'a> {
    trace: &'a Trace,
    activities: &'a Activities<'a>,
    work: &'a Work,
    episodes: &'a Episodes<'a>,
}

impl Search<'_> {
    /// Fills `times` with how much longer each activity took the late location. Returns the sum of the positive ones.
    fn compare(&self, times: &mut Times, location: u32, episode: &Episode, since: i64) -> f64 {
        let late = self.episodes.wait(location, episode).cause.location;
        times.clear();
        self.activities.add(times, late, (since, episode.arrival), 1);
        self.activities.add(times, location, (since, episode.arrival), -1);
        times.iter().map(|(_, time)| time.max(0) as f64).sum()
    }

    fn divide(&self, times: &mut Times, location: u32) -> Vec<Division> {
        let (episodes, cursors) = (self.episodes, &Cursors::default());
        let divide = |episode: &Episode| {
            let late = episodes.wait(location, episode).cause.location;
            let since = episodes.last_synchronisation(cursors, location, late, episode.start);
            let mut earlier = episodes.between(cursors, late, (since, episode.arrival));
            let mut passed_share = 0.0;
            if !earlier.is_empty() {
                // If both have waited for a third, only the difference makes one of them late.
                let own = episodes.between(cursors, location, (since, episode.arrival));
                let longer = (episodes.waited_since(late, earlier.clone(), since)
                    - episodes.waited_since(location, own.clone(), since)) as f64;
                // The waits that both have had are not to blame, if later ones explain the difference.
                if let Some(last) = episodes.all[location as usize][own].last() {
                    let later = episodes.mostly_after(late, earlier.clone(), last.arrival);
                    if 2.0 * episodes.length(late, later.clone()) as f64 > longer {
                        earlier = later;
                    }
                }
                if longer > 0.0 {
                    passed_share = longer / (longer + self.compare(times, location, episode, since));
                }
            }
            Division { since, earlier: earlier.start as u32..earlier.end as u32, passed_share, received: 0.0 }
        };
        episodes.all[location as usize].iter().map(divide).collect()
    }

    /// Goes backwards in time, so that an episode has received all its costs before it passes them on.
    fn pass_on(&self, divisions: &mut [Vec<Division>]) {
        let episodes = self.episodes;
        // A range of episodes receives the same cost for each nanosecond of its length. Until an episode is reached,
        // its `received` is the change of that rate from the episode after it.
        let mut rates = vec![0.0; divisions.len()];
        let entry = |location: u32, count: usize| {
            count.checked_sub(1).map(|nth| (episodes.all[location as usize][nth].arrival, location, nth))
        };
        let mut latest: BinaryHeap<_> =
            (0..).zip(&*divisions).filter_map(|(location, own)| entry(location, own.len())).collect();
        while let Some((_, location, nth)) = latest.pop() {
            let (division, rate) = (&mut divisions[location as usize][nth], &mut rates[location as usize]);
            let length = episodes.length(location, nth..nth + 1) as f64;
            *rate += division.received;
            division.received = rate.max(0.0) * length;
            let passed = division.passed_share * (length + division.received);
            if passed > 0.0 {
                let late = episodes.wait(location, &episodes.all[location as usize][nth]).cause.location;
                let (first, end) = (division.earlier.start as usize, division.earlier.end as usize);
                let rate = passed / episodes.length(late, first..end) as f64;
                let earlier = &mut divisions[late as usize];
                earlier[end - 1].received += rate;
                earlier[..first].last_mut().into_iter().for_each(|before| before.received -= rate);
            }
            latest.extend(entry(location, nth));
        }
    }

    fn charge(&self, times: &mut Times, location: u32, divisions: &[Division]) -> Costs {
        let (trace, mut costs) = (self.trace, FxHashMap::<Delay, Cost>::default());
        let (mut evidence, cursors) = (FxHashMap::<_, Evidence>::default(), Cursors::default());
        let path_of = |location: u32, state: u32| {
            trace.timelines[location as usize].states.get(state as usize).map(|state| state.path)
        };
        for (nth, (episode, division)) in self.episodes.all[location as usize].iter().zip(divisions).enumerate() {
            let wait = self.episodes.wait(location, episode);
            let late_call = path_of(wait.cause.location, wait.cause.state);
            let waiting_in = path_of(location, wait.state).map_or(NONE, |path| trace.paths.get(path).region);
            let (length, kept) = (self.episodes.length(location, nth..nth + 1) as f64, 1.0 - division.passed_share);
            let mut add = |activity: u32, share: f64| {
                let late_call = late_call.unwrap_or(NONE);
                let delay = Delay { location: wait.cause.location, activity, late_call, waiting_in, kind: wait.kind };
                let cost = costs.entry(delay).or_default();
                cost.total += kept * share * (length + division.received);
                cost.direct += kept * share * length;
            };
            let longer = self.compare(times, location, episode, division.since);
            if longer > 0.0 {
                times
                    .iter()
                    .filter(|&(_, time)| time > 0)
                    .for_each(|(activity, time)| add(activity, time as f64 / longer));
                // Each nanosecond of excess in this interval has the same cost.
                let (rate, span) = (kept * (length + division.received) / longer, (division.since, episode.arrival));
                let key = |activity| (wait.cause.location, activity, late_call.unwrap_or(NONE));
                for (side, rate) in [(wait.cause.location, rate), (location, -rate)] {
                    for sample in self.work.between(&cursors, side, span).iter().filter(|it| times.get(it.activity) > 0)
                    {
                        evidence
                            .entry(key(sample.activity))
                            .or_default()
                            .excess
                            .add(sample.node, rate * sample.seconds);
                    }
                }
                let samples = &trace.timelines[location as usize].samples;
                let later = &samples[cursors.partition_point(samples, |sample| sample.time < episode.start)..];
                for sample in later.iter().take_while(|sample| sample.time < wait.end) {
                    let (activity, _) = times.iter().max_by_key(|&(_, time)| time).unwrap_or_default();
                    let waiting = &mut evidence.entry(key(activity)).or_default().waiting;
                    *waiting.entry(sample.context).or_default() += u64::from(sample.length);
                }
            } else if kept > 0.0 {
                // Only clocks that disagree can hide the delay. It is charged to the code around the late call.
                add(self.activities.of_path(late_call.map_or(NONE, |call| trace.paths.get(call).parent)), 1.0);
            }
        }
        Costs { delays: costs.into_iter().collect(), evidence }
    }
}
