//! Lists the messages that are on their way, by receiver, so that each wait can be held against them.

use crate::{
    comms::{CommIndex, World},
    model::{Direction, Match, Operation},
};
use rustc_hash::FxHashMap;

/// A message, or what a receive accepts. Ranks are those of the world.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Envelope {
    pub comm: CommIndex,
    pub sender: Match,
    pub receiver: u32,
    pub tag: Match,
    pub is_internal: bool,
}

impl Envelope {
    /// `None` if the communicator or the receiver is unknown.
    pub fn of(world: &World<'_>, rank: u32, operation: &Operation) -> Option<Self> {
        let (comm, peer) = world.resolve(rank, operation);
        let (sender, receiver) = match operation.direction {
            Direction::Send => (Match::Only(rank), peer.value()?),
            Direction::Receive => (peer, rank),
        };
        Some(Self { comm: comm?, sender, receiver, tag: operation.tag, is_internal: operation.is_internal })
    }

    fn may_match(&self, other: &Self) -> bool {
        (self.comm, self.is_internal) == (other.comm, other.is_internal)
            && self.sender.may_equal(other.sender)
            && self.tag.may_equal(other.tag)
    }
}

/// Envelopes by receiver and sender. A master rank may have thousands, which are not searched for each of its peers.
#[derive(Default)]
pub struct Envelopes(FxHashMap<u32, FxHashMap<Option<u32>, Vec<Envelope>>>);

impl Envelopes {
    fn add(&mut self, envelope: Envelope) {
        self.0.entry(envelope.receiver).or_default().entry(envelope.sender.value()).or_default().push(envelope);
    }

    /// Those to a receiver that may be from the sender.
    pub fn between(&self, sender: Match, receiver: u32) -> impl Iterator<Item = &Envelope> {
        let all = self.0.get(&receiver);
        let chosen = sender.value().into_iter().flat_map(|sender| [Some(sender), None]);
        let every = all.filter(|_| sender.value().is_none()).into_iter().flat_map(|all| all.values());
        chosen.filter_map(move |key| all?.get(&key)).chain(every).flatten()
    }

    pub fn have_match_for(&self, envelope: &Envelope) -> bool {
        self.between(envelope.sender, envelope.receiver).any(|other| other.may_match(envelope))
    }
}

#[derive(Default)]
pub struct Messages {
    /// The pending operations.
    pub sends: Envelopes,
    pub receives: Envelopes,
    pub unexpected: Envelopes,
    /// By sender, the unexpected messages whose sends are not complete.
    pub unfinished: FxHashMap<u32, Vec<Envelope>>,
}

impl Messages {
    pub fn of(world: &World<'_>) -> Self {
        let mut all = Self::default();
        for (rank, process) in world.ranks() {
            for operation in process.pending.iter().chain(process.waits().flat_map(|wait| wait.operations())) {
                let list = if operation.direction == Direction::Send { &mut all.sends } else { &mut all.receives };
                Envelope::of(world, rank, operation).into_iter().for_each(|envelope| list.add(envelope));
            }
            for message in process.unexpected.iter().flatten() {
                let Some(comm) = world.comm(rank, message.context) else { continue };
                let Some(sender) = world.member(comm, message.source) else { continue };
                let tag = Match::Only(message.tag);
                let envelope = Envelope { comm, sender: Match::Only(sender), receiver: rank, tag, is_internal: false };
                all.unexpected.add(envelope);
                if message.sender_waits {
                    all.unfinished.entry(sender).or_default().push(envelope);
                }
            }
        }
        all
    }

    /// Whether the other side of an operation is there, so that its data may be flowing.
    pub fn is_matched(&self, direction: Direction, envelope: &Envelope) -> bool {
        match direction {
            Direction::Send => self.receives.have_match_for(envelope),
            Direction::Receive => self.sends.have_match_for(envelope) || self.unexpected.have_match_for(envelope),
        }
    }

    /// The envelopes that an operation may have. The receiver of a send knows what its sender may not show.
    pub fn envelopes(&self, world: &World<'_>, rank: u32, operation: &Operation) -> Vec<Envelope> {
        let known = Envelope::of(world, rank, operation);
        if operation.direction == Direction::Receive || known.is_some_and(|known| known.tag != Match::Unknown) {
            return known.into_iter().collect();
        }
        let (comm, peer) = world.resolve(rank, operation);
        let fits = |other: &&Envelope| {
            comm.is_none_or(|comm| comm == other.comm)
                && peer.may_equal(Match::Only(other.receiver))
                && operation.tag.may_equal(other.tag)
        };
        let found: Vec<_> = self.unfinished.get(&rank).into_iter().flatten().filter(fits).copied().collect();
        if found.is_empty() { known.into_iter().collect() } else { found }
    }
}
