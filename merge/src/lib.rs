//! Turns spools into an OTF2 archive. It touches neither BPF nor `/proc`, and its memory does not grow with the
//! number of events.
//!
//! Each process's calls are replayed twice. The first time surveys its communicators, messages and collectives. Those
//! are then resolved and matched across processes, and the second time writes what both sides agree on.

mod alignment;
mod call;
mod clock;
mod functions;
mod graph;
mod hosts;
mod languages;
mod locations;
mod matching;
mod profile;
mod replay;
mod resolve;
mod scratch;
mod stream;
mod summary;
mod survey;
mod tree;
mod worlds;
mod write;

pub use profile::{Line, Profile, profile};
pub use summary::{CallTotal, Dropped, Loss, Preemption, Stuck, Summary, list};

use anyhow::{Context, Result};
use rayon::prelude::*;
use rtrace_spool::Metadata;
use std::{
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

/// The archive's parts: the folder of the locations' files, the global definitions, and the anchor that readers open.
pub const ARCHIVE_PARTS: [&str; 3] = ["traces", "traces.def", "traces.otf2"];

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Keep launchers and helpers that make no MPI call.
    pub all_processes: bool,
}

/// What every stage reads.
struct Source<'a> {
    hosts: Vec<hosts::Host>,
    languages: languages::Languages,
    tree: tree::Tree,
    bytes_read: AtomicU64,
    bytes_to_read: u64,
    progress: &'a (dyn Fn(f64) + Sync),
}

impl Source<'_> {
    fn host(&self, process: &tree::Process) -> &hosts::Host {
        &self.hosts[process.host]
    }

    fn metadata(&self) -> impl Iterator<Item = &Metadata> {
        self.hosts.iter().flat_map(|host| &host.spool.metadata)
    }

    fn has_off_cpu(&self) -> bool {
        self.hosts.iter().any(|host| host.spool.has_off_cpu())
    }

    fn advance(&self, bytes: u64) {
        let read = self.bytes_read.fetch_add(bytes, Relaxed) + bytes;
        (self.progress)((read as f64 / self.bytes_to_read as f64).min(1.0));
    }
}

/// Writes `folder/traces.otf2`, which must not exist yet, and after an error is incomplete. `progress` is told the share that is done.
pub fn assemble(
    spools: &[PathBuf],
    folder: &Path,
    options: Options,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Summary> {
    let hosts = hosts::open(spools)?;
    let frames =
        hosts.iter().flat_map(|hosts::Host { spool, .. }| spool.callers().flat_map(|thread| spool.calls(thread)));
    let (bytes, tree) = (frames.map(|frame| frame.bytes()).sum::<u64>(), tree::Tree::read(&hosts)?);
    let languages = languages::Languages::new(&hosts[0].spool.metadata);
    let source = Source { hosts, languages, tree, bytes_read: AtomicU64::new(0), bytes_to_read: 2 * bytes, progress };
    let cannot_write = || "cannot write the archive";
    let scratch = scratch::Scratch::new(folder).with_context(cannot_write)?;

    let survey_all = |firsts: Vec<replay::Firsts>| {
        let processes = source.tree.processes.par_iter().zip(firsts);
        let surveys = processes
            .map(|(process, firsts)| survey::Survey::of(&source, process, firsts, &scratch))
            .collect::<Result<Vec<_>>>()?;
        let worlds = worlds::Worlds::find(&source, &surveys)?;
        anyhow::Ok((resolve::resolve(&source, &surveys, &worlds), surveys, worlds))
    };
    let first = survey_all(vec![replay::Firsts::default(); source.tree.processes.len()])?;
    let (comms, surveys, worlds) = alignment::align(&source.tree, &first.1, &first.0).map_or(Ok(first), survey_all)?;
    let matcher =
        matching::Matcher { tree: &source.tree, surveys: &surveys, worlds: &worlds, comms: &comms, scratch: &scratch };
    let (verdicts, clocks) = clock::match_and_fit(&source, matcher)?;
    let locations = locations::Locations::assign(&source, &surveys, &worlds, options);

    let job = write::Job {
        source: &source,
        scratch: &scratch,
        surveys: &surveys,
        worlds: &worlds,
        comms: &comms,
        verdicts: &verdicts,
        clocks: &clocks,
        locations: &locations,
        message_kinds: write::rules(&source.hosts[0].spool.metadata),
    };
    job.write(folder).with_context(cannot_write)
}
