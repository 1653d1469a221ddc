//! Finds the spools in a folder, and tells whether one is still being written.

use std::{
    borrow::Cow,
    fs::{self, File, TryLockError},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

/// The spool of a recording on one host.
pub const SPOOL: &str = "rtrace.spool";

/// All spools, sorted by name.
pub fn spools_in(folder: &Path) -> Vec<PathBuf> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    // Copying on macOS leaves hidden files with the same endings.
    let is_spool =
        |path: &PathBuf| path.extension().is_some_and(|kind| kind == "spool") && !file_name(path).starts_with('.');
    let mut spools: Vec<_> = all.filter(is_spool).collect();
    spools.sort();
    spools
}

/// The spools that have the names that rtrace gave them. Any other is a copy that the user has made.
pub fn own_spools_in(folder: &Path) -> Vec<PathBuf> {
    let mut spools = spools_in(folder);
    spools.retain(|spool| file_name(spool) == SPOOL || file_name(spool).matches('@').count() == 2);
    spools
}

pub fn file_name(path: &Path) -> Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

/// A recorder keeps its spool locked.
pub fn is_being_written(spool: &Path) -> bool {
    File::open(spool).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Another host may have moved or removed a file first.
pub fn ignore_missing(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
