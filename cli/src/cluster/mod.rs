//! Jobs on many hosts. The cluster's own launcher starts rtrace on each, and a folder is all that they share.

mod audit;
mod errand;
mod exec;
mod launcher;
mod options;
mod place;
mod slurm;
mod spools;
mod station;

pub use errand::carry_out;
pub use exec::exec;
pub use launcher::Launcher;
pub use slurm::attach_to_job;
