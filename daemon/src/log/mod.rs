//! The `tracing` subscriber of all of rtrace's processes. It is in this crate because the helper needs it too.
//!
//! Most processes write their lines to stderr. The helper and the node agent may outlive the job, and so must not keep
//! its stderr open. They put their lines in a queue, which [`MessageSocket`](crate::MessageSocket) sends along with its next message.

mod line;
mod output;
mod subscriber;

pub(crate) use line::Line;
pub use line::set_role;
pub(crate) use output::{AUDIT, Destination, emit, set_destination, take_queued};
pub use output::{filter, queue_lines, write_lines_to_stderr};
pub use subscriber::install;
pub use tracing_subscriber::filter::Targets as Filter;

/// The environment variable that has the filter.
pub const VARIABLE: &str = "RTRACE_LOG";
