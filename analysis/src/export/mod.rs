//! Writes the trace in the formats of other tools. Times are relative to the archive's first event.

mod parquet;
mod perfetto;
mod starvz;
mod tables;

use crate::analysis::Analysis;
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

impl Analysis {
    pub fn export(&self, format: Format, path: &Path) -> Result<()> {
        tracing::info!(?format, path = %path.display(), "exporting");
        match format {
            Format::Perfetto => perfetto::write(self, path),
            Format::Parquet => tables::write(self, path),
            Format::StarVz => starvz::write(self, path),
        }
    }
}
