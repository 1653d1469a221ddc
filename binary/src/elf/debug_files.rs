//! Finds the file to which a program's symbols and debug information have been moved.

use super::{Image, map};
use object::{Object, ObjectSection};
use std::{
    ffi::OsStr,
    fs::File,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

const SYSTEM_FOLDER: &str = "/usr/lib/debug";

/// Those that the user has named, and whether each has been of use.
#[derive(Debug, Default)]
pub struct DebugFiles(Vec<(PathBuf, File, AtomicBool)>);

impl DebugFiles {
    pub fn open(paths: &[PathBuf]) -> anyhow::Result<Self> {
        let open = |path: &PathBuf| {
            let file = File::open(path).map_err(|cause| anyhow::anyhow!("cannot read {}: {cause}", path.display()))?;
            let is_elf = map(&file).is_ok_and(|bytes| Image::parse(&bytes).is_some());
            anyhow::ensure!(is_elf, "{} is not a whole x86-64 ELF file; --debug-file takes one", path.display());
            Ok((path.clone(), file, AtomicBool::new(false)))
        };
        paths.iter().map(open).collect::<anyhow::Result<_>>().map(Self)
    }

    pub fn unused(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().filter(|(_, _, is_used)| !is_used.load(Relaxed)).map(|(path, _, _)| path.as_path())
    }

    /// Looks where gdb does. A file of another build is never taken: its addresses would put probes inside instructions.
    pub(crate) fn find(&self, image: &Image<'_>, path: &Path) -> Option<File> {
        if let Some((_, file, is_used)) = self.0.iter().find(|(_, file, _)| belongs_to(file, image, true)) {
            is_used.store(true, Relaxed);
            return file.try_clone().ok();
        }
        let by_id = image.file.build_id().ok().flatten().and_then(<[u8]>::split_first).map(|(first, rest)| {
            let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
            PathBuf::from(format!("{SYSTEM_FOLDER}/.build-id/{first:02x}/{rest}.debug"))
        });
        let by_link = image.file.gnu_debuglink().ok().flatten().zip(path.parent()).map(|((name, _), folder)| {
            let mirror = Path::new(SYSTEM_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
            [folder.into(), folder.join(".debug"), mirror].map(|folder| folder.join(OsStr::from_bytes(name)))
        });
        let places = by_id.into_iter().chain(by_link.into_iter().flatten());
        let files = places.filter(|place| place != path && place.is_file()).filter_map(|place| File::open(place).ok());
        files.into_iter().find(|file| belongs_to(file, image, false))
    }
}

fn belongs_to(file: &File, image: &Image<'_>, is_named_by_user: bool) -> bool {
    let Ok(bytes) = map(file) else { return false };
    let Some(debug) = Image::parse(&bytes) else { return false };
    let text = |image: &Image<'_>| image.file.section_by_name(".text").map(|text| (text.address(), text.size()));
    match (image.file.build_id(), debug.file.build_id(), image.file.gnu_debuglink()) {
        (Ok(Some(id)), Ok(other), _) => Some(id) == other,
        (_, _, Ok(Some((_, checksum)))) => crc32fast::hash(&bytes) == checksum,
        _ => is_named_by_user && text(image).is_some() && text(image) == text(&debug),
    }
}
