//! The results from which the report, the page and the exports are all made.

use crate::{
    critical_path::{self, Segment},
    messages::{self, Message},
    tasks::Tasks,
    trace::{self, Detail, EndRef, Trace},
    waits::{self, Wait},
};
use anyhow::Result;
use std::path::Path;

/// A trace, and the relations between its locations.
pub struct Analysis {
    pub(crate) trace: Trace,
    /// Indexed by the receiving process.
    pub(crate) messages: Vec<Vec<Message>>,
    /// Indexed by location, and there sorted by end.
    pub(crate) waits: Vec<Vec<Wait>>,
    pub(crate) critical_path: Vec<Segment>,
    pub(crate) tasks: Tasks,
    /// What kept the search for wait states from being complete.
    pub(crate) wait_warnings: Vec<String>,
}

impl Analysis {
    /// `archive` is an anchor file, or a folder that contains one.
    pub fn of(archive: &Path, detail: Detail) -> Result<Self> {
        let trace = trace::read(archive, detail)?;
        let messages = messages::match_all(&trace);
        let mut wait_warnings = vec![];
        let waits = waits::find(&trace, &messages, &mut wait_warnings);
        let critical_path = critical_path::follow(&trace, &waits);
        let tasks = Tasks::of(&trace);
        tracing::info!(
            messages = messages.iter().map(Vec::len).sum::<usize>(),
            waits = waits.iter().map(Vec::len).sum::<usize>(),
            tasks = tasks.0.len(),
            "analysed the trace"
        );
        Ok(Self { trace, messages, waits, critical_path, tasks, wait_warnings })
    }

    /// For each location, the receive that matches each of its sends.
    pub(crate) fn receives(&self) -> Vec<Vec<Option<EndRef>>> {
        let mut all: Vec<_> = self.trace.timelines.iter().map(|timeline| vec![None; timeline.sends.len()]).collect();
        for &Message { send, receive } in self.messages.iter().flatten() {
            all[send.location as usize][send.nth as usize] = Some(receive);
        }
        all
    }
}
