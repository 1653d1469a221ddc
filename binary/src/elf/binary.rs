//! An open program or library, with its debug file.

use super::{DebugFiles, Image, map};
use anyhow::{Context, Result};
use memmap2::Mmap;
use std::{
    fs::{self, File, Metadata},
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    path::PathBuf,
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileId {
    device: u64,
    inode: u64,
    changed: (i64, i64),
}

impl From<&Metadata> for FileId {
    fn from(file: &Metadata) -> Self {
        Self { device: file.dev(), inode: file.ino(), changed: (file.ctime(), file.ctime_nsec()) }
    }
}

pub fn path_of(file: &File) -> Result<PathBuf> {
    Ok(fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))?)
}

self_cell::self_cell! {
    struct Parsed {
        owner: Mmap,
        #[not_covariant]
        dependent: Image,
    }
}

impl Parsed {
    fn of(file: &File) -> Option<Self> {
        Self::try_new(map(file).ok()?, |bytes| Image::parse(bytes).ok_or(())).ok()
    }
}

fn size_and_date(file: &File) -> (u64, i64, i64) {
    file.metadata().map(|file| (file.len(), file.mtime(), file.mtime_nsec())).unwrap_or_default()
}

pub struct Binary {
    pub file: File,
    pub path: PathBuf,
    size_and_date: (u64, i64, i64),
    own: Parsed,
    debug: Option<Parsed>,
}

impl Binary {
    pub fn open(file: File) -> Result<Self> {
        let path = path_of(&file)?;
        let own = Parsed::of(&file).with_context(|| {
            format!(
                "{} is not an x86-64 ELF file, or is cut short; name the program itself, or copy it again",
                path.display()
            )
        })?;
        Ok(Self { size_and_date: size_and_date(&file), file, path, own, debug: None })
    }

    /// Once the job has done with a file it may overwrite it, and reading it then would end this process.
    pub fn is_unchanged(&self) -> bool {
        size_and_date(&self.file) == self.size_and_date
    }

    pub fn add_debug_file(&mut self, files: &DebugFiles) {
        let lacks = |image: &Image<'_>| image.is_stripped() || !image.has_section(".debug_info");
        let file = self.with(|image| lacks(image).then(|| files.find(image, &self.path))).flatten();
        self.debug = file.and_then(|file| Parsed::of(&file));
    }

    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into()
    }

    pub fn with<T>(&self, work: impl FnOnce(&Image<'_>) -> T) -> T {
        self.own.with_dependent(|_, image| work(image))
    }

    /// The image that has the symbols. It may have no code.
    pub fn with_symbols<T>(&self, work: impl FnOnce(&Image<'_>) -> T) -> T {
        let debug = self.debug.as_ref().filter(|debug| debug.with_dependent(|_, image| !image.is_stripped()));
        debug.unwrap_or(&self.own).with_dependent(|_, image| work(image))
    }

    pub fn with_lines<T>(&self, work: impl FnOnce(Option<&super::Lines<'_>>) -> T) -> T {
        self.debug.as_ref().unwrap_or(&self.own).with_dependent(|_, image| image.with_lines(work))
    }
}
