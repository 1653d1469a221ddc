//! The sections of a report. Each is a module with a result type and a function `compute(&Analysis)`.
//!
//! To add a section, write such a module, and then in this file declare it, give [`Report`] a field for it and fill the
//! field in `compute`. That puts it in `--json`. The text form is printed by `cli/src/report`.
//!
//! Field names are the JSON keys, so renaming one breaks users' scripts. A `rank` is an index into `processes`, which
//! for an MPI process equals its rank. Lists have the costliest entry first, unless they are ordered by rank.

mod binding;
mod counters;
mod critical_path;
mod efficiency;
mod files;
mod gpus;
mod hot_spot;
mod locks;
mod message_kinds;
mod preemption;
mod profile;
mod quality;
mod root_causes;
mod samples;
mod tasks;
mod traffic;
mod wait_states;

pub use binding::Binding;
pub use counters::Counter;
pub use critical_path::CriticalPath;
pub use efficiency::{Efficiencies, Efficiency, Factors};
pub use files::{FileFigures, FileTotal, FileUse, Pattern};
pub use gpus::GpuFigures;
pub use hot_spot::HotSpot;
pub use locks::LockFigures;
pub use message_kinds::MessageKinds;
pub use preemption::Preemption;
pub use profile::{PathProfile, Profile, RegionProfile, Spread};
pub use quality::Quality;
pub(crate) use root_causes::GpuPart;
pub use root_causes::RootCause;
pub use samples::{
    Caller, SampledFunction, SampledLibrary, SampledLine, SampledMpiCall, SampledPath, Samples, ThreadSpread,
};
pub use tasks::TaskFigures;
pub use traffic::{SMALL_BYTES, Traffic};
pub(crate) use wait_states::kind_name;
pub use wait_states::{Cause, WaitState, WaitStates};

use super::{finding::Finding, place::Place, sum_scope::SumScope};
use crate::{
    analysis::Analysis,
    names::{CallSite, ShortNames},
    replay::Matched,
    sampled::{Work, pools},
    trace::{RegionKind, Selection, Trace},
    units::seconds,
};
use serde::Serialize;

#[derive(Serialize)]
pub struct Report {
    pub archive: String,
    pub creator: String,
    /// The figures are for the time from `start_seconds` after the archive's first event, and for `selected_ranks`.
    pub start_seconds: f64,
    pub seconds: f64,
    /// `None` for all of them.
    pub selected_ranks: Option<Vec<u32>>,
    pub events: u64,
    pub ranks: usize,
    pub locations: usize,
    /// Indexed by the `rank` that the sections use.
    pub processes: Vec<Process>,
    pub findings: Vec<Finding>,
    pub warnings: Vec<String>,
    pub root_causes: Vec<RootCause>,
    pub profile: Profile,
    pub samples: Option<Samples>,
    pub traffic: Traffic,
    pub io: Option<FileFigures>,
    pub gpus: Option<GpuFigures>,
    pub wait_states: WaitStates,
    pub locks: Vec<LockFigures>,
    pub critical_path: CriticalPath,
    pub efficiency: Option<Efficiencies>,
    pub tasks: Option<TaskFigures>,
    pub message_kinds: Vec<MessageKinds>,
    pub counters: Vec<Counter>,
    pub preemption: Option<Preemption>,
    pub bindings: Vec<Binding>,
    pub quality: Quality,
    #[serde(skip)]
    pub selection: Selection,
    /// The time between starting and ending MPI, or else all of it.
    #[serde(skip)]
    pub working_time: Place,
    #[serde(skip)]
    pub hot_spot: Option<HotSpot>,
    /// What the times of all regions are summed over.
    #[serde(skip)]
    pub region_sum: SumScope,
    /// What the times of MPI calls are summed over.
    #[serde(skip)]
    pub mpi_sum: SumScope,
    /// What waiting times are summed over.
    #[serde(skip)]
    pub wait_sum: SumScope,
    /// Short forms of the names of regions, callers and counters.
    #[serde(skip)]
    pub names: ShortNames,
}

#[derive(Serialize)]
pub struct Process {
    pub name: String,
    pub node: String,
}

/// Computes everything but the findings, which are derived from the sections.
pub(super) fn compute(analysis: &Analysis) -> Report {
    let (trace, definitions) = (analysis.trace, &analysis.trace.definitions);
    let work = Work::new(trace, &analysis.activities, &analysis.tree);
    let pools = pools(trace, &analysis.workers, &analysis.tree, &work);
    let pooled = pools.iter().flat_map(|pool| pool.members.iter().map(|member| member.location).chain([pool.master]));
    let selected = (0..).zip(&definitions.processes).filter(|&(process, _)| trace.filter.has_process(process));
    let traffic = traffic::compute(analysis);
    let mpi_sum = SumScope::of(trace, RegionKind::communicates);
    let profile = profile::compute(analysis);
    let counters = counters::compute(analysis);
    let quality = quality::compute(trace);
    let processes = (0..).zip(&definitions.processes);
    Report {
        archive: trace.anchor.display().to_string(),
        creator: trace.creator.clone(),
        start_seconds: seconds(trace.start - trace.origin),
        seconds: seconds(trace.end - trace.start),
        selected_ranks: (!trace.selection.ranks.is_empty())
            .then(|| selected.clone().map(|(process, _)| process).collect()),
        selection: trace.selection.clone(),
        working_time: Place::new(trace, None, trace.working_time().unwrap_or((trace.start, trace.end))),
        events: trace.selected().map(|(_, summary)| summary.events).sum(),
        ranks: selected.filter(|(_, process)| process.is_rank).count(),
        locations: trace.selected().count(),
        processes: processes
            .map(|(index, process)| Process { name: definitions.process_name(index), node: process.node.clone() })
            .collect(),
        findings: vec![],
        warnings: warnings(trace, &analysis.matched),
        names: short_names(trace, &profile, &counters),
        region_sum: SumScope::of(trace, |_| true),
        mpi_sum,
        wait_sum: mpi_sum
            .with_teams(analysis.selected_workers())
            .with_pools(trace, &pooled.collect::<Vec<_>>())
            .with_gpus(trace),
        root_causes: root_causes::compute(analysis, &work, &pools),
        profile,
        samples: samples::compute(analysis),
        traffic,
        io: files::compute(analysis),
        gpus: gpus::compute(analysis),
        locks: locks::compute(analysis),
        wait_states: wait_states::compute(analysis),
        critical_path: critical_path::compute(analysis),
        efficiency: efficiency::compute(analysis),
        tasks: tasks::compute(analysis),
        message_kinds: message_kinds::compute(analysis),
        counters,
        preemption: preemption::compute(analysis),
        bindings: binding::compute(analysis),
        quality,
        hot_spot: hot_spot::compute(analysis),
    }
}

pub(crate) fn warnings(trace: &Trace, matched: &Matched) -> Vec<String> {
    let differ = "a communicator's members differ in their collectives, so the later ones have no wait states";
    let all = traffic::warnings(trace, matched).chain(quality::compute(trace).warnings());
    all.chain(matched.collectives_differ.then(|| differ.into())).collect()
}

fn short_names(trace: &Trace, profile: &Profile, counters: &[Counter]) -> ShortNames {
    let regions = profile.regions.iter().map(|region| &*region.name);
    let sites = profile.call_paths.iter().filter_map(|path| path.call_site.as_deref());
    let callers = sites.map(|site| CallSite::parse(site).function);
    let sampled = trace.definitions.stacks.functions.iter().map(|function| &*function.name);
    ShortNames::for_tables(regions.chain(callers).chain(sampled).chain(counters.iter().map(|counter| &*counter.name)))
}
