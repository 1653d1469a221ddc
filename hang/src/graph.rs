//! A wait-for graph, in which a node waits either for all of its successors or for any one.

use petgraph::{algo::kosaraju_scc, graph::DiGraph};

pub type NodeId = usize;

#[derive(Clone, Default)]
pub struct Node {
    /// A node that waits for all of no successors can go on.
    pub waits_for_any: bool,
    pub successors: Vec<NodeId>,
    /// This node may end the wait too, but is not blamed for it.
    pub unless: Option<NodeId>,
}

pub struct Graph(pub Vec<Node>);

impl Graph {
    pub fn add(&mut self, node: Node) -> NodeId {
        self.0.push(node);
        self.0.len() - 1
    }

    /// For each node, whether it can never go on.
    pub fn deadlocked(&self) -> Vec<bool> {
        let needed = |node: &Node| if node.waits_for_any { 1 } else { node.successors.len() };
        let mut missing: Vec<_> = self.0.iter().map(needed).collect();
        let mut waiters = vec![vec![]; self.0.len()];
        for (id, node) in self.0.iter().enumerate() {
            node.successors.iter().for_each(|&successor| waiters[successor].push((id, 1)));
            node.unless.into_iter().for_each(|other| waiters[other].push((id, usize::MAX)));
        }
        let mut free: Vec<_> = (0..self.0.len()).filter(|&id| missing[id] == 0).collect();
        while let Some(id) = free.pop() {
            for &(waiter, weight) in &waiters[id] {
                free.extend((1..=weight).contains(&missing[waiter]).then_some(waiter));
                missing[waiter] = missing[waiter].saturating_sub(weight);
            }
        }
        missing.into_iter().map(|count| count > 0).collect()
    }

    /// The groups of `chosen` nodes that wait for each other, and for no other chosen node.
    pub fn cycles(&self, chosen: &[bool]) -> Vec<Vec<NodeId>> {
        let successors = |id: NodeId| self.0[id].successors.iter().copied().filter(move |&to| chosen[id] && chosen[to]);
        let edges = (0..self.0.len()).flat_map(|id| successors(id).map(move |to| (id as u32, to as u32)));
        let groups = kosaraju_scc(&DiGraph::<(), ()>::from_edges(edges));
        let groups: Vec<Vec<_>> = groups.iter().map(|group| group.iter().map(|id| id.index()).collect()).collect();
        let mut group_of = vec![0; self.0.len()];
        groups.iter().enumerate().for_each(|(nth, group)| group.iter().for_each(|&id| group_of[id] = nth));
        let is_closed = |group: &Vec<NodeId>| {
            group.iter().all(|&id| chosen[id] && successors(id).all(|to| group_of[to] == group_of[id]))
        };
        groups.into_iter().filter(is_closed).collect()
    }

    /// For each node, whether a path of one edge or more leads to it from one of `starts`.
    pub fn reached_from(&self, starts: impl Iterator<Item = NodeId>) -> Vec<bool> {
        let (mut reached, mut pending) = (vec![false; self.0.len()], starts.collect::<Vec<_>>());
        while let Some(id) = pending.pop() {
            pending.extend(self.0[id].successors.iter().filter(|&&to| !std::mem::replace(&mut reached[to], true)));
        }
        reached
    }
}
