//! Detects damaged files, and names the file in each error.

use super::crash;
use crate::error;
use std::{
    fs::File,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {cause}; copy the whole archive again, with its .def file and its folder", file.display())]
pub struct Error {
    pub(super) file: PathBuf,
    pub(super) cause: String,
}

/// Runs `work`, which reads `file` through libotf2, and names the file in any error or crash. `work` is given the
/// file's size as an upper bound on its records, because libotf2 can loop forever on a damaged file.
pub fn reading<T>(file: PathBuf, work: impl FnOnce(u64) -> error::Result<T>) -> Result<T, Error> {
    let error = |cause: String| Error { file: file.clone(), cause };
    let bytes = file.metadata().map_err(|cause| error(cause.to_string()))?.len();
    error::capture_errors();
    let crashed = damaged(&file, "libotf2 has crashed on it").to_string();
    crash::during(&crashed, || work(bytes)).map_err(|cause| damaged(&file, cause))
}

pub fn damaged(file: &Path, cause: impl std::fmt::Display) -> Error {
    Error { file: file.into(), cause: format!("it is damaged, or is no part of an OTF2 archive ({cause})") }
}

/// Checks the end-of-file marker, because libotf2 reads a truncated file without reporting an error.
pub fn check_end(file: &Path) -> Result<(), Error> {
    const END_OF_FILE: [u8; 2] = [2, 1];
    let error = |cause: String| Error { file: file.into(), cause };
    let mut end = [0; 2];
    let mut read = |file: File| match file.metadata()?.len().checked_sub(2) {
        Some(offset) => file.read_exact_at(&mut end, offset),
        None => Ok(()),
    };
    File::open(file).and_then(&mut read).map_err(|cause| error(cause.to_string()))?;
    if end == END_OF_FILE { Ok(()) } else { Err(error("it is cut short, or is no part of an OTF2 archive".into())) }
}

pub fn check_count(read: u64, expected: std::ops::Range<u64>) -> error::Result {
    let cause = if read < expected.start {
        format!("it has {read} of {} records", expected.start)
    } else {
        "it has no end".into()
    };
    if expected.contains(&read) { Ok(()) } else { Err(error::Error(cause)) }
}
