//! Builds the wait-for graph of a world. Where anything is unknown, the graph says that the wait can end, so a deadlock
//! in the graph is one in the job.

use crate::{
    comms::{CommIndex, World},
    graph::{Graph, Node, NodeId},
    messages::{Envelope, Messages},
    model::{Direction, Match, Need, Operation, Wait},
};
use indexmap::IndexMap;
use rustc_hash::FxHashMap;

/// The members of a communicator that are in the same collective call.
pub struct Collective<'a> {
    pub call: &'a str,
    pub comm: CommIndex,
    /// Both are sorted world ranks.
    pub present: Vec<u32>,
    pub missing: Vec<u32>,
    synchronises: bool,
}

pub struct WaitGraph<'a> {
    /// A rank's node has the rank's number. Collectives and wildcards have nodes too, which all their ranks share.
    pub graph: Graph,
    pub collectives: Vec<Collective<'a>>,
}

struct Builder<'a, 'b> {
    world: &'b World<'a>,
    messages: &'b Messages,
    graph: Graph,
    /// Stands for whatever happens without a rank's help.
    free: NodeId,
    any_member: FxHashMap<CommIndex, NodeId>,
    collectives: FxHashMap<(CommIndex, &'a str), NodeId>,
}

impl<'a> WaitGraph<'a> {
    pub fn of(world: &World<'a>, messages: &Messages) -> Self {
        let (free, collectives) = (world.processes.len(), find_collectives(world));
        let graph = Graph(vec![Node::default(); free + 1]);
        let mut builder =
            Builder { world, messages, graph, free, any_member: Default::default(), collectives: Default::default() };
        collectives.iter().for_each(|collective| builder.add_collective(collective));
        for (rank, process) in world.ranks().filter(|(_, process)| process.is_stuck()) {
            let successors = process.waits().map(|wait| builder.add_wait(rank, wait)).collect();
            builder.graph.0[rank as usize] = Node { waits_for_any: true, successors, unless: None };
        }
        Self { graph: builder.graph, collectives }
    }
}

fn find_collectives<'a>(world: &World<'a>) -> Vec<Collective<'a>> {
    let mut all = IndexMap::new();
    for (rank, process) in world.ranks() {
        for wait in process.waits() {
            let Need::Collective { context, synchronises } = wait.need else { continue };
            let (Some(comm), call) = (world.comm(rank, context), wait.call.as_str()) else { continue };
            let new = || Collective { call, comm, present: vec![], missing: vec![], synchronises };
            all.entry((comm, call)).or_insert_with(new).present.push(rank);
        }
    }
    for collective in all.values_mut() {
        collective.present.dedup();
        let members = world.comms[collective.comm].members.iter().flatten();
        collective.missing = members.filter(|rank| collective.present.binary_search(rank).is_err()).copied().collect();
        collective.missing.sort_unstable();
    }
    all.into_values().collect()
}

impl<'a> Builder<'a, '_> {
    /// If the call does not synchronise, some of the missing members may have left it already.
    fn add_collective(&mut self, collective: &Collective<'a>) {
        let successors: Vec<_> = collective.missing.iter().map(|&rank| rank as usize).collect();
        let has_unseen = self.world.comms[collective.comm].members.contains(&None);
        let waits_for_any = !collective.synchronises && !successors.is_empty();
        let unless = (waits_for_any && has_unseen).then_some(self.free);
        let node = self.graph.add(Node { waits_for_any, successors, unless });
        self.collectives.insert((collective.comm, collective.call), node);
    }

    fn add_wait(&mut self, rank: u32, wait: &'a Wait) -> NodeId {
        let successors: Vec<_> = match &wait.need {
            Need::All(all) | Need::Any(all) => {
                all.iter().map(|operation| self.add_operation(rank, operation)).collect()
            }
            &Need::Collective { context, synchronises } => {
                let node =
                    self.world.comm(rank, context).and_then(|comm| self.collectives.get(&(comm, &wait.call[..])));
                // Where others may leave first, a rank that has posted nothing may only be slow to finish its own part.
                let is_blocked =
                    (synchronises || self.internal_operations(rank).next().is_some()) && !self.is_transferring(rank);
                node.copied().filter(|_| is_blocked).into_iter().collect()
            }
            Need::Unknown => vec![],
        };
        // A polling loop may also be looking for messages that no look has seen it ask for.
        let unless = if wait.is_certain { wait.is_polling.then(|| self.any_member(0)) } else { Some(self.free) };
        let waits_for_any = matches!(wait.need, Need::Any(_)) && !successors.is_empty();
        self.graph.add(Node { waits_for_any, successors, unless })
    }

    fn internal_operations(&self, rank: u32) -> impl Iterator<Item = &Operation> {
        self.world
            .process(rank)
            .into_iter()
            .flat_map(|process| &process.pending)
            .filter(|operation| operation.is_internal)
    }

    /// Whether a collective's data may be flowing to or from the rank.
    fn is_transferring(&self, rank: u32) -> bool {
        self.internal_operations(rank).any(|operation| {
            Envelope::of(self.world, rank, operation)
                .is_some_and(|it| self.messages.is_matched(operation.direction, &it))
        })
    }

    fn add_operation(&mut self, rank: u32, operation: &Operation) -> NodeId {
        let envelopes = self.messages.envelopes(self.world, rank, operation);
        let successors: Vec<_> = envelopes.iter().map(|envelope| self.peer(operation.direction, envelope)).collect();
        match successors[..] {
            [] => self.free,
            [only] => only,
            _ => self.graph.add(Node { waits_for_any: true, successors, unless: None }),
        }
    }

    fn peer(&mut self, direction: Direction, envelope: &Envelope) -> NodeId {
        let lists_unexpected = || self.world.process(envelope.receiver).is_some_and(|it| it.unexpected.is_some());
        match (direction, envelope.sender) {
            _ if self.messages.is_matched(direction, envelope) => self.free,
            (Direction::Receive, Match::Only(sender)) => sender as usize,
            (Direction::Receive, _) => self.any_member(envelope.comm),
            // The message is neither posted for nor unexpected, so it is being received, or has found no room yet.
            (Direction::Send, _) if lists_unexpected() && !self.messages.unexpected.have_match_for(envelope) => {
                let successors = vec![envelope.receiver as usize];
                self.graph.add(Node { waits_for_any: true, successors, unless: Some(self.free) })
            }
            (Direction::Send, _) => envelope.receiver as usize,
        }
    }

    fn any_member(&mut self, comm: CommIndex) -> NodeId {
        let members = self.world.comms[comm].members.iter().map(|rank| rank.map_or(self.free, |rank| rank as usize));
        let add = || self.graph.add(Node { waits_for_any: true, successors: members.collect(), unless: None });
        *self.any_member.entry(comm).or_insert_with(add)
    }
}
