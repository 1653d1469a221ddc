//! Syncs large files while they still grow, so that little is left to wait for once they are complete.

use super::staging::sync;
use anyhow::{Result, anyhow};
use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

const INTERVAL: Duration = Duration::from_millis(50);
/// With very many files, the pause is this many times as long as listing them takes.
const PAUSE_FACTOR: u32 = 10;
/// Smaller files are left for the end.
const MIN_BYTES: u64 = 1 << 20;

/// Calls `write`, which makes files in `folder` or below it.
pub fn during<T>(folder: &Path, write: impl FnOnce() -> Result<T>) -> Result<T> {
    thread::scope(|scope| {
        let (running, ended) = mpsc::channel();
        // Without the thread, the last sync only takes longer.
        let syncing = thread::Builder::new().spawn_scoped(scope, move || sync_until(&ended, folder)).ok();
        let outcome = write()?;
        drop(running);
        // The kernel reports a failed write only once, so the last sync would not see it again.
        if let Some(syncing) = syncing {
            syncing.join().map_err(|_| anyhow!("a thread of rtrace has crashed"))??;
        }
        Ok(outcome)
    })
}

fn sync_until(ended: &Receiver<()>, folder: &Path) -> io::Result<()> {
    let (mut pause, mut pending) = (INTERVAL, Vec::<PathBuf>::new());
    while ended.recv_timeout(if pending.is_empty() { pause } else { Duration::ZERO }) == Err(RecvTimeoutError::Timeout)
    {
        if let Some(file) = pending.pop() {
            sync(&file).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
        } else {
            let start = Instant::now();
            list_large_files(folder, &mut pending);
            pause = INTERVAL.max(start.elapsed() * PAUSE_FACTOR);
        }
    }
    Ok(())
}

fn list_large_files(folder: &Path, found: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        match entry.metadata() {
            Ok(metadata) if metadata.is_dir() => list_large_files(&entry.path(), found),
            Ok(metadata) if metadata.len() >= MIN_BYTES => found.push(entry.path()),
            _ => {}
        }
    }
}
