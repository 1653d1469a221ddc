//! Classifies a file by its MPI symbols.

use crate::process::is_preloaded_library;
use rtrace_binary::elf::Image;
use std::path::Path;

#[derive(Clone, Copy, Debug, Default)]
pub struct MpiTraits {
    /// The file is an MPI library, has one linked in, or is a Fortran binding.
    pub defines_calls: bool,
    /// The file is a shared MPI library, so the in-process probes can redirect its calls.
    pub can_be_redirected: bool,
    pub calls_mpi: bool,
    /// The file has C++ or Rust code that can catch an exception.
    pub catches: bool,
    /// The file is a program that uses `ptrace`. A process can have only one tracer.
    pub debugs: bool,
}

impl MpiTraits {
    pub fn of(image: &Image<'_>, path: &Path) -> Self {
        if is_preloaded_library(path) {
            return Self::default();
        }
        let is_library = image.is_shared_library();
        let (mut traits, mut wraps) = (Self::default(), false);
        for name in image.imports() {
            traits.calls_mpi |= name.starts_with("MPI_") || name.starts_with("mpi_");
            traits.catches |= matches!(name, "__cxa_begin_catch" | "_Unwind_DeleteException");
            traits.debugs |= name == "ptrace" && !is_library;
            wraps |= name == "PMPI_Init";
        }
        for symbol in image.definitions().filter(|symbol| symbol.is_function) {
            match symbol.name {
                // A PMPI tool defines these too. Its calls are recorded in the library that it passes them on to.
                "MPI_Init" | "MPI_Init_thread" => traits.defines_calls |= !wraps,
                "PMPI_Init" | "PMPI_Init_thread" | "PMPI_Session_init" | "pmpi_comm_get_attr_" => {
                    traits.defines_calls = true
                }
                "__cxa_begin_catch" => traits.catches |= !is_library,
                _ => {}
            }
        }
        // An MPI library's own C++ code runs inside MPI calls, so it cannot catch an exception that leaves one.
        traits.calls_mpi = if traits.defines_calls { !is_library } else { traits.calls_mpi };
        // A library without "mpi" in its name has MPI linked into it, and calls it without the loader.
        let is_named_so = path.file_name().is_some_and(|name| name.to_string_lossy().contains("mpi"));
        traits.can_be_redirected = traits.defines_calls && is_library && is_named_so;
        traits
    }
}
