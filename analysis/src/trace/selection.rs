//! The part of a run that the user has asked for.

use super::span::Span;
use std::ops::RangeInclusive;

#[derive(Clone, Default, PartialEq)]
pub struct Selection {
    /// Counted from the archive's first event.
    pub from_seconds: Option<f64>,
    pub to_seconds: Option<f64>,
    /// Indices of processes. Empty for all of them.
    pub ranks: Vec<RangeInclusive<u32>>,
}

/// A selection in the terms of one archive.
pub struct Filter {
    pub time: Span,
    /// Indexed by process.
    pub processes: Vec<bool>,
}

impl Filter {
    #[inline]
    pub fn has_time(&self, time: i64) -> bool {
        self.time.0 <= time && time <= self.time.1
    }

    pub fn has_process(&self, process: u32) -> bool {
        self.processes.get(process as usize) == Some(&true)
    }

    /// A message counts if either of its ends does. `time` is that of the send, if there is one.
    #[inline]
    pub fn has_message(&self, time: i64, sender: u32, receiver: u32) -> bool {
        self.has_time(time) && (self.has_process(sender) || self.has_process(receiver))
    }

    #[inline]
    pub fn clip(&self, (start, end): Span) -> Option<Span> {
        Some((start.max(self.time.0), end.min(self.time.1))).filter(|(start, end)| start <= end)
    }
}
