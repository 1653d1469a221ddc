//! The harness of the end-to-end tests. It reads archives only through `otf2-print` and shares no code with rtrace, so
//! a fault in rtrace cannot hide itself. A test starts by creating a [`Scene`].

mod arch;
mod archive;
mod checks;
mod cluster;
mod mpi;
mod rng;
mod running;
mod scene;
mod spans;
mod tools;
mod transcript;

pub use arch::{ARCH, slowdown};
pub use archive::{Archive, Event};
pub use cluster::Cluster;
pub use mpi::Mpi;
pub use rng::Rng;
pub use running::{Running, wait_until};
pub use scene::{Outcome, Scene, annotations, program, rtrace, rustc};
pub use spans::Span;
pub use tools::{builds, first_finding, python, python_with_wheels, wheels};
