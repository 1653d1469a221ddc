//! Memory ordering for the memory that the recorder shares with the preloaded library. It is right for processors that
//! reorder loads and stores, and costs nothing on those that do not.

use std::sync::atomic::{Ordering, fence};

/// For loads. Everything that the job wrote before it published a value, such as a ring's head, is visible afterwards.
pub const READ_SHARED: Ordering = Ordering::Acquire;
/// For stores. The recorder has finished reading a part of a ring before the job sees the tail move past that part.
pub const WRITE_SHARED: Ordering = Ordering::Release;
/// For the flags in the control block, which all threads must see change in the same order.
pub const SYNC_SHARED: Ordering = Ordering::SeqCst;

/// Keeps later loads from being done before earlier loads, such as the second reading of a version before the copy.
pub fn acquire_fence() {
    fence(Ordering::Acquire);
}

/// Keeps later stores from being done before earlier ones, including those that a system call makes for this thread.
pub fn release_fence() {
    fence(Ordering::Release);
}
