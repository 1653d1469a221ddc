//! The MPI calls that a job can make, by what its files import. Only single probes are too dear to put on all.

use rtrace_binary::elf::Image;
use rustc_hash::FxHashSet;
use std::ffi::CStr;

#[derive(Default)]
pub struct Reach {
    imported: FxHashSet<String>,
    /// In the text of files that look functions up.
    named: FxHashSet<String>,
    is_limited: bool,
    /// The job needs the probe on Open MPI's own waits, which slows down its collectives.
    pub has_waits: bool,
}

/// What a call's names in C and in all Fortran bindings have in common.
pub fn stem(name: &str) -> String {
    let name = name.to_lowercase();
    let suffixes = ["_large", "_f08ts", "_f08", "_cptr", "_c"];
    suffixes.iter().fold(name.trim_end_matches('_'), |name, suffix| name.strip_suffix(suffix).unwrap_or(name)).into()
}

impl Reach {
    pub fn new(is_limited: bool) -> Self {
        Self { is_limited, ..Self::default() }
    }

    /// For a file that is no part of MPI. Returns whether more can be reached than before.
    pub fn add(&mut self, image: &Image<'_>, bytes: &[u8]) -> bool {
        if !self.is_limited {
            return false;
        }
        let before = self.imported.len() + self.named.len();
        let is_call = |name: &&str| ["MPI_", "MPIX_", "mpi_", "mpix_"].iter().any(|start| name.starts_with(start));
        self.imported.extend(image.imports().filter(is_call).map(stem));
        if image.imports().any(|name| name == "dlsym") {
            let text = |at: usize| CStr::from_bytes_until_nul(&bytes[at..]).ok()?.to_str().ok();
            self.named.extend(memchr::memmem::find_iter(bytes, "MPI_").filter_map(text).map(stem));
        }
        self.imported.len() + self.named.len() > before
    }

    /// A job that imports no way to start MPI has it linked in, or looks its functions up.
    pub fn includes(&self, stem: &str) -> bool {
        let starts = ["mpi_init", "mpi_init_thread", "mpi_session_init"];
        self.imported.contains(stem)
            || self.named.contains(stem)
            || !starts.iter().any(|&start| self.imported.contains(start))
    }
}
