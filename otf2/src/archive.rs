//! An archive that is open for writing.

use crate::{
    callbacks,
    definitions::Definitions,
    error::{Error, Result, capture_errors, check, first_error, non_null},
    events::Events,
    types::LocationRef,
};
use otf2_sys::*;
use parking_lot::Mutex;
use std::{
    ffi::{CStr, CString},
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    ptr::null_mut,
};

/// The smallest chunk size that libotf2 allows. Larger chunks are slower with many locations.
const CHUNK_BYTES: u64 = 256 << 10;
const LARGEST_CHUNK_BYTES: u64 = 16 << 20;

/// libotf2 searches all of an archive's locations whenever it adds one. So further locations are written to archives of
/// their own, from which their files are moved at the end.
const LOCATIONS_PER_PART: usize = 256;

/// Call `close` to finish the archive. Dropping it leaves incomplete files, because libotf2 may crash if it closes an
/// archive after a failed write.
pub struct Archive {
    /// The archive with the anchor and the global definitions. It is null if another process writes those.
    main: *mut OTF2_Archive,
    folder: PathBuf,
    definition_chunk: u64,
    writer: usize,
    /// The archives for further locations, and how many more locations the latest one takes.
    parts: Mutex<(Vec<*mut OTF2_Archive>, usize)>,
}

// SAFETY: with locking callbacks set, the library allows calls on one archive from several threads.
unsafe impl Sync for Archive {}

fn c_string(bytes: &[u8]) -> Result<CString> {
    CString::new(bytes).map_err(|error| Error(error.to_string()))
}

fn open(folder: &Path, definition_chunk: u64) -> Result<*mut OTF2_Archive> {
    let folder = c_string(folder.as_os_str().as_bytes())?;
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
        check(OTF2_Archive_OpenEvtFiles(archive))?;
        check(OTF2_Archive_OpenDefFiles(archive))?;
        Ok(archive)
    }
}

impl Archive {
    /// Creates `folder/traces.otf2` and the files that belong to it. `largest_group` is the number of members of the
    /// largest group to be defined: a definition must fit in one chunk, and the chunk size is fixed here.
    pub fn create(folder: &Path, creator: &str, largest_group: usize) -> Result<Self> {
        let (archive, creator) = (Self::join(folder, 0, largest_group), c_string(creator.as_bytes())?);
        let main = open(folder, archive.definition_chunk)?;
        // SAFETY: the archive is open, and the library copies the name.
        check(unsafe { OTF2_Archive_SetCreator(main, creator.as_ptr()) })?;
        Ok(Self { main, parts: Mutex::new((vec![], LOCATIONS_PER_PART)), ..archive })
    }

    /// For a process that adds only locations to an archive that another creates, with the same `largest_group`. Each such
    /// `writer` has a number of its own, from 1.
    pub fn join(folder: &Path, writer: usize, largest_group: usize) -> Self {
        let definition_chunk = (10 * largest_group as u64).next_power_of_two().clamp(CHUNK_BYTES, LARGEST_CHUNK_BYTES);
        Self { main: null_mut(), folder: folder.into(), definition_chunk, writer, parts: Mutex::default() }
    }

    fn part_folder(&self, nth: usize) -> PathBuf {
        self.folder.join(format!("part-{}-{nth}", self.writer))
    }

    fn next_part(&self) -> Result<*mut OTF2_Archive> {
        let (parts, room) = &mut *self.parts.lock();
        if *room == 0 {
            parts.push(open(&self.part_folder(parts.len()), self.definition_chunk)?);
            *room = LOCATIONS_PER_PART;
        }
        *room -= 1;
        Ok(parts.last().copied().unwrap_or(self.main))
    }

    /// Sets a boolean property in the anchor file.
    pub fn set_property(&self, name: &CStr, value: bool) -> Result {
        // SAFETY: the archive is open, and the library copies the name.
        check(unsafe { OTF2_Archive_SetBoolProperty(non_null(self.main)?, name.as_ptr(), value, true) })
    }

    /// Sets a property in the anchor file to a number, written as text.
    pub fn set_number(&self, name: &CStr, value: f64) -> Result {
        let text = c_string(value.to_string().as_bytes())?;
        // SAFETY: the archive is open, and the library copies both strings.
        check(unsafe { OTF2_Archive_SetProperty(non_null(self.main)?, name.as_ptr(), text.as_ptr(), true) })
    }

    /// Returns the event writer of a location. Call it once for each location. `offsets` are pairs of a local time and
    /// the clock offset at that time, by which readers correct the timestamps. Pass none, or at least two.
    pub fn events(&self, location: LocationRef, offsets: &[(u64, i64)], uncertainty: f64) -> Result<Events<'_>> {
        let archive = self.next_part()?;
        // SAFETY: the archive is open. Readers expect a file of local definitions, even an empty one.
        let writer = unsafe {
            let own = non_null(OTF2_Archive_GetDefWriter(archive, location.0))?;
            offsets.iter().try_for_each(|&(time, offset)| {
                check(OTF2_DefWriter_WriteClockOffset(own, time, offset, uncertainty))
            })?;
            check(OTF2_Archive_CloseDefWriter(archive, own))?;
            non_null(OTF2_Archive_GetEvtWriter(archive, location.0))?
        };
        Events::new(archive, writer)
    }

    pub fn definitions(&mut self) -> Result<Definitions<'_>> {
        // SAFETY: the archive is open, and owns the writer for as long as it is borrowed.
        Ok(Definitions::new(non_null(unsafe { OTF2_Archive_GetGlobalDefWriter(non_null(self.main)?) })?))
    }

    /// Also reports a failed write that libotf2 announced only through its error callback.
    pub fn close(self) -> Result {
        let parts = std::mem::take(&mut self.parts.lock().0);
        for &archive in parts.iter().chain([&self.main]).filter(|archive| !archive.is_null()) {
            // SAFETY: no writer borrows the archive any longer, and it is not used again.
            unsafe {
                check(OTF2_Archive_CloseEvtFiles(archive))?;
                check(OTF2_Archive_CloseDefFiles(archive))?;
                check(OTF2_Archive_Close(archive))?;
            }
        }
        first_error().map_or(Ok(()), check)?;
        let move_files = |part: PathBuf| {
            for name in fs::read_dir(part.join("traces"))?.collect::<std::io::Result<Vec<_>>>()? {
                // The process that syncs the whole archive may be on another host.
                (self.main.is_null()).then(|| fs::File::open(name.path())?.sync_all()).transpose()?;
                fs::rename(name.path(), self.folder.join("traces").join(name.file_name()))?;
            }
            fs::remove_dir_all(part)
        };
        (0..parts.len())
            .map(|nth| self.part_folder(nth))
            .try_for_each(move_files)
            .map_err(|error| Error(error.to_string()))
    }
}
