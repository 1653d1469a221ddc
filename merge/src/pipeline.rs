//! The steps of a merge, in order.

use crate::{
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
use std::path::{Path, PathBuf};
use tracing::info;

/// The archive's parts: the folder of the locations' files, the global definitions, and the anchor that readers open.
pub const ARCHIVE_PARTS: [&str; 3] = ["traces", "traces.def", "traces.otf2"];

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Keep launchers and helper processes that make no MPI call.
    pub all_processes: bool,
    /// The spools are copies from a job that is still being recorded.
    pub is_snapshot: bool,
}

/// Writes `folder/traces.otf2`, which must not exist yet and is incomplete after an error. `progress` is called with
/// the share of the work that is done.
pub fn merge(spools: &[PathBuf], folder: &Path, options: Options, progress: &(dyn Fn(f64) + Sync)) -> Result<Summary> {
    let mut input = Input::open(spools, progress)?;
    input.is_snapshot = options.is_snapshot;
    let input = &input;
    let cannot_write = || "cannot write the archive";
    let scratch = &Scratch::new(folder).with_context(cannot_write)?;

    let survey_and_resolve = |first_collectives: &[FirstCollectives]| {
        let surveys = survey::all::<All>(input, first_collectives, scratch)?;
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
        &sync::match_and_fit(input, Matcher { tree: &input.tree, surveys, worlds, comms, scratch })?;
    info!(uncertainty = ?clocks.uncertainty, clocks.contradiction, "matched the messages and fitted the clocks");

    let locations = &Locations::assign(input, overviews, worlds, options.all_processes);
    let job = Job { input, scratch, overviews, surveys, worlds, comms, verdicts, clocks, locations };
    let summary = write::archive::<All>(&job, sources, folder).with_context(cannot_write)?;
    info!(folder = %folder.display(), events = summary.events, dropped = ?summary.dropped, "wrote the archive");
    Ok(summary)
}
