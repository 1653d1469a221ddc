//! Finds, checks and opens the files of an archive's locations.

use super::{
    damage::{Error, check_end, damaged},
    event_file::EventFile,
    local::Local,
};
use crate::types::LocationRef;
use std::{fs, path::PathBuf};

pub struct Files {
    pub(super) anchor: PathBuf,
    pub(super) event_chunk_bytes: u64,
    pub(super) definition_chunk_bytes: u64,
}

impl Files {
    /// The paths of a location's local definitions and of its events.
    fn paths(&self, location: LocationRef) -> [PathBuf; 2] {
        ["def", "evt"].map(|kind| self.anchor.with_extension("").join(format!("{}.{kind}", location.0)))
    }

    /// Local definitions contain the clock offsets and the mappings of references. Some tracers write none.
    pub fn has_local_definitions(&self, location: LocationRef) -> bool {
        self.paths(location)[0].exists()
    }

    /// Fails if a file of the location is missing or truncated. Reading fails if it has fewer events than `expected`.
    pub fn open(&self, location: LocationRef, expected: u64, needs_definitions: bool) -> Result<EventFile, Error> {
        let [definitions, events] = self.paths(location);
        let mut file = EventFile { path: None, local: Local::default(), chunk_bytes: self.event_chunk_bytes, expected };
        if expected == 0 && !events.exists() {
            return Ok(file);
        }
        if needs_definitions && expected > 0 || definitions.exists() {
            check_end(&definitions)?;
            let bytes = fs::read(&definitions);
            let bytes = bytes.map_err(|cause| Error { file: definitions.clone(), cause: cause.to_string() })?;
            file.local = Local::parse(&bytes, self.definition_chunk_bytes as usize)
                .ok_or_else(|| damaged(&definitions, "a record makes no sense"))?;
        }
        check_end(&events)?;
        Ok(EventFile { path: Some(events), ..file })
    }

    /// The error for a location whose events lie outside the time span that the global definitions state.
    pub fn wrong_times(&self, location: LocationRef) -> Error {
        let [definitions, file] = self.paths(location);
        let cause = format!(
            "its times lie outside the run, so it, {} or {} is damaged or belongs to another archive",
            definitions.display(),
            self.anchor.with_extension("def").display()
        );
        Error { file, cause }
    }

    /// The error for a location whose events differ between two readings.
    pub fn changed(&self, location: LocationRef) -> Error {
        let [_, file] = self.paths(location);
        Error { file, cause: "it has changed while it was read".into() }
    }
}
