//! Finds wait states: the time that a thread loses until the rank or thread that it depends on arrives. The kinds follow
//! Scalasca, and `docs/report.md` defines them.
//!
//! Each matcher gets the operations that were posted in one window of time after another, and keeps those whose other
//! side is still to come.

mod collectives;
mod epochs;
mod gpu;
mod locks;
mod messages;
mod pending;
mod stealing;
mod teams;
mod totals;
mod wait;

pub use collectives::{Collectives, in_finalize};
pub use epochs::Epochs;
pub use gpu::{DeviceUse, Executed, Gpus};
pub use locks::{Locks, for_holder};
pub use messages::{Inbox, Message, Received};
pub use pending::{Jump, Pending, Released};
pub use teams::Teams;
pub use totals::WaitTotals;
pub use wait::{Found, Kind, Lost, Wait};
