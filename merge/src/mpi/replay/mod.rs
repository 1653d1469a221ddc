//! Replays one process's MPI calls: tracks its handles and requests, and turns each call into `Action`s.

mod action;
mod attached;
mod bytes;
mod collectives;
mod comms;
mod completion;
mod dispatch;
mod expired;
mod files;
mod groups;
mod handles;
mod ids;
mod messages;
mod objects;
mod requests;
mod state;
mod topology;
mod windows;

pub use action::*;
pub use ids::*;
pub use objects::*;
pub use state::Replay;
pub use topology::{Neighbours, Topology};
