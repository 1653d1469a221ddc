//! Private copies of files, mounted over the originals in the job's mount namespace.
//!
//! A uprobe belongs to a file. On a copy it needs no process filter, so it covers a child from its first instruction,
//! costs the same for any number of ranks, and never traps in a process outside the job.

use anyhow::Result;
use nix::{
    mount::{MntFlags, MsFlags, mount, umount2},
    sched::{CloneFlags, unshare},
};
use std::{
    fs::{File, FileTimes},
    io::{self, Seek},
    os::unix::fs::{MetadataExt, fchown},
    path::{Path, PathBuf},
};
use tempfile::TempDir;

const NONE: Option<&str> = None;

/// Moves this process, which must have one thread, into a new mount namespace that still receives the host's mounts.
pub fn isolate_mounts() -> nix::Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)
}

/// The copy is on a tmpfs of its own, which the kernel frees when the last process stops using it.
pub struct PrivateCopy {
    folder: TempDir,
}

impl PrivateCopy {
    pub fn of(mut original: &File) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("rtrace-").tempdir()?;
        mount(Some("rtrace"), folder.path(), Some("tmpfs"), MsFlags::MS_NOSUID | MsFlags::MS_NODEV, Some("mode=700"))?;
        let copy = Self { folder };
        let (mut file, metadata) = (File::create_new(copy.path())?, original.metadata()?);
        original.rewind()?;
        io::copy(&mut original, &mut file)?;
        fchown(&file, Some(metadata.uid()), Some(metadata.gid()))?;
        file.set_permissions(metadata.permissions())?;
        file.set_times(FileTimes::new().set_modified(metadata.modified()?))?;
        Ok(copy)
    }

    pub fn open(&self) -> io::Result<File> {
        File::open(self.path())
    }

    /// Mounts the copy read-only, so that a write meant for the original fails instead of being lost.
    pub fn mount_over(self, original: &Path) -> Result<()> {
        mount(NONE, self.folder.path(), NONE, MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY | MsFlags::MS_NOSUID, NONE)?;
        Ok(mount(Some(&self.path()), original, NONE, MsFlags::MS_BIND, NONE)?)
    }

    fn path(&self) -> PathBuf {
        self.folder.path().join("library")
    }
}

impl Drop for PrivateCopy {
    fn drop(&mut self) {
        _ = umount2(self.folder.path(), MntFlags::MNT_DETACH);
    }
}
