//! Records a job: decides which probes go into the programs and libraries that it loads, and drains the probes' rings to
//! a spool. Its keeper does what needs privilege. `docs/architecture.md` gives the reasons for the way it does so.

mod adopt;
mod attach;
mod calls;
mod drain;
mod elf;
mod fast;
mod functions;
mod hold;
mod journal;
mod keeper;
mod launch;
mod layouts;
pub mod limits;
pub mod list;
mod namer;
mod observe;
mod orders;
mod recorder;
mod room;
mod runtimes;
mod select;
mod x86_64;

pub use elf::DebugFiles;
pub use fast::Preload;
pub use orders::Remote;
pub use recorder::{Job, Membership, Options, Recorder, Recording};
pub use rtrace_keeper::{Metric, requirements};
pub use runtimes::{Language, MessageKinds};
pub use select::{Pattern, Selection, UsdtRule};
