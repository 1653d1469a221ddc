//! Says why a job is slow, and exports its trace for other viewers. It reads OTF2 alone, and so serves any tracer's
//! archives. `docs/report.md` defines the figures.

mod critical_path;
pub mod export;
mod messages;
mod names;
mod page;
pub mod report;
mod tasks;
mod trace;
mod waits;

pub use names::{CallSite, ShortNames};
pub use report::Report;
pub use rtrace_otf2::read::exit_on_crash;
pub use trace::Detail;

use anyhow::Result;
use std::path::Path;

/// A trace, and what follows from comparing its locations.
pub struct Analysis {
    trace: trace::Trace,
    /// By the receiving process.
    messages: Vec<Vec<messages::Message>>,
    /// By location, in the order of their ends.
    waits: Vec<Vec<waits::Wait>>,
    critical_path: Vec<critical_path::Stretch>,
    tasks: tasks::Tasks,
    warnings: Vec<String>,
}

impl Analysis {
    /// `archive` is an anchor file, or a folder that has one.
    pub fn of(archive: &Path, detail: Detail) -> Result<Self> {
        let trace = trace::Trace::read(archive, detail)?;
        let (messages, mut warnings) = (messages::pair(&trace), vec![]);
        let waits = waits::find(&trace, &messages, &mut warnings);
        let (critical_path, tasks) = (critical_path::follow(&trace, &waits), tasks::Tasks::of(&trace));
        Ok(Self { trace, messages, waits, critical_path, tasks, warnings })
    }
}

fn seconds(nanoseconds: i64) -> f64 {
    nanoseconds as f64 / 1e9
}

/// 0 of nothing.
fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}
