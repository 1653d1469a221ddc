//! The trace, in the formats of other viewers. Times count from the archive's first event.

mod parquet;
mod perfetto;
mod starvz;
mod tables;

use crate::{
    Analysis,
    messages::{Message, Place},
};
use anyhow::Result;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// One file.
    Perfetto,
    /// These two are files in a folder, which must exist.
    Parquet,
    StarVz,
}

impl Analysis {
    pub fn export(&self, format: Format, path: &Path) -> Result<()> {
        match format {
            Format::Perfetto => perfetto::write(self, path),
            Format::Parquet => tables::write(self, path),
            Format::StarVz => starvz::write(self, path),
        }
    }

    /// For each location's sends, their receives.
    fn receives(&self) -> Vec<Vec<Option<Place>>> {
        let mut all: Vec<_> = self.trace.timelines.iter().map(|timeline| vec![None; timeline.sends.len()]).collect();
        for &Message { send, receive } in self.messages.iter().flatten() {
            all[send.location as usize][send.nth as usize] = Some(receive);
        }
        all
    }
}
