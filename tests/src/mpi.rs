//! The MPI libraries that the tests run.

use std::{env, path::PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mpi {
    OpenMpi4,
    Mpich4,
    /// Open MPI 4 over UCX, as on InfiniBand.
    Ucx4,
    Intel,
    /// Open MPI 4 with its CM layer over libfabric, as on Omni-Path, Slingshot and EFA. Over TCP, some test programs
    /// hang with it even untraced, so `all` leaves it out.
    Cm4,
    OpenMpi5,
    Ucx5,
    /// MPICH 3.4, whose internal objects are those of Cray MPICH 8.
    Mpich3,
    Mpich5,
    Mvapich,
    /// MPICH 5 through the standard ABI.
    Standard,
}

/// Where `cargo xtask test --conda` has put conda-forge's builds.
pub(crate) fn conda() -> Option<PathBuf> {
    env::var_os("RTRACE_TEST_CONDA").map(PathBuf::from)
}

/// Where `cargo xtask test` has put Intel MPI.
pub(crate) fn intel() -> PathBuf {
    crate::rtrace().parent().unwrap().with_file_name("intel")
}

impl Mpi {
    pub const DEBIAN: [Self; 2] = [Self::OpenMpi4, Self::Mpich4];

    /// The installed libraries, or those listed in `RTRACE_TEST_MPI`. Each is printed as it is yielded, so the output
    /// of a failed test says which one failed.
    pub fn all() -> impl Iterator<Item = Self> {
        use Mpi::*;
        let more = conda().map(|_| [OpenMpi5, Ucx5, Mpich3, Mpich5, Mvapich, Standard]);
        let chosen = env::var("RTRACE_TEST_MPI").ok();
        let is_chosen = move |mpi: &Self| {
            chosen.as_ref().is_none_or(|names| names.split(',').any(|name| name == format!("{mpi:?}")))
        };
        let all = [OpenMpi4, Mpich4, Ucx4, Intel].into_iter().chain(more.into_iter().flatten());
        let all = all.filter(|&mpi| mpi != Intel || crate::ARCH.has_intel_mpi);
        all.filter(is_chosen).inspect(|mpi| println!("with {mpi:?}"))
    }

    pub fn is_open_mpi(self) -> bool {
        matches!(self, Self::OpenMpi4 | Self::Ucx4 | Self::Cm4 | Self::OpenMpi5 | Self::Ucx5)
    }

    pub fn has_sessions(self) -> bool {
        !matches!(self, Self::OpenMpi4 | Self::Ucx4 | Self::Ucx5 | Self::Cm4 | Self::Mpich3)
    }

    fn prefix(self) -> Option<PathBuf> {
        match self {
            Self::OpenMpi4 | Self::Ucx4 | Self::Cm4 | Self::Mpich4 => None,
            Self::Intel => Some(intel()),
            Self::OpenMpi5 | Self::Ucx5 => Some(conda()?.join("openmpi")),
            Self::Mpich3 => Some(conda()?.join("mpich3")),
            Self::Mpich5 | Self::Standard => Some(conda()?.join("mpich")),
            Self::Mvapich => Some(conda()?.join("mvapich")),
        }
    }

    /// The path of a tool such as `mpicc` or `mpirun`.
    pub fn tool(self, name: &str) -> String {
        let suffix = if self == Self::Standard && name.starts_with("mpic") { "_abi" } else { "" };
        match self.prefix() {
            Some(prefix) => format!("{}/bin/{name}{suffix}", prefix.display()),
            None => format!("{name}.{}", if self.is_open_mpi() { "openmpi" } else { "mpich" }),
        }
    }

    /// How many of `mpif.h`, `use mpi` and `use mpi_f08` work with Debian's gfortran, which cannot read modules from
    /// other compilers.
    pub fn fortran_bindings(self) -> usize {
        match self {
            Self::Standard => 0,
            Self::Intel | Self::Mpich3 | Self::Mpich5 | Self::Mvapich => 1,
            _ => 3,
        }
    }

    /// The number of threads that the library starts when it is loaded. They start outside any MPI call, and so get
    /// locations.
    pub fn own_threads(self) -> usize {
        (self == Self::Mvapich).into()
    }

    /// Whether rtrace can still find a blocked call's peer and tag, by analysing the library's machine code.
    pub fn keeps_arguments(self) -> bool {
        !matches!(self, Self::Intel | Self::Ucx4 | Self::Ucx5 | Self::Cm4)
    }

    pub fn compiler_flags(self) -> Option<String> {
        // conda-forge's MVAPICH never returns from `MPI_Dist_graph_create`, also when it is not traced.
        let quirk = if self == Self::Mvapich { " -DDIST_GRAPH_HANGS" } else { "" };
        self.prefix().map(|prefix| format!("-Wl,-rpath,{}/lib{quirk}", prefix.display()))
    }

    pub fn library(self) -> String {
        let name = match self {
            _ if self.is_open_mpi() => "libmpi.so.40",
            Self::Mpich4 => "libmpich.so.12",
            Self::Mvapich => "libmpi.so.0",
            Self::Standard => "libmpi_abi.so",
            _ => "libmpi.so.12",
        };
        self.prefix().map_or(name.into(), |prefix| format!("{}/lib/{name}", prefix.display()))
    }

    /// Keeps the job's traffic on shared memory, and on loopback between worlds.
    pub fn launcher(self, ranks: usize) -> String {
        let layer = match self {
            Self::Ucx4 | Self::Ucx5 => "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any",
            Self::Cm4 => "--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include 'tcp;ofi_rxm'",
            _ => "",
        };
        let options = match self {
            Self::OpenMpi5 | Self::Ucx5 => "--oversubscribe --mca btl self,sm,tcp --mca btl_tcp_if_include lo",
            _ if self.is_open_mpi() => "--oversubscribe --mca btl self,vader,tcp --mca btl_tcp_if_include lo",
            _ => "",
        };
        format!("{} {options} {layer} -n {ranks}", self.tool("mpirun"))
    }
}

pub const ENVIRONMENT: [(&str, &str); 13] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    // The launcher options for UCX and CM override this.
    ("OMPI_MCA_pml", "ob1"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ("UCX_TLS", "self,sm"),
    ("FI_TCP_IFACE", "lo"),
    ("I_MPI_FABRICS", "shm"),
    ("OMPI_CC", "gcc"),
    ("OMPI_CXX", "g++"),
    ("OMPI_FC", "gfortran"),
    ("MPICH_CC", "gcc"),
    ("MPICH_CXX", "g++"),
    ("MPICH_FC", "gfortran"),
];
