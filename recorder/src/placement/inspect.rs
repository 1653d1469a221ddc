//! What a file's symbols say about it.

use crate::fast;
use rtrace_binary::elf::Image;
use std::path::Path;

#[derive(Clone, Copy, Debug, Default)]
pub struct Traits {
    /// It is an MPI library, holds one, or is its Fortran binding.
    pub defines_calls: bool,
    /// It is such a library, and its callers reach it through the loader.
    pub can_be_redirected: bool,
    pub calls_mpi: bool,
    /// It has C++ or Rust code that can catch an exception.
    pub catches: bool,
    /// It is a program that uses `ptrace`, which a process can be under only once.
    pub debugs: bool,
}

impl Traits {
    pub fn of(image: &Image<'_>, path: &Path) -> Self {
        if fast::is_own(path) {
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
                // A profiling tool defines the same names, and passes the calls on to the library, where they are seen.
                "MPI_Init" | "MPI_Init_thread" => traits.defines_calls |= !wraps,
                "PMPI_Init" | "PMPI_Init_thread" | "PMPI_Session_init" | "pmpi_comm_get_attr_" => {
                    traits.defines_calls = true
                }
                "__cxa_begin_catch" => traits.catches |= !is_library,
                _ => {}
            }
        }
        // A library's own C++ parts lie below its calls, not above them.
        traits.calls_mpi = if traits.defines_calls { !is_library } else { traits.calls_mpi };
        // Any other has MPI linked into it, and calls that directly.
        let is_named_so = path.file_name().is_some_and(|name| name.to_string_lossy().contains("mpi"));
        traits.can_be_redirected = traits.defines_calls && is_library && is_named_so;
        traits
    }
}
