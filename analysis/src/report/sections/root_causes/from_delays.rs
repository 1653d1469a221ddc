//! The root causes of the waits in MPI and OpenMP. The delay costs give the amounts, and the samples the functions.

use super::{
    cause::{Code, GpuPart, RootCause},
    work_times::WorkTimes,
};
use crate::{
    activities::{Activities, UNTRACED},
    analysis::Analysis,
    delays::{Cost, Delay},
    report::Place,
    trace::{NONE, Role, Trace},
    units::{ratio, seconds},
    waits::Kind,
};
use indexmap::IndexMap;
use rustc_hash::FxHashMap;

/// Code that causes less waiting than this share of all threads' time, over all ranks together, is within the noise of
/// a balanced run.
const MIN_SHARE: f64 = 0.02;

/// A delay, or the part of it that belongs to one sampled function.
struct Part {
    delay: Delay,
    cost: Cost,
    /// The node with most of the extra time, and the stack with most of the waiting. Both may be `NONE`.
    hottest: u32,
    waiting: u32,
}

fn total<'a>(parts: impl IntoIterator<Item = &'a Part>) -> f64 {
    parts.into_iter().fold(0.0, |sum, part| sum + part.cost.total / 1e9)
}

pub fn find(analysis: &Analysis) -> Vec<RootCause> {
    let Analysis { trace, workers, activities, .. } = analysis;
    // Without ranks and teams, the work is shared by the threads that exchange messages or locks.
    let takes_part = |at: u32| analysis.waits.by_location[at as usize].takes_part && !trace.is_stream(at);
    let others = || trace.all().filter(|&(at, _)| workers.is_empty() && takes_part(at));
    let threads = workers.iter().map(|worker| worker.width).sum::<usize>() + others().count();
    let selected = analysis.selected_workers().map(|worker| worker.width).sum::<usize>()
        + others().filter(|&(at, _)| trace.is_selected(at)).count();
    let min_seconds = MIN_SHARE * seconds(trace.end - trace.start) * selected as f64;
    let mut by_code = by_code(analysis);
    // An activity's time is known only as a whole, so what the samples leave of it is divided as its costs are.
    let mut by_activity = FxHashMap::<u32, f64>::default();
    by_code.iter().for_each(|(code, parts)| *by_activity.entry(code.activity).or_default() += total(parts));
    by_code.retain(|_, parts| total(&*parts) >= min_seconds);
    let work = WorkTimes::measure(analysis, &by_code.keys().copied().collect::<Vec<_>>());
    let mut all = vec![];
    for (&code, parts) in &by_code {
        let is_mostly = |kind| 2.0 * total(parts.iter().filter(|part| part.delay.kind == kind)) > total(parts);
        let (is_serial, is_lock) = (is_mostly(Kind::IdleThread), is_mostly(Kind::ThreadLock));
        let starves_gpu = is_mostly(Kind::IdleGpu);
        let share = if code.node == NONE { ratio(total(parts), by_activity[&code.activity]) } else { 1.0 };
        let sum: f64 = work.by_location.iter().filter_map(|own| own.get(&code)).sum();
        // Threads that the program starts itself share a function too, but nearly every thread has untraced time.
        let has_time = |own: &&FxHashMap<Code, f64>| code.activity != UNTRACED && own.get(&code) > Some(&0.0);
        let users = work.by_location.iter().filter(has_time).count();
        for own in parts.chunk_by(|one, other| one.delay.location == other.delay.location) {
            let location = own[0].delay.location;
            let path = path_of(trace, activities, location, code.activity);
            let is_in_team = trace.paths.outwards(path).any(|outer| trace.region(outer).role == Role::Parallel);
            let described = describe(analysis, code, path, own);
            let gpu_part = match trace.is_stream(location) {
                true if path == NONE => Some(GpuPart::Latency),
                true if trace.role(path) == Role::Copy => Some(GpuPart::Copy),
                true => Some(GpuPart::Kernel),
                false => starves_gpu.then_some(GpuPart::Starves),
            };
            let sharers = if trace.is_stream(location) {
                trace.definitions.devices.len()
            } else if is_serial && !described.is_mpi || is_in_team || workers.is_empty() {
                threads
            } else {
                workers.len().max(users)
            } as f64;
            let time = work.by_location[location as usize].get(&code).copied().unwrap_or(0.0);
            all.push(RootCause {
                extra_seconds: share * (time - ratio(sum - time, sharers - 1.0)).max(0.0),
                gain_seconds: share * (work.on_critical_path[&code] - ratio(sum, sharers)).max(0.0),
                is_serial,
                is_lock,
                gpu_part,
                ..described
            });
        }
    }
    all
}

/// Divides the delays outside all regions, and those directly in a parallel region, among their sampled functions. A
/// region that the user has asked for keeps its delays. The parts of each code are sorted by location.
fn by_code(Analysis { trace, activities, tree, costs, .. }: &Analysis) -> IndexMap<Code, Vec<Part>> {
    let mut all = IndexMap::<Code, Vec<Part>>::new();
    let delays: Vec<_> = costs.delays.iter().map(|(&delay, &cost)| (delay, cost)).collect();
    for delays in delays.chunk_by(|one, other| one.0.evidence_key() == other.0.evidence_key()) {
        let Delay { location, activity, late_call, .. } = delays[0].0;
        let evidence = costs.evidence.get(&delays[0].0.evidence_key());
        let culprits = evidence.map(|evidence| evidence.excess.culprits(tree)).unwrap_or_default();
        let stacks = evidence.into_iter().flat_map(|evidence| &evidence.waiting);
        // Without privilege, time in the kernel has no stack.
        let has_callers = |context| !tree.names(tree.node_of(context)).is_empty();
        let waiting = stacks.max_by_key(|&(&context, time)| (has_callers(context), time, context));
        let waiting = waiting.map_or(NONE, |(&context, _)| context);
        let is_divided = !culprits.is_empty()
            && (activity == UNTRACED || trace.role(path_of(trace, activities, location, activity)) == Role::Parallel);
        let shares = match is_divided {
            true => culprits.iter().map(|culprit| (culprit.node, culprit.share, culprit.hottest)).collect(),
            false => {
                vec![(NONE, 1.0, culprits.first().filter(|most| most.share > 0.5).map_or(NONE, |most| most.hottest))]
            }
        };
        let own_share = 1.0 - evidence.map_or(0.0, |evidence| evidence.excess.tracer_share());
        for (node, share, hottest) in shares {
            let share = share * own_share;
            let next_call = if activity == UNTRACED && node == NONE { late_call } else { NONE };
            all.entry(Code { activity, node, next_call }).or_default().extend(delays.iter().map(|&(delay, cost)| {
                Part {
                    delay,
                    cost: Cost { total: share * cost.total, direct: share * cost.direct, ..cost },
                    hottest,
                    waiting,
                }
            }));
        }
    }
    all
}

/// The location's call path that has most of an activity, or `NONE` for the time outside all regions.
fn path_of(trace: &Trace, activities: &Activities, location: u32, activity: u32) -> u32 {
    let totals = trace.summaries[location as usize].totals.iter();
    let own = totals.filter(|total| activity != UNTRACED && activities.of_path(total.path) == activity);
    // Of a call and the regions inside it, the call has the most inclusive time and the lowest number.
    own.max_by_key(|total| (total.inclusive, std::cmp::Reverse(total.path))).map_or(NONE, |total| total.path)
}

/// `parts` are those of one location. The figures that compare it with others are left at zero.
fn describe(Analysis { trace, tree, .. }: &Analysis, code: Code, path: u32, parts: &[Part]) -> RootCause {
    let costliest =
        |key: fn(&Part) -> u32| ranked(parts.iter().map(|part| (key(part), part.cost.total))).next().unwrap_or(NONE);
    let late_call = costliest(|part| part.delay.late_call);
    let waiting_in = ranked(parts.iter().map(|part| (part.delay.waiting_in, part.cost.direct)));
    let mut cause = RootCause::new(trace, tree, parts[0].delay.location, code, costliest(|part| part.hottest))
        .waited_for_in(trace, tree, costliest(|part| part.waiting));
    if code.node == NONE && path != NONE {
        let region = trace.region(path);
        cause.function = Some(region.name.clone());
        cause.mostly_in.take_if(|name| *name == region.name);
        cause.call_path = trace.names(path);
        cause.source = region.file.as_ref().map(|file| format!("{file}:{}", region.line));
        cause.is_mpi = region.kind.communicates();
    }
    let worst = parts.iter().map(|part| part.cost.worst).max_by(|one, other| one.0.total_cmp(&other.0));
    RootCause {
        place: Place::new(trace, Some(parts[0].delay.location), worst.unwrap_or_default().1),
        seconds: total(parts),
        direct_seconds: parts.iter().map(|part| part.cost.direct / 1e9).sum(),
        late_call_path: trace.names(late_call),
        late_call_site: trace.call_site(late_call),
        waiting_in: waiting_in
            .filter_map(|call| Some(trace.definitions.regions.get(call as usize)?.name.clone()))
            .collect(),
        ..cause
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
