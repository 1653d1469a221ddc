//! Stretches of time.

use serde::{Deserialize, Serialize};

/// A start and an end.
pub type Span = (i64, i64);

/// All times lie strictly within this, and their differences cannot overflow.
pub const ALWAYS: Span = (-(1 << 62) + 1, 1 << 62);

#[inline]
pub fn overlap(one: Span, other: Span) -> i64 {
    (one.1.min(other.1) - one.0.max(other.0)).max(0)
}

/// One visit to a region, from its Enter to its Leave.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Visit {
    pub start: i64,
    pub end: i64,
    pub path: u32,
}

impl Visit {
    pub fn span(&self) -> Span {
        (self.start, self.end)
    }

    pub fn length(&self) -> i64 {
        self.end - self.start
    }
}
