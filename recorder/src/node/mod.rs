//! The node agent: the one recorder that all ranks of a job on a host share, under `rtrace exec`.
//!
//! Each rank's supervisor connects to the host's control socket. The first one also forks the agent, and the last one
//! to finish waits for it. The socket for `rtrace pause` and `rtrace resume` is here too.

mod agent;
mod client;
mod control_socket;
mod messages;
pub mod pause;
mod rank_stderr;

pub use agent::{Setup, Spool};
pub use client::{Connection, JobKey, connect};
pub use messages::Greeting;
