//! Jobs on many hosts. The cluster's own launcher starts rtrace on each host, and a folder is all that the hosts share.

mod clocks;
mod exec;
mod hook;
mod injection;
mod launch_spec;
mod launcher;
mod launcher_options;
mod ld_audit;
mod rank_info;
mod run;
mod slurm;
mod spools;
mod step;

pub use exec::exec;
pub use hook::hook;
pub use launcher::Launcher;
pub use run::run;
pub use slurm::attach_to_job;
pub use step::{SlurmJob, report, tasks_on_this_host};
