//! Waits for the locks of threads, and the sums over them.

use super::span::Visit;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy)]
pub struct LockWait {
    /// The waiting call, or the time that a sample stands for.
    pub visit: Visit,
    pub address: u64,
    /// A location, or `NONE`.
    pub holder: u32,
    pub is_sampled: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LockKey {
    pub address: u64,
    pub holder: u32,
    /// The waiting thread's stack, or `NONE` if the wait has no sample.
    pub context: u32,
    pub is_sampled: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LockSum {
    pub count: u64,
    pub time: i64,
    pub longest: Visit,
}
