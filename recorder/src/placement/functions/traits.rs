//! Classifies a file by how its code can interfere with probes on functions, and by whether it calls MPI.

use crate::select::Origin;
use rtrace_binary::elf::Image;

#[derive(Clone, Copy, Default)]
pub struct FileTraits {
    pub calls_mpi: bool,
    /// The file has MPI's Fortran binding.
    pub is_binding: bool,
    /// The file's signal handlers may unwind or switch the stack of the code that they interrupt.
    pub unwinds_in_handlers: bool,
    /// The file's signal handlers may suspend the code that they interrupt, to run another fiber.
    pub switches_in_handlers: bool,
    /// The file has Go code, whose stacks have no room for a hook, or restartable sequences, which must stay in place.
    pub forbids_patches: bool,
    pub defines_mpi: bool,
}

impl FileTraits {
    pub fn of(image: &Image<'_>, origin: Origin) -> Self {
        let (mut traits, mut handles, mut leaves, mut switches) = (Self::default(), false, false, false);
        let own = (!image.is_shared_library()).then(|| image.functions().map(|symbol| symbol.name));
        for name in image.imports().chain(own.into_iter().flatten()) {
            traits.calls_mpi |= ["MPI_", "PMPI_", "mpi_", "pmpi_"].iter().any(|start| name.starts_with(start));
            handles |= name.ends_with("sigaction") || name.ends_with("signal") && !name.contains("cond");
            leaves |= name.starts_with("_Unwind_") || name.ends_with("context");
            leaves |= matches!(name, "__cxa_throw" | "pthread_exit" | "backtrace");
            switches |= name == "swapcontext";
            traits.unwinds_in_handlers |= name == "pthread_setcanceltype";
        }
        traits.is_binding = image.definitions().any(|symbol| symbol.is_function && symbol.name.starts_with("pmpi_"));
        // A runtime's own handlers end the process, or call none of the program's code.
        traits.unwinds_in_handlers = (traits.unwinds_in_handlers || handles && leaves) && origin < Origin::Runtime;
        traits.switches_in_handlers = handles && switches && origin < Origin::Runtime;
        traits.forbids_patches =
            [".go.buildinfo", ".gopclntab", "__rseq_cs"].iter().any(|name| image.has_section(name));
        traits.defines_mpi = image.definitions().any(|symbol| matches!(symbol.name, "PMPI_Init" | "MPI_Init"));
        traits
    }
}
