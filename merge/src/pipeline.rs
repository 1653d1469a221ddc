//! The steps of a merge, in order.

use crate::{
    division::Division,
    input::Input,
    job::Job,
    locations::Locations,
    mpi::{alignment, matching::Matcher, replay::FirstCollectives, resolve, sync, worlds::Worlds},
    scratch::Scratch,
    sources::All,
    summary::Summary,
    survey::{self, Surveys},
    write,
};
use anyhow::{Context, Result};
use rtrace_parallel::World;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use tracing::info;

/// The archive's parts: the folder of the locations' files, the global definitions, and the anchor that readers open.
pub const ARCHIVE_PARTS: [&str; 3] = ["traces", "traces.def", "traces.otf2"];

const CANNOT_WRITE: &str = "cannot write the archive";

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Options {
    /// Keep launchers and helper processes that make no MPI call.
    pub all_processes: bool,
    /// The spools are copies from a job that is still being recorded.
    pub is_snapshot: bool,
}

/// Writes `folder/traces.otf2`, which must not exist yet and is incomplete after an error. `progress` is called with
/// the share of the work that is done.
pub fn merge(spools: &[PathBuf], folder: &Path, options: Options, progress: &(dyn Fn(f64) + Sync)) -> Result<Summary> {
    merge_together(&World::alone(), spools, folder, options, progress)?.context("the merge has no summary")
}

/// The same in all processes of a world, which must share the spools and the folder. Only the root gets the summary.
pub fn merge_together(
    world: &World,
    spools: &[PathBuf],
    folder: &Path,
    options: Options,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Option<Summary>> {
    // Each process reads its share of the events.
    let size = world.size() as f64;
    let progress = &|share: f64| progress((size * share).min(1.0));
    let mut input = world.agree(Input::open(spools, progress))?;
    input.is_snapshot = options.is_snapshot;
    let scratch = world.agree(Scratch::new(folder, world).context(CANNOT_WRITE))?;
    let summary = in_steps(&Division::new(world, &input), &input, &scratch, folder, options);
    let summary = world.agree(summary)?;
    world.agree(scratch.remove().context(CANNOT_WRITE)).map(|()| summary)
}

fn in_steps(
    division: &Division<'_>,
    input: &Input<'_>,
    scratch: &Scratch,
    folder: &Path,
    options: Options,
) -> Result<Option<Summary>> {
    let survey_and_resolve = |first_collectives: &[FirstCollectives]| {
        let surveys = survey::all::<All>(division, input, first_collectives, scratch)?;
        let worlds = Worlds::find(input, &surveys.mpi)?;
        let comms = resolve::resolve(input, &surveys.mpi, &worlds);
        info!(
            worlds = worlds.worlds.len(),
            ranks = worlds.members().len(),
            comms = comms.all.len(),
            "surveyed the processes"
        );
        anyhow::Ok((surveys, worlds, comms))
    };
    let mut found = survey_and_resolve(&vec![FirstCollectives::default(); input.tree.processes.len()])?;
    // After an attach, communicators can be resolved fully only once it is known which collectives belong together.
    if let Some(first_collectives) = alignment::align(input, &found.0.mpi, &found.2) {
        info!("aligned the collectives of the attached processes");
        found = survey_and_resolve(&first_collectives)?;
    }
    let (Surveys { overviews, mpi, sources }, worlds, comms) = found;
    let (overviews, surveys, worlds, comms) = (&overviews, &mpi, &worlds, &comms);

    let (verdicts, clocks) =
        &sync::match_and_fit(division, input, Matcher { tree: &input.tree, surveys, worlds, comms, scratch })?;
    info!(uncertainty = ?clocks.uncertainty, clocks.contradiction, "matched the messages and fitted the clocks");

    let locations = &Locations::assign(input, overviews, worlds, options.all_processes);
    let job = Job { input, scratch, overviews, surveys, worlds, comms, verdicts, clocks, locations };
    let summary = write::archive::<All>(division, &job, sources, folder).context(CANNOT_WRITE)?;
    if let Some(summary) = &summary {
        info!(folder = %folder.display(), events = summary.events, dropped = ?summary.dropped, "wrote the archive");
    }
    Ok(summary)
}
