//! Writes the trace in the formats of other tools. Times are relative to the archive's first event.

mod parquet;
mod perfetto;
mod scan;
mod starvz;
mod tables;

pub use parquet::is_part;

use crate::{
    replay::{Matching, for_each_window},
    report,
    survey::Survey,
    waits::{Executed, Message},
};
use anyhow::Result;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Written to one file.
    Perfetto,
    /// Parquet and StarVZ exports are written into a folder, which must exist.
    Parquet,
    StarVz,
}

impl Survey<'_> {
    /// Needs a world of one. Returns the report's warnings.
    pub fn export(&self, format: Format, path: &Path) -> Result<Vec<String>> {
        tracing::info!(?format, path = %path.display(), "exporting");
        match format {
            Format::Perfetto => perfetto::write(self, path),
            Format::Parquet => tables::write(self, path),
            Format::StarVz => starvz::write(self, path),
        }
    }

    /// Visits, a window at a time, the messages that have a send and the work on GPUs. Returns the report's warnings.
    fn for_each_match(&self, mut visit: impl FnMut(&[Message], &[Executed]) -> Result<()>) -> Result<Vec<String>> {
        let mut matching = Matching::new(self, true);
        for_each_window(self, |mut pieces, window| {
            matching.add(&mut pieces, window)?;
            let mut messages = matching.take_messages();
            messages.retain(|message| message.send.is_some());
            messages.sort_by_key(|message| message.send.map(|send| (send.location, send.number)));
            visit(&messages, &matching.take_gpu_work())
        })?;
        Ok(report::warnings(&self.trace, &matching.finish()?))
    }

    fn for_each_message(&self, mut visit: impl FnMut(&Message) -> Result<()>) -> Result<Vec<String>> {
        self.for_each_match(|messages, _| messages.iter().try_for_each(&mut visit))
    }
}
