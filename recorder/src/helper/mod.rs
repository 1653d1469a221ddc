//! The recorder's interface to the privileged helper.

mod connection;
mod links;
mod settings;

pub use connection::{HELPER_LOST, Helper, NoDaemon};
pub use links::{Link, Programs, Scope, close, close_later};
pub use rtrace_daemon::protocol::Site;
pub use settings::ProbeSettings;
