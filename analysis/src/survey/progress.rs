//! Counts how much of the work on an archive is done.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The work is measured in passes over the archive.
pub struct Progress(AtomicU64);

const PER_PASS: f64 = 1e12;

impl Progress {
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    pub(crate) fn advance(&self, passes: f64) {
        self.0.fetch_add((passes * PER_PASS) as u64, Relaxed);
    }

    /// A report takes two passes, and an export three.
    pub fn passes(&self) -> f64 {
        self.0.load(Relaxed) as f64 / PER_PASS
    }
}

impl Default for Progress {
    fn default() -> Self {
        Self::new()
    }
}
