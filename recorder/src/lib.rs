//! Records a job: decides which probes go into the programs and libraries that it loads, and drains the probes' rings to
//! a spool. Its helper does what needs privilege. `docs/architecture.md` gives the reasons for the way it does so.

mod attach;
mod calls;
mod drain;
mod fast;
mod functions;
mod helper;
mod journal;
mod launch;
mod layouts;
pub mod limits;
pub mod list;
mod namer;
pub mod node;
mod observe;
mod orders;
mod placement;
mod recorder;
mod room;
mod runtimes;
mod select;
mod stops;

pub use fast::Preload;
pub use orders::Remote;
pub use recorder::{Job, Membership, Options, Recorder, Recording};
pub use rtrace_binary::elf::DebugFiles;
pub use rtrace_daemon::{Metric, requirements};
pub use runtimes::{Language, MessageKinds};
pub use select::{Pattern, Selection, UsdtRule};
