//! Handles the helper's events. For most of them a thread of the job waits in a ptrace stop until the handler returns.

mod debuggers;
mod handler;

pub use handler::StopHandler;
