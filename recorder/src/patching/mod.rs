//! Puts probes into a process as patches: jumps to trampolines that call the preloaded library, and so take no trap.
//!
//! The recorder writes all patches, through `/proc/PID/mem`. It reads a function's patches from the process before it
//! changes them, so a fork or a reloaded library cannot mislead it.

mod areas;
mod patcher;
mod planner;
mod probe;
mod signal_frames;
mod suspension;
mod undo;

pub use areas::{AreaRows, has_areas};
pub use patcher::Patcher;
pub use planner::{Mode, PatchedFile};
pub use probe::Probe;
