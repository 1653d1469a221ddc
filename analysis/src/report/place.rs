//! Where in the run to look.

use crate::{
    trace::{Span, Trace},
    units::seconds,
};
use serde::Serialize;

/// The times count from the archive's first event.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Place {
    pub start_seconds: f64,
    pub end_seconds: f64,
    /// `None` if it concerns all locations.
    pub location: Option<u32>,
}

impl Place {
    pub(crate) fn new(trace: &Trace, location: Option<u32>, (start, end): Span) -> Self {
        Self { start_seconds: seconds(start - trace.origin), end_seconds: seconds(end - trace.origin), location }
    }
}
