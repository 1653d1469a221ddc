//! Reads an archive's anchor file and global definitions, through libotf2.

use super::{
    damage::{Error, check_count, check_end, damaged, reading},
    definitions::{self, Definition},
    ffi::take_string,
    files::Files,
};
use crate::error::{check, non_null};
use otf2_sys::*;
use std::{
    ffi::{CStr, CString},
    ops::RangeInclusive,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

const CHUNK_BYTES: RangeInclusive<u64> = 256 << 10..=16 << 20;

pub struct Reader {
    reader: *mut OTF2_Reader,
    anchor: PathBuf,
}

impl Reader {
    pub fn open(anchor: &Path) -> Result<Self, Error> {
        reading(anchor.into(), |_| {
            let path = CString::new(anchor.as_os_str().as_bytes()).unwrap_or_default();
            // SAFETY: the library copies the path.
            unsafe {
                let reader = non_null(OTF2_Reader_Open(path.as_ptr()))?;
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

    pub fn files(&self) -> Result<Files, Error> {
        let (mut event_chunk_bytes, mut definition_chunk_bytes, mut substrate) = (0, 0, 0);
        // SAFETY: the reader is open.
        reading(self.anchor.clone(), |_| unsafe {
            check(OTF2_Reader_GetChunkSize(self.reader, &raw mut event_chunk_bytes, &raw mut definition_chunk_bytes))?;
            check(OTF2_Reader_GetFileSubstrate(self.reader, &raw mut substrate))
        })?;
        if u32::from(substrate) != OTF2_SUBSTRATE_POSIX {
            return Err(damaged(
                &self.anchor,
                "its events are not in plain files; record with SCOREP_TRACING_USE_SION=false",
            ));
        }
        if ![event_chunk_bytes, definition_chunk_bytes].iter().all(|bytes| CHUNK_BYTES.contains(bytes)) {
            return Err(damaged(&self.anchor, "its chunk size is invalid"));
        }
        Ok(Files { anchor: self.anchor.clone(), event_chunk_bytes, definition_chunk_bytes })
    }

    /// Frees the reader. Dropping it frees nothing, because libotf2 may crash if it closes a reader after an error.
    pub fn close(self) {
        // SAFETY: the reader is not used again.
        unsafe { OTF2_Reader_Close(self.reader) };
    }
}
