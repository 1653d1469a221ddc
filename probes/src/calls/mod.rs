//! The single description of MPI's calls. The probes' plans and the merge both derive from it.
//!
//! To give a call's arguments a meaning, add the call to `table`.

mod names;
mod plan;
mod role;
mod signature;
mod table;

pub use names::{FORTRAN_ONLY, POLLS, call_name, changes_types, hazards_of, is_trivial, needs_no_record};
pub use role::*;
pub use signature::{Arg, Signature};
