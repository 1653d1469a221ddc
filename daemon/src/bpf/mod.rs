//! The BPF side of the helper: loads the programs, links them to instructions, and writes their maps.

mod btf;
mod closing;
mod control;
mod features;
mod link;
mod maps;
mod multi;
mod probes;
mod programs;
mod return_probes;
mod rings;
mod single;
mod syscall;

pub use closing::{await_background_closes, close, close_in_background};
pub use control::PendingStops;
pub use features::{filters_by_process, has_probes, has_single_probes};
pub use link::{Link, Scope};
pub use maps::Plain;
pub use probes::{ProbeOptions, Probes};
pub use programs::{Program, Programs};
pub use return_probes::return_probes_are_safe;
pub use rings::are_freed;
