//! The second pass: writes each process's events, in parallel, and then the global definitions.

mod definitions;
mod overhead;
mod process;
mod summarise;

use crate::{
    division::Division,
    job::Job,
    locations::Group,
    output::{DefinitionWriter, Registry},
    source::Source,
    summary::Summary,
};
use anyhow::Result;
use rayon::prelude::*;
use rtrace_otf2::Archive;
use std::path::Path;

/// Returns `None` except at the root.
pub fn archive<S: Source>(
    division: &Division<'_>,
    job: &Job<'_>,
    surveys: Vec<S::Survey>,
    folder: &Path,
) -> Result<Option<Summary>> {
    let (mut registry, groups) = (Registry::new(), &job.locations.groups);
    let mut sources = S::define(job, surveys, &mut registry);
    for group in groups {
        registry.threaded.extend((group.threads.len() > 1).then_some(group.id));
        let Some(program) = group.process.map(|process| job.input.tree.program(process)) else { continue };
        registry.strings.extend([&program.path].into_iter().chain(program.arguments.iter().skip(1)).cloned());
    }
    let locations = groups.iter().map(|group| group.threads.len()).sum();
    tracing::debug!(locations, regions = registry.regions.len(), "writing the events");
    let (world, is_root) = (division.world, division.world.is_root());
    let archive = match is_root {
        true => Archive::create(folder, concat!("rtrace ", env!("CARGO_PKG_VERSION")), locations),
        false => Ok(Archive::join(folder, world.rank(), locations)),
    };
    let (archive, is_own) = (world.agree(archive.map_err(Into::into))?, &division.is_own);
    let is_own = |group: &&Group| group.process.map_or(is_root, |process| is_own[process.0]);
    let write = |group: &Group| Ok((group.id, process::write(job, &sources, &registry, &archive, group)?));
    let own = groups.par_iter().filter(is_own).map(write).collect::<Result<Vec<_>>>();
    let close_unless_root =
        |own| if is_root { Ok((own, Some(archive))) } else { Ok(archive.close().map(|()| (own, None))?) };
    let (own, archive) = world.agree(own.and_then(close_unless_root))?;
    let mut totals = world.gather(own)?;
    sources.gather(world)?;
    let Some(mut archive) = archive else { return Ok(None) };
    totals.sort_by_key(|&(id, _)| id);
    let totals: Vec<_> = totals.into_iter().map(|(_, totals)| totals).collect();
    let summary = summarise::summarise(job, &sources, &registry, &totals);

    sources.set_properties(job, &summary, &mut archive)?;
    summary.overhead.map_or(Ok(()), |share| archive.set_number(c"RTRACE::OVERHEAD", share))?;
    (summary.stalls > 0.0).then(|| archive.set_number(c"RTRACE::STALLS", summary.stalls)).transpose()?;
    summary.expired.map_or(Ok(()), |time| archive.set_number(c"RTRACE::EXPIRED", time.as_secs_f64()))?;
    let uncertainty = summary.clock_uncertainty.map(|time| time.as_secs_f64());
    uncertainty.map_or(Ok(()), |seconds| archive.set_number(c"RTRACE::CLOCK_UNCERTAINTY", seconds))?;
    definitions::write(job, &sources, &totals, &summary, DefinitionWriter::new(registry, archive.definitions()?))?;
    archive.close()?;
    Ok(Some(summary))
}
