//! Prepares a folder for a recording, and stores the result in it.

use super::{
    archive_files::{self, anchor_in},
    replaced,
    spool_files::{SPOOL, file_name, ignore_missing, is_being_written, own_spools_in, spools_in},
    staging::Staging,
};
use anyhow::{Context, Result, ensure};
use nix::unistd::{AccessFlags, eaccess};
use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
};

const PROFILE: &str = "rtrace-profile.json";

pub struct Folder {
    pub path: PathBuf,
    pub spools: Vec<PathBuf>,
    /// The first spool, locked for as long as the recording or its merge goes on.
    spool: File,
    /// This process has created the folder.
    is_new: bool,
}

fn unwritable(path: &Path) -> String {
    format!("cannot write to {} (choose another folder with -o)", path.display())
}

/// Makes a folder ready for a recording, and returns it with whether it is new. Spools whose names start with
/// `job_prefix` are from other hosts of the same job, and stay.
pub fn prepare(path: Option<PathBuf>, force: bool, job_prefix: Option<&str>) -> Result<(PathBuf, bool)> {
    let mut numbered = (1..).map(|number| PathBuf::from(format!("rtrace-{number}")));
    let path = path.or_else(|| numbered.find(|path| path.symlink_metadata().is_err())).unwrap_or_default();
    let is_new = !path.exists();
    fs::create_dir_all(&path)
        .and_then(|()| Ok(eaccess(&path, AccessFlags::W_OK)?))
        .with_context(|| unwritable(&path))?;
    let mut earlier = own_spools_in(&path);
    earlier.retain(|spool| job_prefix.is_none_or(|job_prefix| !file_name(spool).starts_with(job_prefix)));
    ensure!(!earlier.iter().any(|spool| is_being_written(spool)), busy(&path));
    archive_files::check_names_are_free(&path)?;
    let is_pending = replaced::is_pending(&path);
    if is_pending || !earlier.is_empty() || path.join(PROFILE).exists() || !archive_files::own(&path).is_empty() {
        // A host's recorder needs no `--force` if `rtrace run` has prepared the folder for all hosts.
        ensure!(force || is_pending && job_prefix.is_some() && earlier.is_empty(), occupied(&path));
        replaced::begin(&path, &earlier).with_context(|| unwritable(&path))?;
    }
    Ok((path, is_new))
}

impl Folder {
    /// Makes the folder, with an empty spool in it.
    pub fn create(path: Option<PathBuf>, force: bool) -> Result<Self> {
        Self::with_spool(prepare(path, force, None)?, SPOOL)
    }

    /// Creates a spool in a folder that `prepare` has returned.
    pub fn with_spool((path, is_new): (PathBuf, bool), name: &str) -> Result<Self> {
        let spool = File::create_new(path.join(name)).with_context(|| unwritable(&path))?;
        // This may have to wait for another host that is testing the lock. A file system without locks is no reason not
        // to record.
        _ = spool.lock();
        Ok(Self { spools: vec![path.join(name)], path, spool, is_new })
    }

    /// Opens a folder that has spools, to make its archive.
    pub fn open(path: &Path, force: bool) -> Result<Self> {
        if spools_in(path).is_empty() {
            replaced::undo(path).with_context(|| format!("cannot move the spools back to {}", path.display()))?;
        }
        let spools = spools_in(path);
        let first = spools.first().with_context(|| format!("{} contains no spool", path.display()))?;
        let spool = File::options().read(true).write(true).open(first).or_else(|_| File::open(first));
        let spool = spool.with_context(|| format!("cannot read {}", first.display()))?;
        let is_taken = matches!(spool.try_lock(), Err(TryLockError::WouldBlock));
        ensure!(!is_taken && !spools[1..].iter().any(|other| is_being_written(other)), busy(path));
        // Without its anchor an archive is only the remains of a merge that was killed.
        ensure!(force || replaced::is_pending(path) || !anchor_in(path).exists(), occupied(path));
        Ok(Self { path: path.into(), spools, spool, is_new: false })
    }

    pub fn spool_writer(&self) -> io::Result<File> {
        self.spool.try_clone()
    }

    /// Closing the spool would not unlock it, since the helper and the recorder may have it open for a moment longer.
    pub fn unlock(self) {
        _ = self.spool.unlock();
    }

    pub fn profile(&self) -> PathBuf {
        self.path.join(PROFILE)
    }

    /// Calls `write` to make an archive in a staging folder, and then moves it in place of the earlier recording.
    pub fn store_archive<T>(&self, write: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
        archive_files::check_names_are_free(&self.path)?;
        archive_files::remove_unfinished(&self.path);
        let staging = Staging::new(&self.path).with_context(|| format!("cannot write to {}", self.path.display()))?;
        let outcome = super::writeback::during(&staging.folder(), || write(&staging.folder()))?;
        archive_files::replace(&self.path, staging, &self.spools)?;
        Ok(outcome)
    }

    /// Removes what is left of a recording that `--force` replaces, once the archive or else the profile is stored.
    pub fn remove_replaced(&self, has_archive: bool) -> Result<()> {
        let remove = || {
            match has_archive {
                true => ignore_missing(fs::remove_file(self.profile()))?,
                false => archive_files::remove(&self.path)?,
            }
            anyhow::Ok(replaced::finish(&self.path)?)
        };
        if replaced::is_pending(&self.path) {
            remove().with_context(|| format!("cannot remove the earlier recording in {}", self.path.display()))?;
        }
        Ok(())
    }

    /// Undoes `create`, for a job that never started.
    pub fn discard(self) {
        self.spools.iter().for_each(|spool| _ = fs::remove_file(spool));
        // One host of several does not know whether the others will record.
        if file_name(&self.spools[0]) == SPOOL {
            _ = replaced::undo(&self.path);
        }
        if self.is_new {
            _ = fs::remove_dir(&self.path);
        }
    }
}

fn busy(folder: &Path) -> String {
    format!("another rtrace is still writing to {}; wait for it, or choose another folder", folder.display())
}

fn occupied(folder: &Path) -> String {
    format!("{} already contains a recording; pass --force to replace it, or choose another folder", folder.display())
}
