//! The executable mappings of a process.

use super::launch::Environment;
use nix::unistd::Pid;
use rtrace_binary::elf::Binary;
use std::{
    ffi::OsString,
    fs::{self, File},
    ops::Range,
    os::unix::{ffi::OsStringExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub range: Range<u64>,
    pub offset: u64,
    pub inode: u64,
    pub path: PathBuf,
}

impl Mapping {
    /// The executable mappings of files. The list is empty if the process has gone.
    pub fn all(pid: Pid) -> Vec<Self> {
        Self::executable(pid).into_iter().filter(|mapping| mapping.path.is_absolute()).collect()
    }

    /// Includes mappings without a file, such as `[vdso]`. This does not use the crate `procfs`, which rejects the
    /// whole list if one path is not UTF-8.
    pub fn executable(pid: Pid) -> Vec<Self> {
        Self::permitted(pid, |permissions| permissions.contains('x'))
    }

    /// The private mappings that the process cannot write, which are those that can get a uprobe's breakpoints.
    pub fn read_only(pid: Pid) -> Vec<Self> {
        Self::permitted(pid, |permissions| !permissions.contains(['w', 's']))
    }

    /// The private mappings that the process can write.
    pub fn writable(pid: Pid) -> Vec<Self> {
        Self::permitted(pid, |permissions| permissions.contains('w') && permissions.contains('p'))
    }

    fn permitted(pid: Pid, is_wanted: fn(&str) -> bool) -> Vec<Self> {
        let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
        maps.split(|&byte| byte == b'\n').filter_map(|line| Self::parse(line, is_wanted)).collect()
    }

    /// Parses `START-END PERMISSIONS OFFSET DEVICE INODE PATH`. `None` unless its permissions are wanted.
    fn parse(line: &[u8], is_wanted: fn(&str) -> bool) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let ((start, end), permissions, offset, _, inode) =
            (text()?.split_once('-')?, text()?, text()?, text()?, text()?);
        let hex = |number| u64::from_str_radix(number, 16).ok();
        let path = fields.next().filter(|_| is_wanted(permissions))?.trim_ascii_start();
        Some(Self {
            range: hex(start)?..hex(end)?,
            offset: hex(offset)?,
            inode: inode.parse().ok()?,
            path: unescape(path),
        })
    }

    /// The load bias (run-time address minus link-time address) of each instance of the file in the process.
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

    /// Much cheaper than listing the mappings again. A mapping without a file is assumed to be there.
    pub fn is_still_there(&self, pid: Pid) -> bool {
        !self.path.is_absolute() || fs::read_link(self.link(pid)).is_ok_and(|path| path == self.path)
    }

    fn link(&self, pid: Pid) -> PathBuf {
        format!("/proc/{pid}/map_files/{:x}-{:x}", self.range.start, self.range.end).into()
    }

    /// `None` if the mapping has gone. Only root can open a library that has been deleted or replaced.
    pub fn open(&self, pid: Pid) -> Option<File> {
        let by_name = |path: PathBuf| self.open_as(&path);
        let process = PathBuf::from(format!("/proc/{pid}"));
        let link = self.link(pid);
        link.symlink_metadata().ok()?;
        open_file(&link)
            .or_else(|| by_name(process.join("root").join(self.path.strip_prefix("/").ok()?)))
            .or_else(|| by_name(process.join("exe")))
            .or_else(|| {
                // A memfd has no name but the one by which the loader has opened it.
                let environment = self.path.to_string_lossy().starts_with("/memfd:").then(|| Environment::of(pid))?;
                let entries = environment.get("LD_PRELOAD").unwrap_or_default().split(|byte| b": ".contains(byte));
                let preloaded = entries.map(|entry| OsString::from_vec(entry.into()).into());
                let descriptors = fs::read_dir(process.join("fd")).into_iter().flatten().flatten().map(|it| it.path());
                let own = descriptors.filter(|link| fs::read_link(link).is_ok_and(|path| path == self.path));
                preloaded.chain(own).find_map(by_name)
            })
    }

    /// `None` unless the path leads to the mapped file. This also works when the mapping has gone.
    pub fn open_as(&self, path: &Path) -> Option<File> {
        open_file(path).filter(|file| file.metadata().is_ok_and(|it| it.ino() == self.inode))
    }
}

/// In `/proc/PID/maps` the kernel escapes only line breaks.
fn unescape(mut text: &[u8]) -> PathBuf {
    let mut bytes = vec![];
    while let Some(at) = memchr::memmem::find(text, br"\012") {
        bytes.extend(text[..at].iter().chain(b"\n"));
        text = &text[at + 4..];
    }
    OsString::from_vec([&bytes, text].concat()).into()
}

/// Opens only regular files, because opening a device may have side effects.
fn open_file(path: &Path) -> Option<File> {
    path.metadata().ok().filter(fs::Metadata::is_file).and_then(|_| File::open(path).ok())
}
