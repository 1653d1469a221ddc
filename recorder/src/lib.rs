//! Records a job: decides which probes go into the programs and libraries that it loads, and drains the probes' rings
//! to a spool. The privileged helper does everything that needs privilege.
//!
//! Start reading at `session`, which runs a recording, and at `sources`, which says what is recorded.
//! `docs/architecture.md` gives the reasons for the design.

mod arch;
mod async_io;
mod attach;
mod clock;
mod commands;
mod context;
mod drain;
mod fast;
mod helper;
pub mod inspect;
pub mod limits;
pub mod list;
mod mpi;
pub mod node;
mod options;
mod patching;
mod placement;
mod process;
mod sampling;
mod select;
mod session;
mod shared_memory;
mod sites;
mod sources;
mod spool;
mod stops;
mod symbolizer;

pub use commands::Remote;
pub use fast::Preload;
pub use options::{Job, Membership, Metric, Options, Probes};
pub use process::children_of;
pub use rtrace_binary::elf::DebugFiles;
pub use rtrace_daemon::requirements;
pub use rtrace_spool::DateOffset;
pub use sampling::Setup as Sampling;
pub use select::{Language, MessageKinds, Pattern, Selection, UsdtRule};
pub use session::{Recorder, Recording};
pub use spool::{Extent, Last};
