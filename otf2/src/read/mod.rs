//! An archive that is open for reading. Each error names the file that it lies in.

mod crash;
mod definitions;
mod events;

pub use crash::exit_on_crash;
pub use definitions::Definition;
pub use events::{Attributes, Envelope, Event, Values};

use crate::{LocationRef, callbacks, check, non_null};
use otf2_sys::*;
use std::{
    ffi::{CStr, CString},
    fs::File,
    os::unix::{ffi::OsStrExt, fs::FileExt},
    path::{Path, PathBuf},
    ptr::null_mut,
};

#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {cause}; copy the whole archive again, with its .def file and its folder", file.display())]
pub struct Error {
    file: PathBuf,
    cause: String,
}

pub struct Reader {
    reader: *mut OTF2_Reader,
    anchor: PathBuf,
}

// SAFETY: with locking callbacks set, the library allows calls on one reader from several threads.
unsafe impl Sync for Reader {}

/// `work` is given the most records that the file can hold: the library may go round in circles in a damaged one.
fn reading<T>(file: PathBuf, work: impl FnOnce(u64) -> crate::Result<T>) -> Result<T, Error> {
    let error = |cause: String| Error { file: file.clone(), cause };
    let bytes = file.metadata().map_err(|cause| error(cause.to_string()))?.len();
    callbacks::forget_faults();
    let damaged =
        |cause: &dyn std::fmt::Display| error(format!("it is damaged, or is no part of an OTF2 archive ({cause})"));
    crash::during(&damaged(&"libotf2 has crashed on it").to_string(), || work(bytes)).map_err(|cause| damaged(&cause))
}

/// The library takes the end of a file that is cut short for the end of its records.
fn check_end(file: &Path) -> Result<(), Error> {
    const END_OF_FILE: [u8; 2] = [2, 1];
    let (error, mut end) = (|cause: String| Error { file: file.into(), cause }, [0; 2]);
    let mut read = |file: File| match file.metadata()?.len().checked_sub(2) {
        Some(offset) => file.read_exact_at(&mut end, offset),
        None => Ok(()),
    };
    File::open(file).and_then(&mut read).map_err(|cause| error(cause.to_string()))?;
    if end == END_OF_FILE { Ok(()) } else { Err(error("it is cut short, or is no part of an OTF2 archive".into())) }
}

fn check_count(read: u64, expected: std::ops::Range<u64>) -> crate::Result {
    let cause = if read < expected.start {
        format!("it has {read} of {} records", expected.start)
    } else {
        "it has no end".into()
    };
    if expected.contains(&read) { Ok(()) } else { Err(crate::Error(cause)) }
}

impl Reader {
    pub fn open(anchor: &Path) -> Result<Self, Error> {
        reading(anchor.into(), |_| {
            let path = CString::new(anchor.as_os_str().as_bytes()).unwrap_or_default();
            // SAFETY: the library copies the path, and the callback table is static.
            unsafe {
                OTF2_Error_RegisterCallback(Some(callbacks::note_fault), null_mut());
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

    /// The global ones, in the order of the file.
    pub fn definitions(&self, mut visit: impl FnMut(Definition<'_>)) -> Result<(), Error> {
        check_end(&self.anchor.with_extension("def"))?;
        reading(self.anchor.with_extension("def"), |most| {
            let (mut read, mut expected) = (0, 0);
            // SAFETY: the reader is open, and `visit` outlives the reader of definitions.
            unsafe {
                let reader = non_null(OTF2_Reader_GetGlobalDefReader(self.reader))?;
                check(OTF2_Reader_GetNumberOfGlobalDefinitions(self.reader, &raw mut expected))?;
                definitions::register(reader, &mut visit)?;
                check(OTF2_GlobalDefReader_ReadDefinitions(reader, most, &raw mut read))?;
                check(OTF2_Reader_CloseGlobalDefReader(self.reader, reader))?;
            }
            check_count(read, expected..most)
        })
    }

    /// A location's local definitions and its events.
    fn files(&self, location: LocationRef) -> [PathBuf; 2] {
        ["def", "evt"].map(|kind| self.anchor.with_extension("").join(format!("{}.{kind}", location.0)))
    }

    /// Fails if a file of these locations is missing or cut short. Local definitions hold the clock's offsets and the
    /// mappings of references. A tracer may write none at all, so they are required only if that is known or some exist.
    pub fn check_files(
        &self,
        locations: impl Iterator<Item = LocationRef>,
        has_local_definitions: bool,
    ) -> Result<(), Error> {
        let files: Vec<_> = locations.map(|location| self.files(location)).collect();
        let has_local_definitions = has_local_definitions || files.iter().any(|[definitions, _]| definitions.exists());
        files.iter().flat_map(|both| &both[usize::from(!has_local_definitions)..]).try_for_each(|file| check_end(file))
    }

    /// For a location whose events lie outside the span that the global definitions give.
    pub fn wrong_times(&self, location: LocationRef) -> Error {
        let [definitions, file] = self.files(location);
        let cause = format!(
            "its times lie outside the run, so it, {} or {} is damaged or belongs to another archive",
            definitions.display(),
            self.anchor.with_extension("def").display()
        );
        Error { file, cause }
    }

    /// It must be called once, before any events are read.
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

    /// With the location's own references and clock mapped to the global ones. Returns their number, which must not be
    /// below `expected`.
    pub fn events(
        &self,
        location: LocationRef,
        expected: u64,
        mut visit: impl FnMut(u64, Event<'_>, Attributes<'_>),
    ) -> Result<u64, Error> {
        let [own, events] = self.files(location);
        if expected == 0 && !events.exists() {
            return Ok(0);
        }
        if own.exists() {
            // SAFETY: the reader is open, and the location is selected.
            reading(own, |most| unsafe {
                let (reader, mut read) = (non_null(OTF2_Reader_GetDefReader(self.reader, location.0))?, 0);
                check(OTF2_DefReader_ReadDefinitions(reader, most, &raw mut read))?;
                check(OTF2_Reader_CloseDefReader(self.reader, reader))?;
                check_count(read, 0..most)
            })?;
        }
        // SAFETY: as above, and `visit` outlives the reader of events.
        reading(events, |most| unsafe {
            let (reader, mut read) = (non_null(OTF2_Reader_GetEvtReader(self.reader, location.0))?, 0);
            events::register(reader, &mut visit)?;
            check(OTF2_EvtReader_ReadEvents(reader, most, &raw mut read))?;
            check(OTF2_Reader_CloseEvtReader(self.reader, reader))?;
            check_count(read, expected..most).map(|()| read)
        })
    }

    /// Dropping it frees nothing: the library may crash when it closes after a fault.
    pub fn close(self) {
        // SAFETY: it is not used again.
        unsafe { OTF2_Reader_Close(self.reader) };
    }
}

fn take_string(get: impl FnOnce(*mut *mut libc::c_char) -> OTF2_ErrorCode) -> Option<String> {
    let mut text = null_mut();
    // SAFETY: the library has allocated a terminated string for its caller to free.
    (get(&raw mut text) == OTF2_SUCCESS && !text.is_null()).then(|| unsafe {
        let copy = CStr::from_ptr(text).to_string_lossy().into_owned();
        libc::free(text.cast());
        copy
    })
}

/// # Safety
/// Unless `count` is 0, `start` points to so many elements.
unsafe fn slice<'a, T>(start: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller vouches for it.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, count) } }
}
