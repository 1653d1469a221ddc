//! Places the probes on MPI calls.
//!
//! An MPI library is copied, and the copy, with one set of links for the whole job, is mounted over the original. A
//! process that opened the original first, or has MPI linked statically, gets links of its own.

mod file_links;
mod files;
mod links;

pub use files::{CallFile, CallFiles};
pub use links::CallLinks;
