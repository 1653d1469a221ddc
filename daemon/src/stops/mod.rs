//! The job under `ptrace`: attaching to it, keeping track of its threads, and hiding the side effects of being traced.

mod attach;
pub mod interruptions;
pub mod ptrace;
mod suspend;
mod tasks;
mod thread_status;
mod throttle;
mod tracee;

pub use attach::attach;
pub use suspend::{redirect, suspend, with_own_suspension};
pub use tasks::{NewTask, Tasks};
pub use thread_status::has_ended;
pub use throttle::Throttle;
pub use tracee::{RemoteCall, Tracee};
