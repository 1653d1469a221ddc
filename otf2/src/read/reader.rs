//! An archive that is open for reading.

use super::{
    damage::{Error, check_count, check_end, reading},
    definitions::{self, Definition},
    events::{self, Attributes, Event},
    ffi::take_string,
};
use crate::{
    callbacks,
    error::{check, non_null},
    types::LocationRef,
};
use otf2_sys::*;
use std::{
    ffi::{CStr, CString},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    ptr::null_mut,
};

/// Call `definitions`, `check_files`, `select`, then `events` for each location, and `close`.
pub struct Reader {
    reader: *mut OTF2_Reader,
    anchor: PathBuf,
}

// SAFETY: with locking callbacks set, the library allows calls on one reader from several threads.
unsafe impl Sync for Reader {}

impl Reader {
    pub fn open(anchor: &Path) -> Result<Self, Error> {
        reading(anchor.into(), |_| {
            let path = CString::new(anchor.as_os_str().as_bytes()).unwrap_or_default();
            // SAFETY: the library copies the path, and the callback table is static.
            unsafe {
                let reader = non_null(OTF2_Reader_Open(path.as_ptr()))?;
                check(OTF2_Reader_SetLockingCallbacks(reader, &callbacks::LOCKING, null_mut()))?;
                check(OTF2_Reader_SetSerialCollectiveCallbacks(reader))?;
                Ok(Self { reader, anchor: anchor.into() })
            }
        })
    }

    pub fn creator(&self) -> Option<String> {
        // SAFETY: the reader is open.
        take_string(|to| unsafe { OTF2_Reader_GetCreator(self.reader, to) })
    }

    pub fn property(&self, name: &CStr) -> Option<String> {
        // SAFETY: the reader is open, and the name is terminated.
        take_string(|to| unsafe { OTF2_Reader_GetProperty(self.reader, name.as_ptr(), to) })
    }

    /// Visits the global definitions in file order.
    pub fn definitions(&self, mut visit: impl FnMut(Definition<'_>)) -> Result<(), Error> {
        check_end(&self.anchor.with_extension("def"))?;
        reading(self.anchor.with_extension("def"), |max_records| {
            let (mut read, mut expected) = (0, 0);
            // SAFETY: the reader is open, and `visit` outlives the reader of definitions.
            unsafe {
                let reader = non_null(OTF2_Reader_GetGlobalDefReader(self.reader))?;
                check(OTF2_Reader_GetNumberOfGlobalDefinitions(self.reader, &raw mut expected))?;
                definitions::register(reader, &mut visit)?;
                check(OTF2_GlobalDefReader_ReadDefinitions(reader, max_records, &raw mut read))?;
                check(OTF2_Reader_CloseGlobalDefReader(self.reader, reader))?;
            }
            check_count(read, expected..max_records)
        })
    }

    /// The paths of a location's local definitions and of its events.
    fn files(&self, location: LocationRef) -> [PathBuf; 2] {
        ["def", "evt"].map(|kind| self.anchor.with_extension("").join(format!("{}.{kind}", location.0)))
    }

    /// Fails if a file of these locations is missing or truncated. Local definitions contain the clock offsets and the
    /// mappings of references. Some tracers write none, so they are required only if `has_local_definitions` is set or
    /// some location has them.
    pub fn check_files(
        &self,
        locations: impl Iterator<Item = LocationRef>,
        has_local_definitions: bool,
    ) -> Result<(), Error> {
        let files: Vec<_> = locations.map(|location| self.files(location)).collect();
        let has_local_definitions = has_local_definitions || files.iter().any(|[definitions, _]| definitions.exists());
        files.iter().flat_map(|both| &both[usize::from(!has_local_definitions)..]).try_for_each(|file| check_end(file))
    }

    /// The error for a location whose events lie outside the time span that the global definitions state.
    pub fn wrong_times(&self, location: LocationRef) -> Error {
        let [definitions, file] = self.files(location);
        let cause = format!(
            "its times lie outside the run, so it, {} or {} is damaged or belongs to another archive",
            definitions.display(),
            self.anchor.with_extension("def").display()
        );
        Error { file, cause }
    }

    /// Selects the locations to read. Call it once, before `events`.
    pub fn select(&self, locations: impl IntoIterator<Item = LocationRef>) -> Result<(), Error> {
        // SAFETY: the reader is open.
        reading(self.anchor.clone(), |_| unsafe {
            locations
                .into_iter()
                .try_for_each(|location| check(OTF2_Reader_SelectLocation(self.reader, location.0)))?;
            check(OTF2_Reader_OpenDefFiles(self.reader))?;
            check(OTF2_Reader_OpenEvtFiles(self.reader))
        })
    }

    /// Visits a location's events, with references and timestamps translated to the global ones. Returns the number of
    /// events, and fails if there are fewer than `expected`.
    pub fn events(
        &self,
        location: LocationRef,
        expected: u64,
        mut visit: impl FnMut(u64, Event<'_>, Attributes<'_>),
    ) -> Result<u64, Error> {
        let [definitions, events] = self.files(location);
        if expected == 0 && !events.exists() {
            return Ok(0);
        }
        if definitions.exists() {
            // SAFETY: the reader is open, and the location is selected.
            reading(definitions, |max_records| unsafe {
                let reader = non_null(OTF2_Reader_GetDefReader(self.reader, location.0))?;
                let mut read = 0;
                check(OTF2_DefReader_ReadDefinitions(reader, max_records, &raw mut read))?;
                check(OTF2_Reader_CloseDefReader(self.reader, reader))?;
                check_count(read, 0..max_records)
            })?;
        }
        // SAFETY: as above, and `visit` outlives the reader of events.
        reading(events, |max_records| unsafe {
            let reader = non_null(OTF2_Reader_GetEvtReader(self.reader, location.0))?;
            let mut read = 0;
            events::register(reader, &mut visit)?;
            check(OTF2_EvtReader_ReadEvents(reader, max_records, &raw mut read))?;
            check(OTF2_Reader_CloseEvtReader(self.reader, reader))?;
            check_count(read, expected..max_records).map(|()| read)
        })
    }

    /// Frees the reader. Dropping it frees nothing, because libotf2 may crash if it closes a reader after an error.
    pub fn close(self) {
        // SAFETY: the reader is not used again.
        unsafe { OTF2_Reader_Close(self.reader) };
    }
}
