//! The analysis of MPI calls across processes: worlds, communicators, matching of messages, and clock offsets.
//!
//! It runs between the two passes over the events, because ranks decide the numbers of locations and messages decide
//! the clocks. `sources::mpi` writes its results to the archive.

pub mod alignment;
mod entries;
pub mod matching;
mod observation;
pub mod replay;
pub mod resolve;
pub mod survey;
pub mod sync;
pub mod worlds;

pub use entries::{Posted, StoredVerdict, Verdict};
