//! Writes the archive: each process's events, side by side, and then the definitions.

mod blocked;
mod code;
mod code_definitions;
mod definitions;
mod fates;
mod kinds;
mod lifetimes;
mod names;
mod off_cpu;
mod process;
mod records;
mod refs;
mod scripts;
mod sites;
mod summarise;
mod teams;
mod timeline;
mod user_events;
mod warnings;

pub use kinds::rules;
pub use names::poll_region;

use crate::{
    Source, Summary, clock::Clocks, locations::Locations, matching::Verdicts, replay::Insight, resolve::Comms,
    scratch::Scratch, survey::Survey, worlds::Worlds,
};
use anyhow::Result;
use rayon::prelude::*;
use refs::Refs;
use rtrace_otf2::Archive;
use rtrace_spool::{MessageKind, Metadata};
use std::path::Path;

pub struct Job<'a> {
    pub source: &'a Source<'a>,
    pub scratch: &'a Scratch,
    pub surveys: &'a [Survey],
    pub worlds: &'a Worlds,
    pub comms: &'a Comms,
    pub verdicts: &'a [Verdicts],
    pub clocks: &'a Clocks,
    pub locations: &'a Locations,
    pub message_kinds: &'a [MessageKind],
}

impl Job<'_> {
    pub fn write(&self, folder: &Path) -> Result<Summary> {
        let refs = Refs::assign(self);
        let groups = &self.locations.groups;
        let locations = groups.iter().map(|group| group.threads.len()).sum();
        let mut archive = Archive::create(folder, concat!("rtrace ", env!("CARGO_PKG_VERSION")), locations)?;
        let written =
            groups.par_iter().map(|group| process::write(self, &refs, &archive, group)).collect::<Result<Vec<_>>>()?;
        let summary = summarise::summarise(self, &refs, &written);

        let is_whole = summary.losses.is_empty() && self.source.tree.is_whole() && !self.source.tree.is_attached();
        let dropped = summary.dropped.messages + summary.dropped.ambiguous + summary.dropped.collectives;
        let is_understood =
            self.surveys.iter().all(|survey| survey.objects.init.is_none_or(|init| init.insight == Insight::Objects));
        let has_all_ranks = groups.iter().all(|group| group.process.is_some());
        archive.set_property(
            c"OTF2::MPI_COMMUNICATION_COMPLETE",
            is_whole
                && !self.surveys.iter().any(|survey| survey.has_hidden_calls)
                && !self.source.metadata().any(|metadata| *metadata == Metadata::MissingCalls)
                && dropped == 0
                && is_understood
                && warnings::unknown_calls(self).is_empty()
                && has_all_ranks,
        )?;
        if dropped > 0 {
            archive.set_number(c"RTRACE::CALLS_WITHOUT_RECORDS", dropped as f64)?;
        }
        summary.overhead.map_or(Ok(()), |share| archive.set_number(c"RTRACE::OVERHEAD", share))?;
        let uncertainty = summary.clock_uncertainty.map(|time| time.as_secs_f64());
        uncertainty.map_or(Ok(()), |seconds| archive.set_number(c"RTRACE::CLOCK_UNCERTAINTY", seconds))?;
        definitions::write(self, refs, &written, &summary, archive.definitions()?)?;
        archive.close()?;
        Ok(summary)
    }
}
