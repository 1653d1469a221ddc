//! The folder that a recording goes to.

use anyhow::{Context, Result, bail};
use rtrace_assembly::ARCHIVE_PARTS;
use std::{
    fs::{self, File, TryLockError},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

const SPOOL: &str = "rtrace.spool";
const PROFILE: &str = "rtrace-profile.json";

pub struct Folder {
    pub path: PathBuf,
    /// Locked for as long as the recording or its assembly goes on.
    spool: File,
    is_new: bool,
}

impl Folder {
    /// Makes the folder, with an empty spool in it.
    pub fn create(path: Option<PathBuf>, force: bool) -> Result<Self> {
        let mut numbered = (1..).map(|number| PathBuf::from(format!("rtrace-{number}")));
        let path = path.or_else(|| numbered.find(|path| path.symlink_metadata().is_err())).unwrap_or_default();
        let unwritable = || format!("cannot write to {} (choose another folder with -o)", path.display());
        let is_new = !path.exists();
        fs::create_dir_all(&path).with_context(unwritable)?;
        if let Ok(earlier) = File::open(path.join(SPOOL)) {
            lock(&earlier, &path)?;
        }
        make_room(&path, &[&ARCHIVE_PARTS[..], &[SPOOL, PROFILE]].concat(), force)?;
        let spool = File::create_new(path.join(SPOOL)).with_context(unwritable)?;
        lock(&spool, &path)?;
        Ok(Self { path, spool, is_new })
    }

    /// Opens a folder that has a spool, to make its archive.
    pub fn open(path: &Path, force: bool) -> Result<Self> {
        let spool =
            File::open(path.join(SPOOL)).with_context(|| format!("{} holds no spool to recover", path.display()))?;
        lock(&spool, path)?;
        // Without its anchor an archive is only the remains of an assembly that was killed.
        make_room(path, &ARCHIVE_PARTS, force || !path.join(ARCHIVE_PARTS[2]).exists())?;
        Ok(Self { path: path.into(), spool, is_new: false })
    }

    pub fn spool_writer(&self) -> io::Result<File> {
        self.spool.try_clone()
    }

    pub fn spool_in(folder: &Path) -> PathBuf {
        folder.join(SPOOL)
    }

    pub fn spool_path(&self) -> PathBuf {
        Self::spool_in(&self.path)
    }

    pub fn profile(&self) -> PathBuf {
        self.path.join(PROFILE)
    }

    pub fn anchor(&self) -> PathBuf {
        self.path.join(ARCHIVE_PARTS[2])
    }

    /// For a job that never started.
    pub fn discard(self) {
        _ = fs::remove_file(self.spool_path());
        if self.is_new {
            _ = fs::remove_dir(&self.path);
        }
    }
}

/// A file system without locks is no reason not to record.
fn lock(spool: &File, folder: &Path) -> Result<()> {
    if let Err(TryLockError::WouldBlock) = spool.try_lock() {
        bail!("another rtrace is still writing to {}; wait for it, or choose another folder", folder.display());
    }
    Ok(())
}

/// Removes nothing but what rtrace itself writes.
fn make_room(folder: &Path, names: &[&str], force: bool) -> Result<()> {
    for path in names.iter().rev().map(|name| folder.join(name)).filter(|path| path.symlink_metadata().is_ok()) {
        if !force {
            bail!(
                "{} holds a recording already; pass --force to replace it, or choose another folder",
                folder.display()
            );
        }
        let removed = match fs::remove_file(&path) {
            Err(error) if error.kind() == ErrorKind::IsADirectory => remove_event_files(&path),
            removed => removed,
        };
        removed.with_context(|| format!("cannot replace {}", path.display()))?;
    }
    Ok(())
}

/// "traces" is also a name that users give to folders of their own, which must survive.
fn remove_event_files(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|kind| kind == "evt" || kind == "def") {
            fs::remove_file(path)?;
        }
    }
    fs::remove_dir(folder)
}
