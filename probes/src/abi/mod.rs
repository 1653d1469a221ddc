//! The binary interfaces of MPI libraries. Each has a module with the values of its constants.

mod constants;
mod mpich;
mod open_mpi;
mod standard;

pub use constants::{Constants, FileModes, Predefined, Status, StatusLayout};
pub use standard::type_sizes as standard_type_sizes;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Abi {
    OpenMpi,
    /// Also Intel MPI, Cray MPICH and MVAPICH.
    Mpich,
    /// MPI 5's standard ABI.
    Standard,
}

impl Abi {
    pub fn constants(self) -> &'static Constants {
        match self {
            Self::OpenMpi => &open_mpi::CONSTANTS,
            Self::Mpich => &mpich::CONSTANTS,
            Self::Standard => &standard::CONSTANTS,
        }
    }
}
