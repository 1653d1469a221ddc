//! Where a process has the code of its files.

use crate::elf::Binary;
use nix::unistd::Pid;
use procfs::process::{MMPermissions, MMapPath, Process};
use std::{
    fs::File,
    ops::Range,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

#[derive(Clone, Debug)]
pub struct Mapping {
    pub range: Range<u64>,
    pub offset: u64,
    pub inode: u64,
    pub path: PathBuf,
}

impl Mapping {
    /// None if the process has gone.
    pub fn all(pid: Pid) -> Vec<Self> {
        let maps = Process::new(pid.as_raw()).and_then(|process| process.maps());
        let code = maps.into_iter().flatten().filter(|map| map.perms.contains(MMPermissions::EXECUTE));
        code.filter_map(|map| match map.pathname {
            MMapPath::Path(path) => {
                Some(Self { range: map.address.0..map.address.1, offset: map.offset, inode: map.inode, path })
            }
            _ => None,
        })
        .collect()
    }

    /// By how much the process has moved the file, for each time that it has loaded it.
    pub fn biases(pid: Pid, binary: &Binary) -> Vec<u64> {
        let inode = binary.file.metadata().map_or(0, |file| file.ino());
        let bias =
            |code: Self| Some(code.range.start.wrapping_sub(binary.with(|image| image.code_address(code.offset))?));
        let mut biases: Vec<_> = Self::all(pid)
            .into_iter()
            .filter(|code| code.inode == inode || code.path == binary.path)
            .filter_map(bias)
            .collect();
        biases.dedup();
        biases
    }

    /// `None` if it is no longer there. Only root can open a library that has been deleted or replaced.
    pub fn open(&self, pid: Pid) -> Option<File> {
        let by_name =
            |path: PathBuf| open_file(&path).filter(|file| file.metadata().is_ok_and(|it| it.ino() == self.inode));
        let process = PathBuf::from(format!("/proc/{pid}"));
        let link = process.join(format!("map_files/{:x}-{:x}", self.range.start, self.range.end));
        link.symlink_metadata().ok()?;
        open_file(&link)
            .or_else(|| by_name(process.join("root").join(self.path.strip_prefix("/").ok()?)))
            .or_else(|| by_name(process.join("exe")))
    }
}

/// A device is left alone.
fn open_file(path: &Path) -> Option<File> {
    path.metadata().ok().filter(std::fs::Metadata::is_file).and_then(|_| File::open(path).ok())
}
