//! Finds the functions in which one thread has spent more time than others.

use super::call_tree::{CallTree, TRACER};
use crate::{
    trace::{NONE, Owner},
    units::ratio,
};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// A function with a smaller share of the excess is counted with its caller.
const MIN_SHARE: f64 = 0.1;
/// Fewer samples than this name nothing.
const MIN_SAMPLES: u64 = 2;
/// A callee stands out from its caller if its excess is this many times denser.
const DISTINCT_DENSITY: f64 = 1.3;
/// A callee that takes this share of its caller's time is the same piece of work.
const DOMINANT_SHARE: f64 = 0.8;

/// Weighted differences of sampled time, by node of the call tree. Single intervals have too few samples, so they are
/// all added up before any negative difference is dropped.
#[derive(Default)]
pub struct Excess {
    by_node: FxHashMap<u32, f64>,
    /// The number of samples of the thread itself.
    samples: u64,
}

/// A node that is to blame, or `NONE` for the runtime's own time.
pub struct Culprit {
    pub node: u32,
    pub share: f64,
    /// The node itself, or a callee that is not inlined and has most of its excess.
    pub hottest: u32,
}

impl Excess {
    /// `weight` is negative for another thread's samples, which are not among the `samples`.
    pub fn add(&mut self, node: u32, weight: f64, samples: u64) {
        *self.by_node.entry(node).or_default() += weight;
        self.samples += samples;
    }

    pub fn absorb(&mut self, other: Self) {
        other.by_node.into_iter().for_each(|(node, weight)| *self.by_node.entry(node).or_default() += weight);
        self.samples += other.samples;
    }

    /// The part of the excess that the thread has spent in rtrace's probes, or stopped by rtrace.
    pub fn tracer_share(&self) -> f64 {
        let sum = |of_tracer: bool| {
            self.by_node.iter().filter(|&(&node, _)| (node == TRACER) == of_tracer).map(|it| it.1).sum::<f64>().max(0.0)
        };
        if self.samples < MIN_SAMPLES { 0.0 } else { ratio(sum(true), sum(true) + sum(false)) }
    }

    /// The tracer is never one. The shares add up to 1, unless there is no culprit. The largest comes first.
    pub fn culprits(&self, tree: &CallTree<'_>) -> Vec<Culprit> {
        let own = || self.by_node.iter().filter(|&(&node, _)| node != TRACER);
        let mut inclusive = FxHashMap::<u32, f64>::default();
        for (&node, weight) in own() {
            tree.outwards(node).for_each(|outer| *inclusive.entry(outer).or_default() += weight);
        }
        let least = MIN_SHARE * own().map(|(_, weight)| weight.max(0.0)).sum::<f64>();
        // A parent has a lower number than its children, and `NONE` is to come last.
        let mut pending: BTreeMap<_, _> = own().map(|(&node, &weight)| (node.wrapping_add(1), weight)).collect();
        let mut found = vec![];
        while let Some((key, weight)) = pending.pop_last().filter(|_| self.samples >= MIN_SAMPLES) {
            match key.wrapping_sub(1) {
                node if weight >= least && weight > 0.0 => found.push((node, weight)),
                NONE => {}
                node => *pending.entry(tree.parent(node).wrapping_add(1)).or_default() += weight,
            }
        }
        found.sort_by(|one, other| other.1.total_cmp(&one.1));
        let (sum, mut culprits) = (found.iter().map(|(_, weight)| weight).sum::<f64>(), Vec::<Culprit>::new());
        for (hottest, weight) in found {
            let node = best_name(tree, &inclusive, hottest);
            let hottest =
                tree.outwards(hottest).find(|&inner| inner == node || !tree.node(inner).is_inlined).unwrap_or(NONE);
            match culprits.iter_mut().find(|known| known.node == node) {
                Some(known) => known.share += weight / sum,
                None => culprits.push(Culprit { node, share: weight / sum, hottest }),
            }
        }
        culprits.sort_by(|one, other| other.share.total_cmp(&one.share));
        culprits
    }
}

/// Goes outwards from a helper function to the caller that a user would name, as long as that is just as unbalanced.
/// It stops below the functions that drive the program: the outermost, and those that communicate.
fn best_name(tree: &CallTree<'_>, excess: &FxHashMap<u32, f64>, node: u32) -> u32 {
    let density = |node: u32| excess[&node] / tree.node(node).seconds;
    let is_named_by_caller = |node: u32| {
        let (parent, function) = (tree.parent(node), tree.function(node));
        if tree.parent(parent) == NONE || tree.node(parent).synchronises {
            return false;
        }
        let is_helper = tree.node(node).is_inlined
            || tree.is_shared(node)
            || function.is_unnamed()
            || tree.node(node).seconds >= DOMINANT_SHARE * tree.node(parent).seconds;
        let caller = tree.function(parent);
        let is_worse_name = caller.is_unnamed() || caller.owner == Owner::Library && function.owner != Owner::Library;
        is_helper && !is_worse_name && density(node) < DISTINCT_DENSITY * density(parent)
    };
    let start = tree.outwards(node).find(|&outer| tree.function(outer).owner == Owner::Script).unwrap_or(node);
    tree.outwards(start).find(|&node| !is_named_by_caller(node)).unwrap_or(NONE)
}
