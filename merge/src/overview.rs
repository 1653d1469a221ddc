//! What the first pass finds out about a process that is not specific to one source.

use crate::tree::Switch;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

/// Threads are given by their indexes in `Process::threads`.
#[derive(Default, Serialize, Deserialize)]
pub struct Overview {
    /// The threads that have something to show, and so get a location.
    pub active_threads: FxHashSet<usize>,
    /// The threads that get a location if their process has one.
    pub working_threads: FxHashSet<usize>,
    /// The threads that the MPI library has started.
    pub mpi_threads: FxHashSet<usize>,
    /// The names that a runtime has given to threads.
    pub thread_names: FxHashMap<usize, String>,
    /// The runtimes that the process has run, as in `Language::runtime`.
    pub runtimes: FxHashSet<u8>,
    /// The times at which the process's annotations paused or resumed the recording.
    pub switches: Vec<Switch>,
}
