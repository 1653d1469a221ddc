//! Everything that is known about the job between the two passes over its events.

use crate::{
    clock::Clocks,
    input::Input,
    locations::Locations,
    mpi::{matching::Verdicts, resolve::Comms, survey::Survey, worlds::Worlds},
    overview::Overview,
    scratch::Scratch,
};

/// The slices are indexed by `ProcessIndex`.
pub struct Job<'a> {
    pub input: &'a Input<'a>,
    pub scratch: &'a Scratch,
    pub overviews: &'a [Overview],
    pub surveys: &'a [Survey],
    pub worlds: &'a Worlds,
    pub comms: &'a Comms,
    pub verdicts: &'a [Verdicts],
    pub clocks: &'a Clocks,
    pub locations: &'a Locations,
}

impl Job<'_> {
    /// The time of the archive's first event.
    pub fn start(&self) -> u64 {
        let (tree, groups) = (&self.input.tree, self.locations.groups.iter());
        let creations = groups
            .filter_map(|group| group.process)
            .map(|index| tree.process(index))
            .flat_map(|process| process.threads.iter().map(move |thread| (process, thread.created)))
            .map(|(process, created)| self.clocks.global(process.host, created.max(self.input.host(process).since())));
        creations.min().unwrap_or(self.clocks.global(0, self.input.hosts[0].started))
    }
}
