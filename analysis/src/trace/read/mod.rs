//! Reads an OTF2 archive's anchor file and global definitions.

mod anchor;
mod definitions;
mod stacks;

pub use anchor::find as find_anchor;

use super::{
    model::Trace,
    paths::Paths,
    selection::{Filter, Selection},
    span::ALWAYS,
    summary::Summary,
};
use anyhow::{Result, bail};
use rtrace_otf2::read::{Files, Reader};
use std::path::Path;

/// Returns a trace without any events, whose filter does not limit the time yet.
pub fn open(archive: &Path, selection: &Selection) -> Result<(Trace, Files)> {
    let anchor = anchor::find(archive)?;
    let reader = Reader::open(&anchor)?;
    let (definitions, files) = (definitions::read(&reader)?, reader.files()?);
    let creator = reader.creator().unwrap_or_default();
    tracing::info!(anchor = %anchor.display(), creator, locations = definitions.locations.len(), "reading the archive");
    let [overhead, stalls, clock_uncertainty, unrecorded, expired] = [
        c"RTRACE::OVERHEAD",
        c"RTRACE::STALLS",
        c"RTRACE::CLOCK_UNCERTAINTY",
        c"RTRACE::CALLS_WITHOUT_RECORDS",
        c"RTRACE::EXPIRED",
    ]
    .map(|name| reader.property(name)?.parse().ok());
    reader.close();
    let (count, ranks) = (definitions.processes.len() as u32, &selection.ranks);
    if let Some(last) = ranks.iter().map(|range| *range.end()).max().filter(|&last| last >= count) {
        bail!("{} has no rank {last}: its last one is {}", anchor.display(), count.saturating_sub(1));
    }
    let is_selected = |process| ranks.is_empty() || ranks.iter().any(|range| range.contains(&process));
    let trace = Trace {
        anchor,
        creator,
        selection: selection.clone(),
        filter: Filter { time: ALWAYS, processes: (0..count).map(is_selected).collect() },
        summaries: vec![Summary::default(); definitions.locations.len()],
        definitions,
        paths: Paths::default(),
        origin: 0,
        start: 0,
        end: 0,
        overhead,
        stalls: stalls.unwrap_or(0.0),
        clock_uncertainty,
        expired,
        calls_without_records: unrecorded.unwrap_or(0.0) as u64,
    };
    Ok((trace, files))
}
