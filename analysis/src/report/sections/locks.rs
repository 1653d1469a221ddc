//! The locks that threads have waited for: who waited where, and who held them.

use crate::{
    analysis::Analysis,
    report::Place,
    trace::{LockKey, LockSum, NONE, Role, SampleKind, Trace},
    units::{heaviest, longest_first, seconds},
};
use indexmap::IndexMap;
use serde::Serialize;

/// One lock, or the locks of all processes that are awaited at the same place.
#[derive(Serialize)]
pub struct LockFigures {
    /// Such as "a mutex".
    pub kind: &'static str,
    /// The waiting, summed over threads.
    pub seconds: f64,
    /// `None` if `seconds` comes from samples.
    pub waits: Option<u64>,
    /// The user's own frames in which most of the waiting and of the holding is done, as `FUNCTION, FILE:LINE`.
    pub waiting_site: Option<String>,
    pub holding_site: Option<String>,
    pub waiters: Vec<LockUser>,
    /// With the waiting that each has caused.
    pub holders: Vec<LockUser>,
    /// The longest wait.
    pub place: Place,
    /// The number of threads that take part in the job's work, as far as this lock shows.
    #[serde(skip)]
    pub threads: usize,
}

#[derive(Serialize)]
pub struct LockUser {
    pub rank: u32,
    pub thread: u32,
    pub location: String,
    pub seconds: f64,
}

/// A waiting location, and one of its sums.
type Part<'a> = (u32, &'a LockKey, &'a LockSum);

pub fn compute(Analysis { trace, workers, .. }: &Analysis) -> Vec<LockFigures> {
    let mut locks = IndexMap::<_, Vec<Part<'_>>>::new();
    for (location, summary) in trace.selected() {
        for (key, sum) in &summary.lock_waits {
            locks.entry((trace.process(location), key.address)).or_default().push((location, key, sum));
        }
    }
    let mut by_place = IndexMap::<_, Vec<Part<'_>>>::new();
    // What has never had a holder is no mutex. If the waits are exact, a sample that has missed them is not needed.
    for mut parts in locks.into_values().filter(|parts| parts.iter().any(|(_, key, _)| key.holder != NONE)) {
        let is_exact = parts.iter().any(|(_, key, _)| !key.is_sampled);
        parts.retain(|(_, key, _)| key.is_sampled != is_exact);
        let site = heaviest(parts.iter().filter_map(|(_, key, sum)| Some((site(trace, key.context)?, sum.time))));
        let call =
            heaviest(parts.iter().map(|(_, _, sum)| (sum.longest.path, sum.time))).map_or(NONE, |(path, _)| path);
        by_place
            .entry((kind(trace, call), site.map(|(site, _)| site).or_else(|| caller(trace, call))))
            .or_default()
            .extend(parts);
    }
    let team_threads = workers.iter().filter(|it| trace.is_selected(it.first_thread)).map(|it| it.width).sum();
    let mut all: Vec<_> =
        by_place.into_iter().filter_map(|(place, parts)| describe(trace, place, &parts, team_threads)).collect();
    longest_first(&mut all, |lock| lock.seconds);
    all
}

fn site(trace: &Trace, context: u32) -> Option<String> {
    let stacks = &trace.definitions.stacks;
    stacks.own_frame(context).map(|frame| stacks.site(frame))
}

/// The region around a wait, for an archive without samples.
fn caller(trace: &Trace, path: u32) -> Option<String> {
    let mut regions = trace.paths.outwards(path).map(|path| trace.region(path));
    regions.find(|region| !matches!(region.role, Role::LockWait | Role::Construct)).map(|region| region.name.clone())
}

fn kind(trace: &Trace, path: u32) -> &'static str {
    match (trace.role(path) == Role::LockWait).then(|| &*trace.region(path).name) {
        Some("!$omp critical") => "a critical section",
        Some(name) if name.starts_with("omp_") => "an OpenMP lock",
        _ => "a mutex",
    }
}

/// Where the holder was at a moment of waiting: in the sample that covers it, unless it waited for the lock itself then.
fn holding_site(trace: &Trace, holder: u32, time: i64) -> Option<String> {
    let summary = trace.summaries.get(holder as usize)?;
    let samples = &summary.thinned_samples;
    let sample = samples.get(samples.partition_point(|sample| sample.time < time))?;
    let waits_there = || summary.lock_waits.iter().any(|(key, _)| key.context == sample.context);
    let is_waiting = trace.role(sample.path).waits_for_threads() || sample.kind == SampleKind::Waiting && waits_there();
    let stacks = &trace.definitions.stacks;
    let function = stacks.function(stacks.own_frame(sample.context).filter(|_| !is_waiting)?);
    Some(
        function.source.as_ref().map_or_else(|| function.name.clone(), |source| format!("{}, {source}", function.name)),
    )
}

fn describe(
    trace: &Trace,
    (kind, waiting_site): (&'static str, Option<String>),
    parts: &[Part<'_>],
    team_threads: usize,
) -> Option<LockFigures> {
    let users = |of: fn(&Part<'_>) -> u32| {
        let mut times = IndexMap::<u32, i64>::new();
        parts
            .iter()
            .filter(|part| of(part) != NONE)
            .for_each(|part| *times.entry(of(part)).or_default() += part.2.time);
        times.sort_by_key(|_, &time| std::cmp::Reverse(time));
        times
    };
    let (waiters, holders) = (users(|part| part.0), users(|part| part.1.holder));
    let named = |times: &IndexMap<u32, i64>| {
        let user = |(&location, &time): (&u32, &i64)| LockUser {
            rank: trace.process(location),
            thread: trace.thread(location),
            location: trace.definitions.location_name(location),
            seconds: seconds(time),
        };
        times.iter().map(user).collect()
    };
    let moments = parts.chunk_by(|one, next| one.0 == next.0).flat_map(|own| {
        let moments = trace.summaries[own[0].0 as usize].lock_moments.iter();
        moments.filter(|(key, _)| own.iter().any(|part| part.1 == key))
    });
    let &(location, key, worst) = parts.iter().max_by_key(|(_, _, sum)| sum.longest.length())?;
    Some(LockFigures {
        kind,
        seconds: seconds(waiters.values().sum()),
        waits: (!key.is_sampled).then(|| parts.iter().map(|(_, _, sum)| sum.count).sum()),
        waiting_site,
        holding_site: heaviest(moments.filter_map(|&(key, time)| Some((holding_site(trace, key.holder, time)?, 1))))
            .map(|(site, _)| site),
        place: Place::new(trace, Some(location), worst.longest.span()),
        threads: team_threads
            .max(waiters.len() + holders.keys().filter(|holder| !waiters.contains_key(*holder)).count()),
        waiters: named(&waiters),
        holders: named(&holders),
    })
}
