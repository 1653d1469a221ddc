//! Finds the waits in pools: a master that is blocked on a pipe, a socket or a join while its workers work. No event
//! says who waits for whom there, so a wait is charged to the workers that are busy while others have nothing to do.

use super::{call_tree::CallTree, excess::Excess, work::Work};
use crate::{
    threads::Worker,
    trace::{NONE, Owner, Sample, SampleKind, Span, Trace},
};
use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

/// A thread with another start routine belongs to a pool if it has this share of the busiest thread's work.
const MIN_WORK_SHARE: f64 = 0.02;
/// Python's helper processes wait in these functions. They are no idle workers.
const HELPERS: [&str; 2] = ["multiprocessing.resource_tracker.", "multiprocessing.forkserver.main"];

pub struct Pool {
    pub master: u32,
    pub members: Vec<Member>,
}

pub struct Member {
    pub location: u32,
    /// The waiting that the worker causes, of the master and of idle workers.
    pub seconds: f64,
    pub excess: Excess,
    /// A stack in which the master waits for it.
    pub master_context: u32,
    /// The wait of the master in which it causes most, and how much that is.
    pub worst: (f64, Span),
}

pub fn pools(trace: &Trace, teams: &[Worker], tree: &CallTree<'_>, work: &Work) -> Vec<Pool> {
    let groups = child_processes(trace).into_iter().chain(own_threads(trace, teams, tree, work));
    groups
        .filter(|(master, workers)| workers.len() > 1 && trace.is_selected(*master))
        .map(|(master, workers)| charge(trace, work, master, &workers))
        .collect()
}

fn samples(trace: &Trace, location: u32) -> &[Sample] {
    &trace.summaries[location as usize].thinned_samples
}

/// Groups the processes that are no ranks by their program, and by their nearest ancestor that has samples.
fn child_processes(trace: &Trace) -> Vec<(u32, Vec<u32>)> {
    let (processes, stacks) = (&trace.definitions.processes, &trace.definitions.stacks);
    let is_sampled = |location: &u32| !samples(trace, *location).is_empty();
    let is_helper = |location: u32| {
        let last = samples(trace, location).iter().rfind(|sample| sample.kind == SampleKind::Waiting);
        let frames = stacks.outwards(last.map_or(NONE, |sample| sample.context)).map(|frame| stacks.function(frame));
        let mut innermost = frames.filter(|function| function.owner != Owner::Runtime).take(2);
        innermost.any(|function| HELPERS.iter().any(|helper| function.name.starts_with(helper)))
    };
    let mut groups = IndexMap::<_, Vec<u32>>::new();
    for process in processes.iter().filter(|process| !process.is_rank) {
        let ancestors = std::iter::successors(process.creator, |&above| processes[above as usize].creator);
        let mut first_threads =
            ancestors.take(processes.len()).filter_map(|above| processes[above as usize].locations.clone().next());
        let own = process.locations.clone().next().filter(|own| is_sampled(own) && !is_helper(*own));
        if let Some((master, own)) = first_threads.find(is_sampled).zip(own) {
            groups.entry((master, process.name.split(' ').next())).or_default().push(own);
        }
    }
    groups.into_iter().map(|((master, _), workers)| (master, workers)).collect()
}

/// Each process's first thread, and the threads that the program itself has started. The threads of interpreters and
/// of the JVM are left out: they wait for locks of their runtime, and many have other jobs than the program's.
fn own_threads(trace: &Trace, teams: &[Worker], tree: &CallTree<'_>, work: &Work) -> Vec<(u32, Vec<u32>)> {
    let in_teams: FxHashSet<_> = teams.iter().flat_map(|team| &team.team_threads).collect();
    let stacks = &trace.definitions.stacks;
    let is_managed = |location: u32| {
        let frames = samples(trace, location).iter().take(8).flat_map(|sample| stacks.outwards(sample.context));
        frames.map(|frame| stacks.function(frame)).any(|function| {
            function.module.ends_with(".py")
                || ["libjvm", "libgomp", "libomp", "libiomp"]
                    .iter()
                    .any(|name| function.module_name().starts_with(name))
        })
    };
    let worked = |location: u32| work.0[location as usize].iter().map(|sample| sample.seconds).sum::<f64>();
    let start_routine = |location: u32| tree.outwards(tree.node_of(samples(trace, location).last()?.context)).last();
    let of_process = |locations: std::ops::Range<u32>| {
        let others = locations.clone().skip(1).filter(|other| !in_teams.contains(other) && !is_managed(*other));
        let others: Vec<_> =
            others.filter(|&other| !samples(trace, other).is_empty()).map(|other| (other, worked(other))).collect();
        let &(busiest, most) = others.iter().max_by(|one, other| one.1.total_cmp(&other.1))?;
        let is_worker = |&&(other, seconds): &&(u32, f64)| {
            seconds >= MIN_WORK_SHARE * most
                || start_routine(other).is_some() && start_routine(other) == start_routine(busiest)
        };
        Some((locations.start, others.iter().filter(is_worker).map(|&(other, _)| other).collect()))
    };
    trace.definitions.processes.iter().filter_map(|process| of_process(process.locations.clone())).collect()
}

/// `None` if the worker does not exist at `time`, and else whether it is waiting.
fn is_waiting_at(trace: &Trace, location: u32, time: i64) -> Option<bool> {
    trace.summaries[location as usize].span.filter(|&(start, end)| (start..end).contains(&time))?;
    let own = samples(trace, location);
    let at = own.partition_point(|sample| sample.time < time);
    // A worker is looked at only now and then, so the time after its last sample is like that sample.
    let covering =
        own.get(at).filter(|next| next.time - next.length <= time).or(own.last().filter(|_| at == own.len()));
    Some(covering.is_some_and(|sample| sample.kind == SampleKind::Waiting))
}

fn charge(trace: &Trace, work: &Work, master: u32, workers: &[u32]) -> Pool {
    let member = |&location: &u32| Member {
        location,
        seconds: 0.0,
        excess: Excess::default(),
        master_context: NONE,
        worst: (0.0, (0, 0)),
    };
    let mut members: Vec<_> = workers.iter().map(member).collect();
    let is_wait = |sample: &Sample| sample.kind == SampleKind::Waiting && trace.mpi_call(sample.path).is_none();
    for wait in
        samples(trace, master).chunk_by(|one, next| is_wait(one) == is_wait(next)).filter(|run| is_wait(&run[0]))
    {
        let span = (wait[0].time - wait[0].length, wait[wait.len() - 1].time);
        let exists = |&at: &usize| {
            trace.summaries[workers[at] as usize].span.is_some_and(|(start, end)| start < span.1 && end > span.0)
        };
        let present: Vec<usize> = (0..workers.len()).filter(exists).collect();
        let (mut width, mut caused) = (0, vec![0.0; present.len()]);
        for sample in wait {
            let time = sample.time - sample.length / 2;
            let states: Vec<_> = present.iter().map(|&at| is_waiting_at(trace, workers[at], time)).collect();
            let [busy, idle] = [false, true].map(|state| states.iter().filter(|&&own| own == Some(state)).count());
            width = width.max(busy + idle);
            for (nth, _) in states.iter().enumerate().filter(|(_, state)| **state == Some(false) && busy < width) {
                caused[nth] += sample.seconds() * (idle + 1) as f64 / busy as f64;
                members[present[nth]].master_context = sample.context;
            }
        }
        let mut mean = FxHashMap::<u32, f64>::default();
        let work_of = |at: usize| work.between(workers[at], span).iter();
        for sample in present.iter().flat_map(|&at| work_of(at)) {
            *mean.entry(sample.node).or_default() += sample.seconds / present.len() as f64;
        }
        for (&at, seconds) in present.iter().zip(caused).filter(|&(_, seconds)| seconds > 0.0) {
            let member = &mut members[at];
            member.seconds += seconds;
            member.worst = if seconds > member.worst.0 { (seconds, span) } else { member.worst };
            work_of(at).for_each(|sample| member.excess.add(sample.node, sample.seconds, 1));
            mean.iter().for_each(|(&node, &seconds)| member.excess.add(node, -seconds, 0));
        }
    }
    Pool { master, members }
}
