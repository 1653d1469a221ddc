//! Tells the user's own files from those that every job loads, so that a broad pattern stays useful.

use std::path::Path;

/// File name prefixes of language runtimes and of MPI's libraries.
const RUNTIMES: &str = "ld-linux libc. libc-2 libm. libm-2 libmvec libdl. librt. libpthread libutil. libnss_ libgcc_s \
                        libstdc++ libc++ libunwind libgfortran libquadmath libgomp libomp. libiomp libasan libtsan \
                        libubsan liblsan libatomic. libmpi. libmpi_ libmpich libmpifort libmpicxx libopen- libpmi \
                        libmca_ mca_ libprrte libevent libhwloc libucp. libucs. libuct libucm. libfabric \
                        libpsm libinfinipath libibverbs librdmacm libnl- libnuma libudev libz.";
const LAUNCHERS: [&str; 9] = ["mpirun", "mpiexec", "orte", "prte", "hydra_", "srun", "bash", "dash", "rtrace"];
const SYSTEM_FOLDERS: [&str; 7] = ["/usr/lib", "/usr/lib64", "/usr/bin", "/usr/sbin", "/lib", "/lib64", "/bin"];

/// Ordered from the user's code outwards. A pattern without `@LIBRARY` applies to files up to some point in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Own,
    /// Installed in a system folder.
    Installed,
    /// The runtime of a language, or part of MPI.
    Runtime,
    Launcher,
}

impl Origin {
    pub fn of(path: &Path) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_launcher = |start: &&str| {
            name.strip_prefix(start).is_some_and(|rest| matches!(rest, "" | "run" | "d") || rest.starts_with('.'))
                || start.ends_with('_') && name.starts_with(start)
        };
        if LAUNCHERS.iter().any(is_launcher) {
            Self::Launcher
        } else if name.contains(".so") && RUNTIMES.split_whitespace().any(|start| name.starts_with(start)) {
            Self::Runtime
        } else if SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder)) {
            Self::Installed
        } else {
            Self::Own
        }
    }
}
