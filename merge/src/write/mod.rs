//! The second pass: writes each process's events, in parallel, and then the global definitions.

mod definitions;
mod overhead;
mod process;
mod summarise;

use crate::{
    job::Job,
    output::{DefinitionWriter, Registry},
    source::Source,
    summary::Summary,
};
use anyhow::Result;
use rayon::prelude::*;
use rtrace_otf2::Archive;
use std::path::Path;

pub fn archive<S: Source>(job: &Job<'_>, surveys: Vec<S::Survey>, folder: &Path) -> Result<Summary> {
    let (mut registry, groups) = (Registry::new(), &job.locations.groups);
    let sources = S::define(job, surveys, &mut registry);
    for group in groups {
        registry.threaded.extend((group.threads.len() > 1).then_some(group.id));
        let Some(program) = group.process.map(|process| job.input.tree.program(process)) else { continue };
        registry.strings.extend([&program.path].into_iter().chain(program.arguments.iter().skip(1)).cloned());
    }
    let locations = groups.iter().map(|group| group.threads.len()).sum();
    tracing::debug!(locations, regions = registry.regions.len(), "writing the events");
    let mut archive = Archive::create(folder, concat!("rtrace ", env!("CARGO_PKG_VERSION")), locations)?;
    let totals = groups
        .par_iter()
        .map(|group| process::write(job, &sources, &registry, &archive, group))
        .collect::<Result<Vec<_>>>()?;
    let summary = summarise::summarise(job, &sources, &registry, &totals);

    sources.set_properties(job, &summary, &mut archive)?;
    summary.overhead.map_or(Ok(()), |share| archive.set_number(c"RTRACE::OVERHEAD", share))?;
    (summary.stalls > 0.0).then(|| archive.set_number(c"RTRACE::STALLS", summary.stalls)).transpose()?;
    summary.expired.map_or(Ok(()), |time| archive.set_number(c"RTRACE::EXPIRED", time.as_secs_f64()))?;
    let uncertainty = summary.clock_uncertainty.map(|time| time.as_secs_f64());
    uncertainty.map_or(Ok(()), |seconds| archive.set_number(c"RTRACE::CLOCK_UNCERTAINTY", seconds))?;
    definitions::write(job, &sources, &totals, &summary, DefinitionWriter::new(registry, archive.definitions()?))?;
    archive.close()?;
    Ok(summary)
}
