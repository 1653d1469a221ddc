//! Replaces files so that the old ones go only when the new ones are complete and on disk. The new ones are written to
//! a hidden folder on the same file system, and renamed into place.

use anyhow::{Context, Result, ensure};
use nix::unistd::{AccessFlags, eaccess, syncfs};
use rayon::prelude::*;
use rtrace_analysis::export::is_part;
use std::{
    fs::{self, File, Permissions},
    io::{self, ErrorKind},
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
    path::{Path, PathBuf},
};

const PREFIX: &str = ".partial-rtrace-";
/// The contents of a staging folder. The process that has made it keeps `LOCK` locked.
const NEW: &str = "new";
const OLD: &str = "old";
const LOCK: &str = "lock";
/// The kernel's limit on symbolic links in a path.
const MAX_LINKS: usize = 40;
/// Each sync waits for the disk, so for a folder with more files than this the whole file system is synced once.
const MAX_SINGLY_SYNCED: usize = 2048;

/// A staging folder. Dropping it removes all that has not been committed.
pub struct Staging {
    target: PathBuf,
    path: PathBuf,
    lock: Option<File>,
}

impl Staging {
    /// Also removes the staging folders that killed processes have left in `target`.
    pub fn new(target: &Path) -> io::Result<Self> {
        remove_stale(target);
        loop {
            let path = tempfile::Builder::new().prefix(PREFIX).tempdir_in(target)?.keep();
            let mut staging = Self { target: target.into(), path, lock: None };
            // Until the folder is locked, another process may take it for stale and remove it.
            let lock = match File::create_new(staging.path.join(LOCK)) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                lock => lock?,
            };
            // Where the file system has no locks, nothing is taken for stale.
            _ = lock.lock();
            staging.lock = Some(lock);
            if staging.path.join(LOCK).exists() {
                [NEW, OLD].iter().try_for_each(|name| fs::create_dir(staging.path.join(name)))?;
                return Ok(staging);
            }
        }
    }

    /// Where to write the new files.
    pub fn folder(&self) -> PathBuf {
        self.path.join(NEW)
    }

    /// Moves the `old` files out of the target and then the `new` ones in, so that the two are never mixed. Paths are
    /// relative to the target. The first of `old` and the last of `new` move strictly first and last, even across a
    /// power failure: that is the place for the file that readers open. After an error the old files are back.
    pub fn commit(self, old: &[PathBuf], new: &[PathBuf]) -> io::Result<()> {
        sync_tree(&self.folder())?;
        let outgoing: Vec<_> = (0u32..)
            .zip(old)
            .map(|(nth, name)| (self.target.join(name), self.path.join(OLD).join(nth.to_string())))
            .collect();
        let incoming: Vec<_> = new.iter().map(|name| (self.folder().join(name), self.target.join(name))).collect();
        let (first, others) = outgoing.split_at(outgoing.len().min(1));
        let (rest, last) = incoming.split_at(incoming.len().saturating_sub(1));
        let mut folders: Vec<_> = old.iter().chain(new).map(|name| parent_of(&self.target.join(name)).into()).collect();
        folders.sort();
        folders.dedup();

        let mut done = vec![];
        let outcome = [first, others, rest, last].into_iter().filter(|step| !step.is_empty()).try_for_each(|step| {
            step.iter().try_for_each(|(from, to)| fs::rename(from, to).map(|()| done.push((from, to))))?;
            folders.iter().try_for_each(|folder: &PathBuf| sync(folder))
        });
        if outcome.is_err() {
            done.into_iter().rev().for_each(|(from, to)| _ = fs::rename(to, from));
        }
        outcome
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        remove(&self.path, self.lock.take());
    }
}

/// The lock file goes last, since it marks the contents as rtrace's. NFS keeps a removed file until it is closed.
fn remove(staging: &Path, lock: Option<File>) {
    if lock.is_some() {
        [NEW, OLD].iter().for_each(|name| _ = fs::remove_dir_all(staging.join(name)));
        _ = fs::remove_file(staging.join(LOCK));
    }
    drop(lock);
    _ = fs::remove_dir(staging);
}

fn remove_stale(target: &Path) {
    for entry in fs::read_dir(target).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.file_type().is_ok_and(|kind| kind.is_dir())
        {
            let lock = File::options().write(true).open(entry.path().join(LOCK));
            remove(&entry.path(), lock.ok().filter(|lock| lock.try_lock().is_ok()));
        }
    }
}

fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(".".as_ref())
}

/// Some file systems cannot sync a folder, and a folder may be writable without being readable.
pub fn sync(path: &Path) -> io::Result<()> {
    match File::open(path).and_then(|file| file.sync_all()) {
        Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => Ok(()),
        Err(error) if error.kind() == ErrorKind::PermissionDenied && path.is_dir() => Ok(()),
        outcome => outcome,
    }
}

fn sync_tree(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        match names_in(path)? {
            names if names.len() > MAX_SINGLY_SYNCED => syncfs(File::open(path)?)?,
            names => names.par_iter().try_for_each(|name| sync_tree(&path.join(name)))?,
        }
    }
    sync(path)
}

/// The names in a folder, sorted.
pub fn names_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut names = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().into())).collect::<io::Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}

/// Calls `write` to make the new file at a temporary path, and then renames it. A device or a pipe is written directly.
pub fn replace_file(path: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let replace = || {
        let Some(path) = regular_file(path) else { return write(path) };
        let staging = Staging::new(parent_of(&path))?;
        let new = staging.folder().join(path.file_name().context("it names no file")?);
        write(&new)?;
        inherit_access(&path, &new)?;
        sync(&new)?;
        fs::rename(new, &path)?;
        Ok(sync(parent_of(&path))?)
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}

/// Calls `write` to make files in a staging folder. They then replace those of the same names in `folder`.
pub fn replace_files(folder: &Path, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let is_new = !folder.exists();
    fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {}", folder.display()))?;
    let replace = || {
        let staging = Staging::new(folder)?;
        write(&staging.folder())?;
        let new = names_in(&staging.folder())?;
        let old: Vec<_> = new.iter().filter(|name| folder.join(name).symlink_metadata().is_ok()).cloned().collect();
        old.iter().try_for_each(|name| inherit_access(&folder.join(name), &staging.folder().join(name)))?;
        anyhow::Ok(staging.commit(&old, &new)?)
    };
    let outcome = replace().with_context(|| format!("cannot write to {}", folder.display()));
    if outcome.is_err() && is_new {
        _ = fs::remove_dir(folder);
    }
    outcome
}

/// Follows symbolic links. Returns `None` for a special file, and for an open descriptor such as `/dev/stdout`.
fn regular_file(path: &Path) -> Option<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(target) = path.read_link() else {
            return path.metadata().ok().is_none_or(|file| file.is_file()).then_some(path);
        };
        path = parent_of(&path).canonicalize().ok().filter(|folder| !folder.starts_with("/proc"))?.join(target);
    }
    None
}

/// Gives the new file the old one's owner and mode, which a rename would reset. Fails if the old file is
/// write-protected, which a rename would ignore.
fn inherit_access(old: &Path, new: &Path) -> Result<()> {
    let Ok(file) = old.metadata() else { return Ok(()) };
    let is_table_in_parts =
        names_in(old).is_ok_and(|names| !names.is_empty() && names.iter().all(|name| is_part(name)));
    ensure!(
        file.is_file() || is_table_in_parts && old.extension() == Some("parquet".as_ref()),
        "{} is not a file; move it, or choose another name",
        old.display()
    );
    eaccess(old, AccessFlags::W_OK).with_context(|| format!("{} is write-protected", old.display()))?;
    // Only root can give a file away, and some file systems have neither owners nor modes.
    _ = chown(new, Some(file.uid()), Some(file.gid())).or_else(|_| chown(new, None, Some(file.gid())));
    let mode = match (file.is_dir(), new.is_dir()) {
        // Whoever could read the file can enter the folder.
        (false, true) => file.mode() | (file.mode() & 0o444) >> 2,
        (true, false) => file.mode() & 0o666,
        _ => file.mode(),
    };
    _ = fs::set_permissions(new, Permissions::from_mode(mode));
    Ok(())
}
