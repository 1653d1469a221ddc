//! The harness of the end-to-end tests. It reads archives through `otf2-print` alone, and shares no code with rtrace.

mod archive;
mod checks;
mod cluster;
mod dice;
mod mpi;
mod running;
mod scene;
mod spans;
mod tools;
mod transcript;

pub use archive::{Archive, Event};
pub use cluster::Cluster;
pub use dice::Dice;
pub use mpi::Mpi;
pub use running::{Running, wait_until};
pub use scene::{Outcome, Scene, annotations, program, rtrace, rustc};
pub use spans::Span;
pub use tools::{builds, python, python_with_wheels, wheels};
