//! An open program or library, together with its separate debug file.

use super::{
    debug_files::{DebugFiles, belongs_to},
    image::Image,
    lines::Lines,
    mapping::map,
};
use crate::abi;
use anyhow::{Context, Result};
use memmap2::Mmap;
use std::{
    fs::{self, File, Metadata},
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    path::PathBuf,
};

/// Identifies one version of a file.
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

impl FileId {
    /// Whether this is another version of the same inode.
    pub fn replaces(self, other: Self) -> bool {
        (self.device, self.inode) == (other.device, other.inode) && self != other
    }
}

/// The path that an open file has now.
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

fn size_and_mtime(file: &File) -> (u64, i64, i64) {
    file.metadata().map(|file| (file.len(), file.mtime(), file.mtime_nsec())).unwrap_or_default()
}

pub struct Binary {
    pub file: File,
    pub path: PathBuf,
    /// The version that was opened.
    pub id: FileId,
    size_and_mtime: (u64, i64, i64),
    own: Parsed,
    debug: Option<Parsed>,
}

impl Binary {
    pub fn open(file: File) -> Result<Self> {
        let path = path_of(&file)?;
        let own = Parsed::of(&file).with_context(|| {
            format!(
                "{} is not an {} ELF file, or is cut short; name the program itself, or copy it again",
                path.display(),
                abi::NAME
            )
        })?;
        Ok(Self {
            id: FileId::from(&file.metadata()?),
            size_and_mtime: size_and_mtime(&file),
            file,
            path,
            own,
            debug: None,
        })
    }

    /// The job may overwrite a file that it no longer runs. Reading the old mapping could then kill this process with
    /// SIGBUS.
    pub fn is_unchanged(&self) -> bool {
        size_and_mtime(&self.file) == self.size_and_mtime
    }

    /// Looks for a separate debug file, if this file lacks symbols or DWARF.
    pub fn add_debug_file(&mut self, files: &DebugFiles) {
        let lacks = |image: &Image<'_>| image.is_stripped() || !image.has_section(".debug_info");
        let file = self.with(|image| lacks(image).then(|| files.find(image, &self.path))).flatten();
        self.debug = file.and_then(|file| Parsed::of(&file));
    }

    /// Takes symbols and lines from `file`, if that is this file's debug file. Returns whether it is.
    pub fn use_debug_file(&mut self, file: &File) -> bool {
        let debug = self.with(|image| belongs_to(file, image, false)).then(|| Parsed::of(file)).flatten();
        debug.map(|debug| self.debug = Some(debug)).is_some()
    }

    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into()
    }

    /// Runs `work` on the file's own image, which has the code.
    pub fn with<T>(&self, work: impl FnOnce(&Image<'_>) -> T) -> T {
        self.own.with_dependent(|_, image| work(image))
    }

    /// Runs `work` on the image that has the symbols. A debug file's image has no code.
    pub fn with_symbols<T>(&self, work: impl FnOnce(&Image<'_>) -> T) -> T {
        let debug = self.debug.as_ref().filter(|debug| debug.with_dependent(|_, image| !image.is_stripped()));
        debug.unwrap_or(&self.own).with_dependent(|_, image| work(image))
    }

    pub fn with_lines<T>(&self, work: impl FnOnce(Option<&Lines<'_>>) -> T) -> T {
        self.debug.as_ref().unwrap_or(&self.own).with_dependent(|_, image| image.with_lines(work))
    }
}
