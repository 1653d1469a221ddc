//! An archive that is open for writing.

use crate::{Definitions, Error, Events, LocationRef, Result, callbacks, check, non_null};
use otf2_sys::*;
use std::{
    ffi::{CStr, CString},
    os::unix::ffi::OsStrExt,
    path::Path,
    ptr::null_mut,
};

/// The smallest that the library allows; larger ones are slower with many locations.
const CHUNK_BYTES: u64 = 256 << 10;
const LARGEST_CHUNK_BYTES: u64 = 16 << 20;

/// Dropping it without `close` leaves incomplete files: the library may crash when it closes after a failed write.
pub struct Archive(pub(crate) *mut OTF2_Archive);

// SAFETY: with locking callbacks set, the library allows calls on one archive from several threads.
unsafe impl Sync for Archive {}

fn c_string(bytes: &[u8]) -> Result<CString> {
    CString::new(bytes).map_err(|error| Error(error.to_string()))
}

impl Archive {
    /// Creates `folder/traces.otf2` and its parts. A definition must fit in a chunk, so the longest is named up front.
    pub fn create(folder: &Path, creator: &str, largest_group: usize) -> Result<Self> {
        let (folder, creator) = (c_string(folder.as_os_str().as_bytes())?, c_string(creator.as_bytes())?);
        let definition_chunk = (10 * largest_group as u64).next_power_of_two().clamp(CHUNK_BYTES, LARGEST_CHUNK_BYTES);
        callbacks::forget_faults();
        // SAFETY: the library copies the strings, and the callback tables are static.
        unsafe {
            OTF2_Error_RegisterCallback(Some(callbacks::note_fault), null_mut());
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

    pub fn set_property(&self, name: &CStr, value: bool) -> Result {
        // SAFETY: the archive is open, and the library copies the name.
        check(unsafe { OTF2_Archive_SetBoolProperty(self.0, name.as_ptr(), value, true) })
    }

    pub fn set_number(&self, name: &CStr, value: f64) -> Result {
        let text = c_string(value.to_string().as_bytes())?;
        // SAFETY: the archive is open, and the library copies both strings.
        check(unsafe { OTF2_Archive_SetProperty(self.0, name.as_ptr(), text.as_ptr(), true) })
    }

    /// The writer for a location, which is asked for once. Readers correct its times by `offsets`: none, or two and more.
    pub fn events(&self, location: LocationRef, offsets: &[(u64, i64)], uncertainty: f64) -> Result<Events<'_>> {
        // SAFETY: the archive is open. Readers want a file of local definitions, even an empty one.
        let writer = unsafe {
            let own = non_null(OTF2_Archive_GetDefWriter(self.0, location.0))?;
            offsets.iter().try_for_each(|&(time, offset)| {
                check(OTF2_DefWriter_WriteClockOffset(own, time, offset, uncertainty))
            })?;
            check(OTF2_Archive_CloseDefWriter(self.0, own))?;
            non_null(OTF2_Archive_GetEvtWriter(self.0, location.0))?
        };
        Events::new(self, writer)
    }

    pub fn definitions(&mut self) -> Result<Definitions<'_>> {
        // SAFETY: the archive is open, and owns the writer for as long as it is borrowed.
        Ok(Definitions::new(non_null(unsafe { OTF2_Archive_GetGlobalDefWriter(self.0) })?))
    }

    pub fn close(self) -> Result {
        // SAFETY: no writer borrows the archive any longer, and it is not used again.
        unsafe {
            check(OTF2_Archive_CloseEvtFiles(self.0))?;
            check(OTF2_Archive_CloseDefFiles(self.0))?;
            check(OTF2_Archive_Close(self.0))?;
        }
        callbacks::first_fault().map_or(Ok(()), check)
    }
}
