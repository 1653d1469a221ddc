//! Divides rtrace's own work among the processes that `mpirun` or `srun` has started. The cluster's MPI library is
//! loaded only then, so rtrace also starts where there is none.
//!
//! Code is written once against [`World`]. A process on its own is a world of one, in which nothing is serialised.

mod launch;
mod mpi;
mod threads;
mod world;

pub use launch::{Joined, join};
pub use threads::on_threads;
pub use world::World;
