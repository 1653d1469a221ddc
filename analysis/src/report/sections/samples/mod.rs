//! The profile from the call-stack samples: by function, source line, call path and library, and for MPI calls.

mod call_paths;
mod functions;
mod places;
mod selection;

pub use call_paths::{SampledMpiCall, SampledPath};
pub use functions::{Caller, SampledFunction, ThreadSpread};
pub use places::{SampledLibrary, SampledLine};

use crate::{
    analysis::Analysis,
    trace::{ALWAYS, SampleKind},
    units::ratio,
};
use selection::Selection;
use serde::Serialize;

/// A library gets a note if this share of the running time is in its functions without a symbol.
const UNNAMED_SHARE: f64 = 0.02;
/// The samples' coverage gets a note below this share, if threads have run for `MIN_RUNNING_SECONDS` on average.
const MIN_COVERAGE: f64 = 0.8;
const MIN_RUNNING_SECONDS: f64 = 0.5;

#[derive(Serialize)]
pub struct Samples {
    pub count: u64,
    /// The number of threads that the figures are summed over.
    pub threads: usize,
    pub running_seconds: f64,
    /// In a sleep or in file I/O.
    pub blocked_seconds: f64,
    /// Blocked on a pipe, a socket, a lock or a child.
    pub waiting_seconds: f64,
    pub functions: Vec<SampledFunction>,
    pub lines: Vec<SampledLine>,
    /// Indexed by id. A path comes after its parent.
    pub call_paths: Vec<SampledPath>,
    pub libraries: Vec<SampledLibrary>,
    pub mpi_calls: Vec<SampledMpiCall>,
    /// What the samples lack, and how to get it.
    pub notes: Vec<String>,
}

impl Samples {
    pub fn seconds(&self) -> f64 {
        self.running_seconds + self.blocked_seconds + self.waiting_seconds
    }
}

pub fn compute(Analysis { trace, tree, .. }: &Analysis) -> Option<Samples> {
    let selection = &Selection::new(trace);
    let total = selection.threads.iter().flat_map(|(_, own)| own.values()).copied().reduce(|sum, more| sum + more)?;
    let [running_seconds, blocked_seconds, waiting_seconds] = SampleKind::ALL.map(|kind| total.of(kind));
    let libraries = places::libraries(trace, selection);
    let stripped = libraries.iter().filter(|library| !library.is_runtime);
    let stripped = stripped.filter(|library| library.unnamed_seconds > UNNAMED_SHARE * running_seconds).map(|library| {
        format!(
            "{} is stripped, so {:.0}% of the running time is known only by address; install its debug symbols, set \
             DEBUGINFOD_URLS, or record with --debug-file",
            library.path,
            100.0 * ratio(library.unnamed_seconds, running_seconds)
        )
    });
    // The scheduler's counts are for the whole run.
    let scheduling = trace.selected().map(|(location, _)| &trace.definitions.locations[location as usize].scheduling);
    let counted: f64 = scheduling.filter(|_| trace.filter.time == ALWAYS).map(|own| own.running as f64 / 1e9).sum();
    let is_patchy =
        running_seconds < MIN_COVERAGE * counted && counted >= MIN_RUNNING_SECONDS * selection.threads.len() as f64;
    let coverage = is_patchy.then(|| {
        format!("the samples cover only {:.0}% of the threads' running time", 100.0 * running_seconds / counted)
    });
    Some(Samples {
        count: total.samples,
        threads: selection.threads.len(),
        running_seconds,
        blocked_seconds,
        waiting_seconds,
        functions: functions::compute(trace, selection, running_seconds),
        lines: places::lines(trace, selection),
        call_paths: call_paths::top_down(trace, selection),
        mpi_calls: call_paths::mpi_calls(trace, tree),
        notes: stripped.chain(coverage).collect(),
        libraries,
    })
}
