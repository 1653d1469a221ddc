//! The MPI calls that a job can make, judging by its files' imports.
//!
//! This matters only on kernels without `uprobe_multi`, where a probe on every MPI function would cost too much.

use rtrace_binary::elf::Image;
use rustc_hash::FxHashSet;
use std::ffi::CStr;

#[derive(Default)]
pub struct ReachableCalls {
    imported: FxHashSet<String>,
    /// MPI names among the strings of files that use `dlsym`.
    named: FxHashSet<String>,
    /// If false, every call counts as reachable.
    is_limited: bool,
    /// The job needs the probe on Open MPI's internal waits, which slows down collectives.
    pub has_waits: bool,
}

/// The part that a call's names in C and in all Fortran bindings have in common.
pub fn call_stem(name: &str) -> String {
    let name = name.to_lowercase();
    let suffixes = ["_large", "_f08ts", "_f08", "_cptr", "_c"];
    suffixes.iter().fold(name.trim_end_matches('_'), |name, suffix| name.strip_suffix(suffix).unwrap_or(name)).into()
}

impl ReachableCalls {
    pub fn new(is_limited: bool) -> Self {
        Self { is_limited, ..Self::default() }
    }

    /// Adds the calls of a file that is not part of MPI. Returns whether more calls are reachable than before.
    pub fn add(&mut self, image: &Image<'_>, bytes: &[u8]) -> bool {
        if !self.is_limited {
            return false;
        }
        let before = self.imported.len() + self.named.len();
        let is_call = |name: &&str| ["MPI_", "MPIX_", "mpi_", "mpix_"].iter().any(|start| name.starts_with(start));
        self.imported.extend(image.imports().filter(is_call).map(call_stem));
        if image.imports().any(|name| name == "dlsym") {
            let text = |at: usize| CStr::from_bytes_until_nul(&bytes[at..]).ok()?.to_str().ok();
            self.named.extend(memchr::memmem::find_iter(bytes, "MPI_").filter_map(text).map(call_stem));
        }
        self.imported.len() + self.named.len() > before
    }

    /// If the job imports no MPI initialiser, it has MPI linked in or uses `dlsym`, so every call is reachable.
    pub fn includes(&self, stem: &str) -> bool {
        let starts = ["mpi_init", "mpi_init_thread", "mpi_session_init"];
        self.imported.contains(stem)
            || self.named.contains(stem)
            || !starts.iter().any(|&start| self.imported.contains(start))
    }
}
