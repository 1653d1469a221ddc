//! The results from which the report, the page and the exports are all made.

use crate::{
    critical_path::{self, Segment},
    messages::{self, Message},
    tasks::Tasks,
    threads::{self, Worker},
    trace::{self, Detail, EndRef, Trace},
    waits::{self, Waits},
};
use anyhow::Result;
use std::path::Path;

/// A trace, and the relations between its locations.
pub struct Analysis {
    pub(crate) trace: Trace,
    /// Indexed by the receiving process.
    pub(crate) messages: Vec<Vec<Message>>,
    pub(crate) waits: Waits,
    pub(crate) critical_path: Vec<Segment>,
    pub(crate) tasks: Tasks,
    pub(crate) workers: Vec<Worker>,
}

impl Analysis {
    /// `archive` is an anchor file, or a folder that contains one.
    pub fn of(archive: &Path, detail: Detail) -> Result<Self> {
        let trace = trace::read(archive, detail)?;
        let messages = messages::match_all(&trace);
        let waits = waits::find(&trace, &messages);
        let critical_path = critical_path::follow(&trace, &waits.all);
        let tasks = Tasks::of(&trace);
        tracing::info!(
            messages = messages.iter().map(Vec::len).sum::<usize>(),
            waits = waits.all.iter().map(Vec::len).sum::<usize>(),
            tasks = tasks.0.len(),
            "analysed the trace"
        );
        let workers = threads::workers(&trace);
        Ok(Self { trace, messages, waits, critical_path, tasks, workers })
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
