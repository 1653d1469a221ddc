//! The MPI libraries that the tests run.

use std::{env, path::PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mpi {
    OpenMpi4,
    Mpich4,
    OpenMpi5,
    Mpich5,
    /// MPICH 5 through the standard ABI.
    Standard,
}

/// Where `cargo xtask test --conda` has put conda-forge's builds.
pub(crate) fn conda() -> Option<PathBuf> {
    env::var_os("RTRACE_TEST_CONDA").map(PathBuf::from)
}

impl Mpi {
    pub const DEBIAN: [Self; 2] = [Self::OpenMpi4, Self::Mpich4];

    /// Each is named as its turn comes, so that a failure says which it was.
    pub fn all() -> impl Iterator<Item = Self> {
        let newer = conda().map(|_| [Self::OpenMpi5, Self::Mpich5, Self::Standard]);
        Self::DEBIAN.into_iter().chain(newer.into_iter().flatten()).inspect(|mpi| println!("with {mpi:?}"))
    }

    pub fn is_open_mpi(self) -> bool {
        matches!(self, Self::OpenMpi4 | Self::OpenMpi5)
    }

    fn prefix(self) -> Option<PathBuf> {
        match self {
            Self::OpenMpi4 | Self::Mpich4 => None,
            Self::OpenMpi5 => Some(conda()?.join("openmpi")),
            Self::Mpich5 | Self::Standard => Some(conda()?.join("mpich")),
        }
    }

    /// The path of `mpicc`, `mpirun` and their like.
    pub fn tool(self, name: &str) -> String {
        let suffix = if self == Self::Standard && name.starts_with("mpic") { "_abi" } else { "" };
        match self.prefix() {
            Some(prefix) => format!("{}/bin/{name}{suffix}", prefix.display()),
            None => format!("{name}.{}", if self.is_open_mpi() { "openmpi" } else { "mpich" }),
        }
    }

    pub fn link_flags(self) -> Option<String> {
        self.prefix().map(|prefix| format!("-Wl,-rpath,{}/lib", prefix.display()))
    }

    pub fn library(self) -> String {
        let name = match self {
            Self::OpenMpi4 | Self::OpenMpi5 => "libmpi.so.40",
            Self::Mpich4 => "libmpich.so.12",
            Self::Mpich5 => "libmpi.so.12",
            Self::Standard => "libmpi_abi.so",
        };
        self.prefix().map_or(name.into(), |prefix| format!("{}/lib/{name}", prefix.display()))
    }

    /// Keeps the job's traffic on shared memory, and on loopback between worlds.
    pub fn launcher(self, ranks: usize) -> String {
        let options = match self {
            Self::OpenMpi4 => "--oversubscribe --mca btl self,vader,tcp --mca btl_tcp_if_include lo",
            Self::OpenMpi5 => "--oversubscribe --mca btl self,sm,tcp --mca btl_tcp_if_include lo",
            _ => "",
        };
        format!("{} {options} -n {ranks}", self.tool("mpirun"))
    }
}

pub const ENVIRONMENT: [(&str, &str); 11] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_pml", "^ucx"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ("UCX_TLS", "self,sm"),
    ("OMPI_CC", "gcc"),
    ("OMPI_CXX", "g++"),
    ("OMPI_FC", "gfortran"),
    ("MPICH_CC", "gcc"),
    ("MPICH_CXX", "g++"),
    ("MPICH_FC", "gfortran"),
];
