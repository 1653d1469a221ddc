//! Points out what nearly matches.

use crate::{
    comms::World,
    messages::{Envelope, Messages},
    model::{Direction, Match},
    ranges::ranks,
    waits::Collective,
};
use indexmap::IndexMap;

/// For each waiting receive, a message to its rank that differs in just one of tag, communicator and sender.
pub fn near_misses(world: &World<'_>, messages: &Messages) -> Vec<String> {
    let mut hints = vec![];
    for (rank, process) in world.ranks().filter(|(_, process)| process.is_stuck()) {
        let receives =
            process.waits().flat_map(|wait| wait.operations()).filter(|it| it.direction == Direction::Receive);
        let wanted = receives.filter_map(|operation| Envelope::of(world, rank, operation));
        let mut unmatched = wanted.filter(|it| !it.is_internal && !messages.is_matched(Direction::Receive, it));
        hints.extend(unmatched.find_map(|wanted| near_miss(world, messages, &wanted)));
    }
    hints
}

fn near_miss(world: &World<'_>, messages: &Messages, wanted: &Envelope) -> Option<String> {
    let (rank, name) = (wanted.receiver, |comm: usize| &world.comms[comm].name);
    let from = |sender| messages.unexpected.between(sender, rank).chain(messages.sends.between(sender, rank));
    let describe = |sent: &Envelope| {
        let (sender, tag) = (sent.sender.value()?, sent.tag.value().filter(|_| !sent.is_internal)?);
        match (wanted.sender.may_equal(sent.sender), wanted.tag.may_equal(sent.tag), wanted.comm == sent.comm) {
            (true, false, true) => Some(format!(
                "rank {rank} waits for the tag {}, but rank {sender} has sent it the tag {tag}",
                wanted.tag.value()?
            )),
            (true, true, false) => Some(format!(
                "rank {rank} waits on {}, but rank {sender} has sent it the tag {tag} on {}",
                name(wanted.comm),
                name(sent.comm)
            )),
            (false, true, true) => Some(format!(
                "rank {rank} waits for rank {}, but the tag {tag} has come from rank {sender}",
                wanted.sender.value()?
            )),
            _ => None,
        }
    };
    // A message from a third rank is often just early, so it is the last choice.
    from(wanted.sender).find_map(describe).or_else(|| from(Match::Any).take(MAX_OTHER_SENDERS).find_map(describe))
}

const MAX_OTHER_SENDERS: usize = 64;

/// Names the communicators whose members are in different collectives.
pub fn mismatched_collectives(world: &World<'_>, collectives: &[Collective<'_>]) -> Vec<String> {
    let mut by_comm = IndexMap::<_, Vec<_>>::new();
    collectives.iter().for_each(|collective| by_comm.entry(collective.comm).or_default().push(collective));
    let describe = |(comm, mut calls): (usize, Vec<&Collective<'_>>)| {
        calls.sort_by_key(|collective| collective.present.len());
        let parts: Vec<_> = calls.iter().map(|it| format!("{} in {}", ranks(&it.present), it.call)).collect();
        format!("the collectives on {} do not match: {}", world.comms[comm].name, parts.join(", but "))
    };
    by_comm.into_iter().filter(|(_, calls)| calls.len() > 1).map(describe).collect()
}
