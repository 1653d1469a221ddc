//! The folder that a recording goes to.

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{AccessFlags, eaccess};
use rtrace_assembly::ARCHIVE_PARTS;
use std::{
    borrow::Cow,
    fs::{self, File, TryLockError},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

const SPOOL: &str = "rtrace.spool";
const PROFILE: &str = "rtrace-profile.json";

pub struct Folder {
    pub path: PathBuf,
    pub spools: Vec<PathBuf>,
    /// The first of them, locked for as long as the recording or its assembly goes on.
    spool: File,
    is_new: bool,
}

/// In the order of their names.
pub fn spools_in(folder: &Path) -> Vec<PathBuf> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    // Copying on macOS leaves hidden files with the same endings.
    let is_spool =
        |path: &PathBuf| path.extension().is_some_and(|kind| kind == "spool") && !file_name(path).starts_with('.');
    let mut spools: Vec<_> = all.filter(is_spool).collect();
    spools.sort();
    spools
}

pub fn file_name(path: &Path) -> Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

pub fn anchor_in(folder: &Path) -> PathBuf {
    folder.join(ARCHIVE_PARTS[2])
}

pub fn is_being_written(spool: &Path) -> bool {
    File::open(spool).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

fn unwritable(path: &Path) -> String {
    format!("cannot write to {} (choose another folder with -o)", path.display())
}

/// Makes a folder ready for a recording, and returns it with whether it is new. Spools whose names start with `kin` stay.
pub fn prepare(path: Option<PathBuf>, force: bool, kin: Option<&str>) -> Result<(PathBuf, bool)> {
    let mut numbered = (1..).map(|number| PathBuf::from(format!("rtrace-{number}")));
    let path = path.or_else(|| numbered.find(|path| path.symlink_metadata().is_err())).unwrap_or_default();
    let is_new = !path.exists();
    fs::create_dir_all(&path)
        .and_then(|()| Ok(eaccess(&path, AccessFlags::W_OK)?))
        .with_context(|| unwritable(&path))?;
    let mut earlier = spools_in(&path);
    let is_rtraces = |name: &str| name == SPOOL || name.matches('@').count() == 2;
    earlier.retain(|spool| is_rtraces(&file_name(spool)) && kin.is_none_or(|kin| !file_name(spool).starts_with(kin)));
    ensure!(!earlier.iter().any(|spool| is_being_written(spool)), busy(&path));
    earlier.extend([PROFILE].iter().chain(&ARCHIVE_PARTS).map(|name| path.join(name)));
    make_room(&path, &earlier, force).map(|()| (path, is_new))
}

impl Folder {
    /// Makes the folder, with an empty spool in it.
    pub fn create(path: Option<PathBuf>, force: bool) -> Result<Self> {
        Self::with_spool(prepare(path, force, None)?, SPOOL)
    }

    pub fn with_spool((path, is_new): (PathBuf, bool), name: &str) -> Result<Self> {
        let spool = File::create_new(path.join(name)).with_context(|| unwritable(&path))?;
        // Another host may be looking whether it is in use. A file system without locks is no reason not to record.
        _ = spool.lock();
        Ok(Self { spools: vec![path.join(name)], path, spool, is_new })
    }

    /// Opens a folder that has spools, to make its archive.
    pub fn open(path: &Path, force: bool) -> Result<Self> {
        let spools = spools_in(path);
        let first = spools.first().with_context(|| format!("{} holds no spool", path.display()))?;
        let spool = File::options().read(true).write(true).open(first).or_else(|_| File::open(first));
        let spool = spool.with_context(|| format!("cannot read {}", first.display()))?;
        let is_taken = matches!(spool.try_lock(), Err(TryLockError::WouldBlock));
        ensure!(!is_taken && !spools[1..].iter().any(|other| is_being_written(other)), busy(path));
        // Without its anchor an archive is only the remains of an assembly that was killed.
        make_room(path, &ARCHIVE_PARTS.map(|name| path.join(name)), force || !anchor_in(path).exists())?;
        Ok(Self { path: path.into(), spools, spool, is_new: false })
    }

    pub fn spool_writer(&self) -> io::Result<File> {
        self.spool.try_clone()
    }

    /// The keeper and the recorder may have descriptors of their own for a moment longer.
    pub fn unlock(self) {
        _ = self.spool.unlock();
    }

    pub fn profile(&self) -> PathBuf {
        self.path.join(PROFILE)
    }

    /// For a job that never started.
    pub fn discard(self) {
        _ = fs::remove_file(&self.spools[0]);
        if self.is_new {
            _ = fs::remove_dir(&self.path);
        }
    }
}

fn busy(folder: &Path) -> String {
    format!("another rtrace is still writing to {}; wait for it, or choose another folder", folder.display())
}

/// Removes nothing but what rtrace itself writes, the last first. Other hosts may be doing the same.
fn make_room(folder: &Path, parts: &[PathBuf], force: bool) -> Result<()> {
    for path in parts.iter().rev().filter(|path| path.symlink_metadata().is_ok()) {
        if !force {
            bail!(
                "{} holds a recording already; pass --force to replace it, or choose another folder",
                folder.display()
            );
        }
        let removed = match fs::remove_file(path) {
            Err(error) if error.kind() == ErrorKind::IsADirectory => remove_event_files(path),
            removed => removed,
        };
        unless_gone(removed).with_context(|| format!("cannot replace {}", path.display()))?;
    }
    Ok(())
}

/// "traces" is also a name that users give to folders of their own, which must survive.
fn remove_event_files(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|kind| kind == "evt" || kind == "def") {
            unless_gone(fs::remove_file(path))?;
        }
    }
    fs::remove_dir(folder)
}

fn unless_gone(removed: io::Result<()>) -> io::Result<()> {
    removed.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
