//! The critical path: the chain of work that determines the run time. It runs backwards from the last event, and at the
//! end of each wait it moves to the location that caused the wait.
//!
//! The replay goes forwards, so it keeps the path that would lead back from each location. Those paths soon join, and
//! form a tree with fewer than two branches for each location. A branch has only sums.

use crate::{
    cursors::Cursors,
    history::Usage,
    trace::{ALWAYS, NONE, Span, Trace},
    waits::{Jump, Released},
};
use serde::{Deserialize, Serialize};
use std::{cmp::Reverse, collections::BTreeMap};

/// A span of one location that belongs to a branch.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct PathPart {
    pub branch: u32,
    pub span: Span,
}

#[derive(Default)]
pub struct PathTotals {
    pub usage: Usage,
    pub by_location: BTreeMap<u32, i64>,
}

impl PathTotals {
    fn absorb(&mut self, mut other: Self) {
        if other.by_location.len() > self.by_location.len() {
            std::mem::swap(&mut self.by_location, &mut other.by_location);
        }
        other
            .by_location
            .into_iter()
            .for_each(|(location, time)| *self.by_location.entry(location).or_default() += time);
        self.usage.absorb(other.usage);
    }
}

/// The location and the time at which the path ends.
pub fn last_event(trace: &Trace) -> Option<(u32, i64)> {
    let busy = trace.all().filter(|(_, summary)| !summary.totals.is_empty());
    // A tracer ends a GPU's streams after the host's threads.
    let ends = busy.filter_map(|(at, summary)| Some((!trace.is_stream(at), summary.span?.1, Reverse(at))));
    let (_, time, Reverse(location)) = ends.max()?;
    Some((location, time))
}

pub struct Branches {
    last_event: Option<(u32, i64)>,
    /// By location: the time of its first event, and the branch that leads back from it, or `NONE`.
    starts: Vec<i64>,
    heads: Vec<u32>,
    /// By branch.
    parents: Vec<u32>,
    totals: Vec<PathTotals>,
}

impl Branches {
    pub fn new(trace: &Trace) -> Self {
        let starts: Vec<_> =
            trace.summaries.iter().map(|summary| summary.span.map_or(ALWAYS.1, |span| span.0)).collect();
        Self { last_event: last_event(trace), heads: vec![NONE; starts.len()], starts, parents: vec![], totals: vec![] }
    }

    /// Extends the paths through the next span of time. Returns, by location, the parts whose usage `add` then needs,
    /// and the jumps that the paths take.
    pub fn ask(&mut self, released: &[Released], span: Span) -> (Vec<Vec<PathPart>>, Vec<Vec<Jump>>) {
        let (count, cursors) = (self.heads.len(), &Cursors::default());
        let Some((last, end)) = self.last_event.filter(|_| span.0 < span.1) else {
            return (vec![vec![]; count], vec![vec![]; count]);
        };
        let (heads, end) =
            (if span.1 == ALWAYS.1 { last..last + 1 } else { 0..count as u32 }, end.clamp(span.0, span.1));
        let jumps = taken_jumps(released, heads.clone(), end);

        // A new node is the part of a location that ends where a path arrives.
        let mut arrivals = vec![vec![]; count];
        jumps.iter().flatten().for_each(|jump| arrivals[jump.to as usize].push(jump.time));
        heads.clone().for_each(|location| arrivals[location as usize].push(end));
        let (mut first_nodes, mut nodes) = (vec![], self.parents.len());
        for times in &mut arrivals {
            times.sort();
            times.dedup();
            first_nodes.push(nodes);
            nodes += times.len();
        }
        let node = |location: u32, time: i64| {
            let nth = cursors.partition_point(&arrivals[location as usize], |&other| other < time);
            (first_nodes[location as usize] + nth) as u32
        };
        let (mut parents, mut parts) = (std::mem::take(&mut self.parents), vec![vec![]; count]);
        for (location, times) in arrivals.iter().enumerate() {
            let (mut since, mut parent, mut later) = (span.0, self.heads[location], &jumps[location][..]);
            for &time in times {
                let passed = later.split_off(..later.iter().take_while(|jump| jump.time <= time).count());
                if let Some(jump) = passed.and_then(<[_]>::last) {
                    (since, parent) = (jump.time, node(jump.to, jump.time));
                }
                let part = PathPart { branch: parents.len() as u32, span: (since.max(self.starts[location]), time) };
                parts[location].extend((part.span.0 < part.span.1).then_some(part));
                parents.push(parent);
                (since, parent) = (time, part.branch);
            }
        }

        let head_nodes: Vec<_> = heads.clone().map(|location| node(location, end)).collect();
        let branches;
        (branches, self.parents) = join_chains(&parents, &head_nodes);
        heads.zip(head_nodes).for_each(|(location, node)| self.heads[location as usize] = branches[node as usize]);
        let old = std::mem::replace(&mut self.totals, self.parents.iter().map(|_| PathTotals::default()).collect());
        old.into_iter()
            .zip(&branches)
            .filter(|it| *it.1 != NONE)
            .for_each(|(own, &to)| self.totals[to as usize].absorb(own));
        for (location, parts) in (0..).zip(&mut parts) {
            parts.iter_mut().for_each(|part| part.branch = branches[part.branch as usize]);
            parts.retain(|part| part.branch != NONE);
            for run in parts.chunk_by(|one, next| one.branch == next.branch) {
                let time: i64 = run.iter().map(|part| part.span.1 - part.span.0).sum();
                *self.totals[run[0].branch as usize].by_location.entry(location).or_default() += time;
            }
        }
        (parts, jumps)
    }

    pub fn add(&mut self, usages: Vec<Vec<(u32, Usage)>>) {
        usages.into_iter().flatten().for_each(|(branch, usage)| self.totals[branch as usize].usage.absorb(usage));
    }

    /// After the last span only one branch is left.
    pub fn finish(mut self) -> PathTotals {
        self.totals.pop().unwrap_or_default()
    }
}

/// The jumps on the paths that lead back from the `heads` at the time `end`.
fn taken_jumps(released: &[Released], heads: std::ops::Range<u32>, end: i64) -> Vec<Vec<Jump>> {
    // Skewed clocks can make waits depend on each other. The jump at which a path meets itself is left out.
    const LEFT_OUT: u32 = NONE - 1;
    let (mut taken_by, cursors): (Vec<_>, _) =
        (released.iter().map(|own| vec![NONE; own.jumps.len()]).collect(), Cursors::default());
    for head in heads {
        let mut at = Jump { time: end, to: head };
        loop {
            let (jumps, taken_by) = (&released[at.to as usize].jumps, &mut taken_by[at.to as usize]);
            let earlier = &mut taken_by[..cursors.partition_point(jumps, |jump| jump.time <= at.time)];
            let is_next = |taker: &mut u32| {
                *taker = if *taker == head { LEFT_OUT } else { *taker };
                *taker != LEFT_OUT
            };
            let Some(nth) = earlier.iter_mut().rposition(is_next).filter(|&nth| earlier[nth] == NONE) else { break };
            (earlier[nth], at) = (head, jumps[nth]);
        }
    }
    let taken = |(own, takers): (&Released, Vec<u32>)| {
        own.jumps.iter().zip(takers).filter(|it| it.1 < LEFT_OUT).map(|it| *it.0).collect()
    };
    released.iter().zip(taken_by).map(taken).collect()
}

/// Joins each node of a forest with its parent, if it is the only child that leads to a head and the parent is no head.
/// Returns the branch of each node, which is `NONE` for one that leads to no head, and the parent of each branch.
fn join_chains(parents: &[u32], heads: &[u32]) -> (Vec<u32>, Vec<u32>) {
    let mut children = vec![0u32; parents.len()];
    for &head in heads {
        // A head counts as two children, so it always begins a branch.
        let (mut node, mut more) = (head, 2);
        while let Some(count) = children.get_mut(node as usize) {
            let is_known = std::mem::replace(count, *count + more) > 0;
            (node, more) = (if is_known { NONE } else { parents[node as usize] }, 1);
        }
    }
    let (mut branches, mut branch_parents) = (vec![NONE; parents.len()], vec![]);
    for first in (0..parents.len()).filter(|&node| children[node] > 1) {
        let mut node = first as u32;
        loop {
            branches[node as usize] = branch_parents.len() as u32;
            node = parents[node as usize];
            if children.get(node as usize) != Some(&1) {
                break;
            }
        }
        branch_parents.push(node);
    }
    branch_parents.iter_mut().for_each(|node| *node = branches.get(*node as usize).copied().unwrap_or(NONE));
    (branches, branch_parents)
}

/// Follows the path back through one span, from a location at the span's end. `jumps` are those that `Branches::ask` has
/// returned. Gives the path's parts there, latest first, the last of which starts with the span.
pub fn follow(jumps: &[Vec<Jump>], mut location: u32, (start, mut end): Span) -> Vec<(u32, Span)> {
    let (mut earlier, mut parts): (Vec<_>, _) = (jumps.iter().map(|own| own.iter().rev()).collect(), vec![]);
    while let Some(jump) = earlier[location as usize].find(|jump| jump.time <= end) {
        parts.push((location, (jump.time, end)));
        (location, end) = (jump.to, jump.time);
    }
    parts.push((location, (start, end)));
    parts
}
