//! Decides which files in system folders are the job's application. `-f '*'` looks into those, and leaves out the tools
//! and interpreters that a job script runs.

use super::origin::Origin;
use object::elf::{DT_NEEDED, DT_SONAME};
use rtrace_binary::elf::{Binary, DebugFiles};
use rustc_hash::FxHashSet;
use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

#[derive(Default)]
pub struct Applications {
    /// Installed files that count as the job's own.
    files: FxHashSet<PathBuf>,
    /// The sonames of the libraries that those programs link with.
    needed: FxHashSet<String>,
    /// The names of the job's programs that have no symbols, wherever they are.
    stripped: BTreeSet<String>,
}

/// Checks the file name too, because a plugin may have no soname.
pub fn is_program(binary: &Binary) -> bool {
    let name = binary.name();
    !binary.with(|image| image.is_shared_library()) && !name.ends_with(".so") && !name.contains(".so.")
}

impl Applications {
    /// An installed program is an application if it uses MPI or has symbols, which system tools lack. Its libraries
    /// that call MPI count too, because LAMMPS and GROMACS, for example, have their code in a library.
    pub fn examine(&mut self, binary: &mut Binary, debug_files: &DebugFiles) {
        let origin = Origin::of(&binary.path);
        if origin > Origin::Installed {
            return;
        }
        let calls_mpi =
            binary.with(|image| image.imports().any(|name| name.starts_with("MPI_") || name.starts_with("mpi_")));
        let strings = |binary: &Binary, tag| {
            binary.with(|image| image.dynamic_strings(tag).map(String::from).collect::<Vec<_>>())
        };
        if !is_program(binary) {
            if calls_mpi && strings(binary, DT_SONAME).iter().any(|name| self.needed.contains(name)) {
                self.files.insert(binary.path.clone());
            }
            return;
        }
        binary.add_debug_file(debug_files);
        let (needed, is_stripped) = (strings(binary, DT_NEEDED), binary.with_symbols(|symbols| symbols.is_stripped()));
        let is_mpi = |name: &String| name.starts_with("libmpi") || name.contains("_mpi");
        if origin == Origin::Installed && (calls_mpi || needed.iter().any(is_mpi) || !is_stripped) {
            self.files.insert(binary.path.clone());
            self.needed.extend(needed);
        }
        if is_stripped && self.origin(&binary.path) == Origin::Own {
            self.stripped.insert(binary.name());
        }
    }

    pub fn origin(&self, path: &Path) -> Origin {
        if self.files.contains(path) { Origin::Own } else { Origin::of(path) }
    }

    pub fn stripped(&self) -> impl Iterator<Item = &String> {
        self.stripped.iter()
    }
}
