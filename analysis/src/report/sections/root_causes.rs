//! The code whose extra time makes other ranks and threads wait, and what balancing it would gain.

use crate::{
    analysis::Analysis,
    delays::{self, Activities, Cost, Delay, UNTRACED},
    trace::{NONE, RegionKind, Role, Trace},
    units::{longest_first, ratio, seconds},
    waits::Kind,
};
use indexmap::IndexMap;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::Serialize;

/// Code that causes less waiting than this share of all threads' time, over all ranks together, is within the noise of
/// a balanced run.
const MIN_SHARE: f64 = 0.02;

/// One piece of code on one thread.
#[derive(Serialize)]
pub struct RootCause {
    pub rank: u32,
    /// The index of the thread in its process.
    pub thread: u32,
    /// `None` for code outside all regions, which is known only by the call that follows it.
    pub function: Option<String>,
    pub call_path: Vec<String>,
    /// Where `function` is defined, as `FILE:LINE`.
    pub source: Option<String>,
    /// The waiting that it causes, summed over ranks and threads.
    pub seconds: f64,
    /// The part of `seconds` in which others waited for this thread itself, and not for a thread that it had delayed.
    pub direct_seconds: f64,
    /// The call to which the thread came late most, with its enclosing regions, and its call site.
    pub late_call_path: Vec<String>,
    pub late_call_site: Option<String>,
    /// The calls in which the others waited directly, the costliest first.
    pub waiting_in: Vec<String>,
    /// How much longer the code takes on this thread than on the others on average.
    pub extra_seconds: f64,
    /// How much shorter the run would be at best if all shared this code evenly. It is the same for all its threads.
    pub gain_seconds: f64,
    /// Most of the waiting is that of OpenMP threads that are idle while the code runs.
    pub is_serial: bool,
    /// The code is an MPI call, whose time other threads could not share.
    #[serde(skip)]
    pub is_mpi: bool,
    /// The same for all root causes with the same code.
    #[serde(skip)]
    pub code: Code,
    /// Such as "rank 3, thread 1".
    #[serde(skip)]
    pub location: String,
}

/// An activity. Code outside all regions is told apart by the call path that it leads to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Code {
    activity: u32,
    next_call: u32,
}

type Costs = Vec<(Delay, Cost)>;

fn total<'a>(costs: impl IntoIterator<Item = &'a (Delay, Cost)>) -> f64 {
    costs.into_iter().fold(0.0, |sum, (_, cost)| sum + cost.total / 1e9)
}

pub fn compute(analysis: &Analysis) -> Vec<RootCause> {
    let Analysis { trace, waits, workers, .. } = analysis;
    let threads: usize = workers.iter().map(|worker| worker.width).sum();
    let min_seconds = MIN_SHARE * seconds(trace.end - trace.start) * threads as f64;
    if waits.all.iter().flatten().map(|wait| seconds(wait.length)).sum::<f64>() <= min_seconds {
        return vec![];
    }
    let activities = Activities::new(trace, &waits.all);
    let mut by_code = IndexMap::<Code, Costs>::new();
    for (delay, cost) in delays::costs(trace, waits, &activities) {
        let next_call = if delay.activity == UNTRACED { delay.late_call } else { NONE };
        by_code.entry(Code { activity: delay.activity, next_call }).or_default().push((delay, cost));
    }
    let untraced = total(by_code.iter().filter(|(code, _)| code.activity == UNTRACED).flat_map(|(_, costs)| costs));
    by_code.retain(|_, costs| total(&*costs) >= min_seconds);
    let work = Work::measure(analysis, &activities, by_code.keys().map(|code| code.activity).collect());
    let mut all = vec![];
    for (&code, costs) in &by_code {
        let is_serial = 2.0 * total(costs.iter().filter(|(delay, _)| delay.kind == Kind::IdleThread)) > total(costs);
        // The time outside all regions is known only as a whole, so it is divided as its costs are.
        let part = if code.activity == UNTRACED { ratio(total(costs), untraced) } else { 1.0 };
        let sum: f64 = work.by_location.iter().filter_map(|own| own.get(&code.activity)).sum();
        // Threads that the program starts itself share a function too, but nearly every thread has untraced time.
        let has_time = |own: &&FxHashMap<u32, f64>| code.activity != UNTRACED && own.get(&code.activity) > Some(&0.0);
        let users = work.by_location.iter().filter(has_time).count();
        for own in costs.chunk_by(|one, other| one.0.location == other.0.location) {
            let location = own[0].0.location;
            let path = path_of(trace, &activities, location, code.activity);
            let is_in_team = trace.paths.outwards(path).any(|outer| trace.region(outer).role == Role::Parallel);
            let described = describe(trace, code, path, own);
            let sharers =
                if is_serial && !described.is_mpi || is_in_team { threads } else { workers.len().max(users) } as f64;
            let time = work.by_location[location as usize].get(&code.activity).copied().unwrap_or(0.0);
            all.push(RootCause {
                extra_seconds: part * (time - ratio(sum - time, sharers - 1.0)).max(0.0),
                gain_seconds: part * (work.on_critical_path[&code.activity] - ratio(sum, sharers)).max(0.0),
                is_serial,
                ..described
            });
        }
    }
    all.retain(|cause| cause.seconds > 0.0);
    longest_first(&mut all, |cause| cause.seconds);
    all
}

/// The seconds in some activities, without waits.
struct Work {
    /// Empty for a thread that takes no part in the job's work.
    by_location: Vec<FxHashMap<u32, f64>>,
    on_critical_path: FxHashMap<u32, f64>,
}

impl Work {
    fn measure(analysis: &Analysis, activities: &Activities<'_>, wanted: Vec<u32>) -> Self {
        let Analysis { trace, waits, workers, critical_path, .. } = analysis;
        let mut takes_part: Vec<_> = waits.all.iter().map(|own| !own.is_empty()).collect();
        let threads = workers.iter().flat_map(|worker| worker.team_threads.iter().chain([&worker.first_thread]));
        threads.for_each(|&location| takes_part[location as usize] = true);
        waits.all.iter().flatten().for_each(|wait| takes_part[wait.cause.location as usize] = true);
        let mut segments = vec![vec![]; trace.timelines.len()];
        critical_path.iter().for_each(|segment| segments[segment.location as usize].push((segment.start, segment.end)));
        let measure = |location: usize, spans: &[(i64, i64)]| -> FxHashMap<u32, f64> {
            if spans.is_empty() {
                return FxHashMap::default();
            }
            let mut times = activities.times();
            spans.iter().for_each(|&span| activities.add(&mut times, location as u32, span, 1));
            wanted.iter().map(|&activity| (activity, seconds(times.get(activity)))).collect()
        };
        let of_location = |(location, segments): (usize, &Vec<_>)| {
            let span = trace.timelines[location].span.filter(|_| takes_part[location]);
            (measure(location, span.as_slice()), measure(location, segments))
        };
        let (by_location, on_path): (Vec<_>, Vec<_>) = segments.par_iter().enumerate().map(of_location).unzip();
        let sum = |&activity: &u32| (activity, on_path.iter().filter_map(|own| own.get(&activity)).sum());
        Self { by_location, on_critical_path: wanted.iter().map(sum).collect() }
    }
}

/// The location's call path that has most of an activity, or `NONE` for the time outside all regions.
fn path_of(trace: &Trace, activities: &Activities<'_>, location: u32, activity: u32) -> u32 {
    let totals = trace.timelines[location as usize].totals.iter();
    let own = totals.filter(|total| activity != UNTRACED && activities.of_path(total.path) == activity);
    // Of a call and the regions inside it, the call has the most inclusive time and the lowest number.
    own.max_by_key(|total| (total.inclusive, std::cmp::Reverse(total.path))).map_or(NONE, |total| total.path)
}

/// `costs` are those of one location. The figures that compare it with others are left at zero.
fn describe(trace: &Trace, code: Code, path: u32, costs: &[(Delay, Cost)]) -> RootCause {
    let location = costs[0].0.location;
    let rank = trace.process(location);
    let region = (path != NONE).then(|| trace.region(path));
    let late_call = ranked(costs.iter().map(|(delay, cost)| (delay.late_call, cost.total))).next().unwrap_or(NONE);
    let waiting_in = ranked(costs.iter().map(|(delay, cost)| (delay.waiting_in, cost.direct)));
    RootCause {
        rank,
        thread: location - trace.definitions.processes[rank as usize].locations.start,
        function: region.map(|region| region.name.clone()),
        call_path: trace.names(path),
        source: region.and_then(|region| Some(format!("{}:{}", region.file.as_ref()?, region.line))),
        seconds: total(costs),
        direct_seconds: costs.iter().map(|(_, cost)| cost.direct / 1e9).sum(),
        late_call_path: trace.names(late_call),
        late_call_site: trace.call_site(late_call),
        waiting_in: waiting_in
            .filter_map(|call| Some(trace.definitions.regions.get(call as usize)?.name.clone()))
            .collect(),
        extra_seconds: 0.0,
        gain_seconds: 0.0,
        is_serial: false,
        is_mpi: region.is_some_and(|region| region.kind == RegionKind::Mpi),
        code,
        location: trace.definitions.location_name(location),
    }
}

/// The keys that have a noticeable part of all weights, the heaviest first.
fn ranked(weights: impl Iterator<Item = (u32, f64)>) -> impl Iterator<Item = u32> {
    const MIN_PART: f64 = 0.02;
    let mut sums = IndexMap::<u32, f64>::new();
    weights.for_each(|(key, weight)| *sums.entry(key).or_default() += weight);
    sums.sort_by(|_, one, _, other| other.total_cmp(one));
    let all: f64 = sums.values().sum();
    sums.into_iter()
        .enumerate()
        .filter(move |&(nth, (_, sum))| nth == 0 || sum >= MIN_PART * all)
        .map(|(_, (key, _))| key)
}
