//! Works out which of the processes' communicators are the same, and who their members are.
//!
//! A communicator's members follow from its parent and from the call that created it, and each member's rank must equal
//! the one that its library reported. A communicator with any inconsistency stays unresolved, and gives no records.

mod agreement;
mod bridges;
mod comms;
mod groups;
mod parts;
mod resolver;

pub use comms::{CommIndex, Comms, Kind, Local, Members};

use crate::{
    input::Input,
    mpi::{replay::LocalComm, survey::Survey, worlds::Worlds},
    tree::ProcessIndex,
};
use resolver::Resolver;

/// Repeats until no more communicators can be resolved, since each needs its parent or its groups first.
pub fn resolve(input: &Input<'_>, surveys: &[Survey], worlds: &Worlds) -> Comms {
    let mut resolver = Resolver::new(&input.hosts, &input.tree, surveys, worlds);
    let ranks: Vec<ProcessIndex> = worlds.members().filter_map(|member| worlds.process(member)).collect();
    let all_of =
        |&process: &ProcessIndex| (1..surveys[process.0].objects.comms.len()).map(move |at| (process, LocalComm(at)));
    let mut pending: Vec<Local> = ranks.iter().flat_map(all_of).collect();
    loop {
        let before = pending.len();
        ranks.iter().for_each(|&process| resolver.evaluate_groups(process));
        pending.retain(|&local| resolver.resolve_alone(local).is_none());
        ranks.iter().for_each(|&process| resolver.evaluate_groups(process));
        resolver.resolve_parts(&pending);
        resolver.resolve_bridges(&pending);
        pending.retain(|local| !resolver.comms.memberships.contains_key(local));
        if pending.len() == before {
            return resolver.agree();
        }
    }
}
