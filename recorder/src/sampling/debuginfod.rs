//! Fetches debug files from the servers in `DEBUGINFOD_URLS`. It uses elfutils' client library, as gdb and perf do, so
//! that it shares their cache and settings. The library is loaded only when it is needed.

#![allow(unsafe_code)]

use anyhow::{Context, Result, ensure};
use libloading::Library;
use std::{
    cell::Cell,
    env,
    ffi::{c_char, c_int, c_long, c_void},
    fs::File,
    os::fd::FromRawFd,
    ptr::null_mut,
    time::{Duration, Instant},
};

/// Compute nodes often cannot reach a server, and the library would wait for minutes.
const TIMEOUT: Duration = Duration::from_secs(5);

type Progress = extern "C" fn(*mut c_void, c_long, c_long) -> c_int;

thread_local! {
    /// The last count of bytes that the library has reported, and when it changed.
    static PROGRESS: Cell<(c_long, Instant)> = Cell::new((0, Instant::now()));
}

/// The library cancels the download if this returns 1.
extern "C" fn has_stalled(_: *mut c_void, done: c_long, _: c_long) -> c_int {
    if done > PROGRESS.get().0 {
        PROGRESS.set((done, Instant::now()));
    }
    (PROGRESS.get().1.elapsed() > TIMEOUT).into()
}

#[derive(Default)]
pub struct Debuginfod {
    has_failed: bool,
}

impl Debuginfod {
    /// `None` if no server is set, or none has the file. After an error, no server is asked again.
    pub fn debug_file(&mut self, build_id: &[u8]) -> Result<Option<File>> {
        if self.has_failed || env::var_os("DEBUGINFOD_URLS").is_none_or(|urls| urls.is_empty()) {
            return Ok(None);
        }
        fetch(build_id).inspect_err(|_| self.has_failed = true)
    }
}

fn fetch(build_id: &[u8]) -> Result<Option<File>> {
    PROGRESS.set((0, Instant::now()));
    // SAFETY: the types are those of `debuginfod.h`, and the client is used only between its begin and its end. The
    // library is never unloaded, because libcurl's resolver threads may outlive a cancelled request.
    let found = unsafe {
        let library = Library::new("libdebuginfod.so.1").context("libdebuginfod is not installed")?;
        let library = std::mem::ManuallyDrop::new(library);
        let begin = library.get::<unsafe extern "C" fn() -> *mut c_void>(b"debuginfod_begin")?;
        let watch = library.get::<unsafe extern "C" fn(*mut c_void, Progress)>(b"debuginfod_set_progressfn")?;
        let find = library.get::<unsafe extern "C" fn(*mut c_void, *const u8, c_int, *mut *mut c_char) -> c_int>(
            b"debuginfod_find_debuginfo",
        )?;
        let end = library.get::<unsafe extern "C" fn(*mut c_void)>(b"debuginfod_end")?;
        let client = begin();
        ensure!(!client.is_null(), "libdebuginfod cannot start");
        watch(client, has_stalled);
        let found = find(client, build_id.as_ptr(), build_id.len() as c_int, null_mut());
        end(client);
        found
    };
    ensure!(found >= 0 || PROGRESS.get().1.elapsed() <= TIMEOUT, "no server has answered within {TIMEOUT:?}");
    match -found {
        libc::ENOENT => Ok(None),
        error @ 1.. => Err(std::io::Error::from_raw_os_error(error).into()),
        // SAFETY: the library returns a descriptor that the caller owns.
        _ => Ok(Some(unsafe { File::from_raw_fd(found) })),
    }
}
