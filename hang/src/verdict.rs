//! Decides whether the job is deadlocked, waiting or progressing, and which ranks are to blame.

use crate::{
    comms::World,
    model::{Job, Need, Process, State, Thread},
    ranges::ranks,
    waits::WaitGraph,
};
use indexmap::IndexMap;
use serde::Serialize;

/// More kinds of culprit than this are only counted.
const MAX_DESCRIPTIONS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Deadlock,
    Waiting,
    Progressing,
}

/// Returns the verdict, the sorted culprits, and a sentence.
pub fn decide(job: &Job, world: &World<'_>, waits: &WaitGraph<'_>) -> (Verdict, Vec<u32>, String) {
    let (deadlocked, time) = (waits.graph.deadlocked(), format!("{:.1} s", job.seconds));
    let ranks_where = |test: &dyn Fn(u32) -> bool| (0..world.processes.len() as u32).filter(|&it| test(it)).collect();
    let lost: Vec<u32> = ranks_where(&|rank| deadlocked[rank as usize]);
    if !lost.is_empty() {
        let (culprits, what) = blame_cycles(world, waits, &deadlocked);
        let others = match lost.len() - culprits.len() {
            0 => String::new(),
            1 => "; 1 more rank waits because of that".into(),
            more => format!("; {more} more ranks wait because of that"),
        };
        let polls = |&rank: &u32| world.process(rank).is_some_and(|it| it.waits().any(|wait| wait.is_polling));
        let caveat = if lost.iter().any(polls) { ", though a polling loop may yet give up" } else { "" };
        return (Verdict::Deadlock, culprits, format!("{what}{others}. Nothing has moved there for {time}{caveat}."));
    }

    let stuck: Vec<u32> = ranks_where(&|rank| world.process(rank).is_some_and(Process::is_stuck));
    let is_in = |test: fn(&State) -> bool| job.processes.iter().flat_map(|it| &it.threads).any(|it| test(&it.state));
    if stuck.is_empty() {
        if is_in(|state| matches!(state, State::Communicating | State::Computing | State::Unseen)) {
            let how = match is_in(|state| matches!(state, State::Communicating)) {
                true => "the job's MPI calls return, and no rank is stuck in one",
                false => "the job is computing, and nothing waits in MPI",
            };
            return (Verdict::Progressing, vec![], format!("{how}."));
        }
        let culprits: Vec<u32> = ranks_where(&|rank| world.process(rank).is_some());
        let what = if culprits.is_empty() { String::new() } else { format!(": {}", describe(job, world, &culprits)) };
        return (Verdict::Waiting, culprits, format!("no thread has run or waited in MPI for {time}{what}."));
    }

    let reached = waits.graph.reached_from(stuck.iter().map(|&rank| rank as usize));
    let is_at_end =
        |process: &Process| !process.is_stuck() || process.waits().all(|it| matches!(it.need, Need::Unknown));
    let culprits: Vec<u32> = ranks_where(&|rank| reached[rank as usize] && world.process(rank).is_none_or(is_at_end));
    let waiting: Vec<u32> = stuck.into_iter().filter(|rank| culprits.binary_search(rank).is_err()).collect();
    let who = format!("{} {} waited for {time}", ranks(&waiting), if waiting.len() == 1 { "has" } else { "have" });
    if is_in(|state| matches!(state, State::Communicating)) {
        (Verdict::Progressing, vec![], format!("some ranks' MPI calls return, while {who} or more."))
    } else if culprits.is_empty() {
        let why = "data may be flowing, or MPI does not show enough of what they wait for";
        (Verdict::Waiting, culprits, format!("{who} or more in MPI, and no rank can be blamed: {why}."))
    } else {
        let what = describe(job, world, &culprits);
        (Verdict::Waiting, culprits, format!("{who} or more, because {what}."))
    }
}

/// If most ranks of a cycle are in one collective, the others are to blame.
fn blame_cycles(world: &World<'_>, waits: &WaitGraph<'_>, deadlocked: &[bool]) -> (Vec<u32>, String) {
    let mut collectives_of = vec![vec![]; world.processes.len()];
    for collective in &waits.collectives {
        collective.present.iter().for_each(|&rank| collectives_of[rank as usize].push(collective));
    }
    let mut found = vec![];
    for nodes in waits.graph.cycles(deadlocked) {
        let mut cycle: Vec<u32> =
            nodes.into_iter().filter(|&id| id < world.processes.len()).map(|id| id as u32).collect();
        cycle.sort_unstable();
        let collectives = cycle.iter().flat_map(|&rank| &collectives_of[rank as usize]);
        let largest = collectives.max_by_key(|collective| collective.present.len());
        let is_outside = |rank: &u32| largest.is_none_or(|collective| collective.present.binary_search(rank).is_err());
        let outside: Vec<u32> = cycle.iter().copied().filter(is_outside).collect();
        let calls = |ranks: &[u32]| {
            let waits = ranks.iter().filter_map(|&rank| world.process(rank)).flat_map(Process::waits);
            let names: indexmap::IndexSet<_> = waits.map(|wait| wait.call.as_str()).collect();
            names.into_iter().collect::<Vec<_>>().join(" and ")
        };
        found.push(match largest.filter(|_| !outside.is_empty() && 2 * outside.len() < cycle.len()) {
            Some(collective) => {
                let (verb, inside) = (if outside.len() == 1 { "waits" } else { "wait" }, collective.call);
                let text = format!("{} {verb} in {} for ranks that are in {inside}", ranks(&outside), calls(&outside));
                (outside, text)
            }
            None if cycle.len() == 1 => {
                (cycle.clone(), format!("rank {} waits for itself in {}", cycle[0], calls(&cycle)))
            }
            None => (cycle.clone(), format!("{} wait for each other in {}", ranks(&cycle), calls(&cycle))),
        });
    }
    found.retain(|(culprits, _)| !culprits.is_empty());
    found.sort();
    let mut culprits: Vec<u32> = found.iter().flat_map(|(culprits, _)| culprits).copied().collect();
    culprits.sort_unstable();
    (culprits, joined(found.into_iter().map(|(_, text)| text).collect(), "cycles"))
}

fn joined(mut parts: Vec<String>, what: &str) -> String {
    let more = parts.len().saturating_sub(MAX_DESCRIPTIONS);
    parts.truncate(MAX_DESCRIPTIONS);
    parts.extend((more > 0).then(|| format!("and so on, for {more} more {what}")));
    parts.join("; ")
}

/// Says what each of the ranks is doing.
fn describe(job: &Job, world: &World<'_>, culprits: &[u32]) -> String {
    let mut groups = IndexMap::<_, Vec<u32>>::new();
    for &rank in culprits {
        let doing = match world.process(rank) {
            Some(process) => process.active_thread().or(process.threads.first()).map_or("idle".into(), doing),
            None if job.is_whole => "dead".into(),
            None => "dead, or on a host that was not looked at".into(),
        };
        groups.entry(doing).or_default().push(rank);
    }
    let sentence = |(doing, group): (String, Vec<u32>)| {
        format!("{} {} {doing}", ranks(&group), if group.len() == 1 { "is" } else { "are" })
    };
    joined(groups.into_iter().map(sentence).collect(), "places")
}

fn doing(thread: &Thread) -> String {
    let what = match &thread.state {
        State::Waiting(wait) => format!("in {}", wait.call),
        State::Communicating => "making MPI calls".into(),
        State::Computing => "computing".into(),
        State::Blocked(on) => format!("blocked {on}"),
        State::Sleeping => "sleeping".into(),
        State::Idle => "waiting for a lock or for another thread".into(),
        State::Stopped => "stopped by a signal or a debugger".into(),
        State::Unseen => "getting no processor".into(),
    };
    let frame = thread.stack.iter().rev().find(|frame| !frame.is_runtime);
    frame.map_or(what.clone(), |frame| format!("{what} in {frame}"))
}
