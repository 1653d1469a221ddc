//! An archive that is open for writing.

use crate::{
    callbacks,
    definitions::Definitions,
    error::{Error, Result, capture_errors, check, first_error, non_null},
    events::Events,
    types::LocationRef,
};
use otf2_sys::*;
use std::{
    ffi::{CStr, CString},
    os::unix::ffi::OsStrExt,
    path::Path,
    ptr::null_mut,
};

/// The smallest chunk size that libotf2 allows. Larger chunks are slower with many locations.
const CHUNK_BYTES: u64 = 256 << 10;
const LARGEST_CHUNK_BYTES: u64 = 16 << 20;

/// Call `close` to finish the archive. Dropping it leaves incomplete files, because libotf2 may crash if it closes an
/// archive after a failed write.
pub struct Archive(*mut OTF2_Archive);

// SAFETY: with locking callbacks set, the library allows calls on one archive from several threads.
unsafe impl Sync for Archive {}

fn c_string(bytes: &[u8]) -> Result<CString> {
    CString::new(bytes).map_err(|error| Error(error.to_string()))
}

impl Archive {
    /// Creates `folder/traces.otf2` and the files that belong to it. `largest_group` is the number of members of the
    /// largest group to be defined: a definition must fit in one chunk, and the chunk size is fixed here.
    pub fn create(folder: &Path, creator: &str, largest_group: usize) -> Result<Self> {
        let (folder, creator) = (c_string(folder.as_os_str().as_bytes())?, c_string(creator.as_bytes())?);
        let definition_chunk = (10 * largest_group as u64).next_power_of_two().clamp(CHUNK_BYTES, LARGEST_CHUNK_BYTES);
        capture_errors();
        // SAFETY: the library copies the strings, and the callback tables are static.
        unsafe {
            let archive = non_null(OTF2_Archive_Open(
                folder.as_ptr(),
                c"traces".as_ptr(),
                OTF2_FILEMODE_WRITE as OTF2_FileMode,
                CHUNK_BYTES,
                definition_chunk,
                OTF2_SUBSTRATE_POSIX as OTF2_FileSubstrate,
                OTF2_COMPRESSION_NONE as OTF2_Compression,
            ))?;
            check(OTF2_Archive_SetFlushCallbacks(archive, &callbacks::FLUSH, null_mut()))?;
            check(OTF2_Archive_SetMemoryCallbacks(archive, &callbacks::MEMORY, null_mut()))?;
            check(OTF2_Archive_SetLockingCallbacks(archive, &callbacks::LOCKING, null_mut()))?;
            check(OTF2_Archive_SetSerialCollectiveCallbacks(archive))?;
            check(OTF2_Archive_SetCreator(archive, creator.as_ptr()))?;
            check(OTF2_Archive_OpenEvtFiles(archive))?;
            check(OTF2_Archive_OpenDefFiles(archive))?;
            Ok(Self(archive))
        }
    }

    /// Sets a boolean property in the anchor file.
    pub fn set_property(&self, name: &CStr, value: bool) -> Result {
        // SAFETY: the archive is open, and the library copies the name.
        check(unsafe { OTF2_Archive_SetBoolProperty(self.0, name.as_ptr(), value, true) })
    }

    /// Sets a property in the anchor file to a number, written as text.
    pub fn set_number(&self, name: &CStr, value: f64) -> Result {
        let text = c_string(value.to_string().as_bytes())?;
        // SAFETY: the archive is open, and the library copies both strings.
        check(unsafe { OTF2_Archive_SetProperty(self.0, name.as_ptr(), text.as_ptr(), true) })
    }

    /// Returns the event writer of a location. Call it once for each location. `offsets` are pairs of a local time and
    /// the clock offset at that time, by which readers correct the timestamps. Pass none, or at least two.
    pub fn events(&self, location: LocationRef, offsets: &[(u64, i64)], uncertainty: f64) -> Result<Events<'_>> {
        // SAFETY: the archive is open. Readers expect a file of local definitions, even an empty one.
        let writer = unsafe {
            let own = non_null(OTF2_Archive_GetDefWriter(self.0, location.0))?;
            offsets.iter().try_for_each(|&(time, offset)| {
                check(OTF2_DefWriter_WriteClockOffset(own, time, offset, uncertainty))
            })?;
            check(OTF2_Archive_CloseDefWriter(self.0, own))?;
            non_null(OTF2_Archive_GetEvtWriter(self.0, location.0))?
        };
        Events::new(self.0, writer)
    }

    pub fn definitions(&mut self) -> Result<Definitions<'_>> {
        // SAFETY: the archive is open, and owns the writer for as long as it is borrowed.
        Ok(Definitions::new(non_null(unsafe { OTF2_Archive_GetGlobalDefWriter(self.0) })?))
    }

    /// Also reports a failed write that libotf2 announced only through its error callback.
    pub fn close(self) -> Result {
        // SAFETY: no writer borrows the archive any longer, and it is not used again.
        unsafe {
            check(OTF2_Archive_CloseEvtFiles(self.0))?;
            check(OTF2_Archive_CloseDefFiles(self.0))?;
            check(OTF2_Archive_Close(self.0))?;
        }
        first_error().map_or(Ok(()), check)
    }
}
