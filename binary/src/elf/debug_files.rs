//! Finds the separate file that has a stripped program's symbols and debug information.

use super::{image::Image, mapping::map};
use crate::abi;
use object::{Object, ObjectSection};
use std::{
    ffi::OsStr,
    fs::File,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};
use tracing::debug;

const SYSTEM_FOLDER: &str = "/usr/lib/debug";

/// The debug files that the user has named with `--debug-file`, and whether each has matched a file of the job.
#[derive(Debug, Default)]
pub struct DebugFiles(Vec<(PathBuf, File, AtomicBool)>);

impl DebugFiles {
    pub fn open(paths: &[PathBuf]) -> anyhow::Result<Self> {
        let open = |path: &PathBuf| {
            let file = File::open(path).map_err(|cause| anyhow::anyhow!("cannot read {}: {cause}", path.display()))?;
            let is_elf = map(&file).is_ok_and(|bytes| Image::parse(&bytes).is_some());
            anyhow::ensure!(is_elf, "{} is not a whole {} ELF file; --debug-file takes one", path.display(), abi::NAME);
            Ok((path.clone(), file, AtomicBool::new(false)))
        };
        paths.iter().map(open).collect::<anyhow::Result<_>>().map(Self)
    }

    pub fn unused(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().filter(|(_, _, is_used)| !is_used.load(Relaxed)).map(|(path, _, _)| path.as_path())
    }

    /// Tries the user's files, then the places where gdb looks: by build id, and by `.gnu_debuglink`. A file from
    /// another build is never accepted, since its addresses would put probes inside instructions.
    pub(crate) fn find(&self, image: &Image<'_>, path: &Path) -> Option<File> {
        if let Some((named, file, is_used)) = self.0.iter().find(|(_, file, _)| belongs_to(file, image, true)) {
            debug!("{} has the debug file {}, given by the user", path.display(), named.display());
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
        places.filter(|place| place != path && place.is_file()).find_map(|place| {
            let file =
                File::open(&place).inspect_err(|error| debug!("cannot open {}: {error}", place.display())).ok()?;
            let matches = belongs_to(&file, image, false);
            debug!(matches, "checked the debug file {} for {}", place.display(), path.display());
            matches.then_some(file)
        })
    }
}

/// Compares build ids, or else the debuglink's checksum. With neither, a file that the user has named is accepted if
/// its `.text` has the same address and size.
pub(super) fn belongs_to(file: &File, image: &Image<'_>, is_named_by_user: bool) -> bool {
    let Ok(bytes) = map(file) else { return false };
    let Some(debug) = Image::parse(&bytes) else { return false };
    let text = |image: &Image<'_>| image.file.section_by_name(".text").map(|text| (text.address(), text.size()));
    match (image.file.build_id(), debug.file.build_id(), image.file.gnu_debuglink()) {
        (Ok(Some(id)), Ok(other), _) => Some(id) == other,
        (_, _, Ok(Some((_, checksum)))) => crc32fast::hash(&bytes) == checksum,
        _ => is_named_by_user && text(image).is_some() && text(image) == text(&debug),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::elf::sample::Sample;

    /// Builds `app`, stripped, and `app.debug`.
    fn split(options: &str, has_link: bool) -> Sample {
        let sample = Sample::build(options);
        sample.run("objcopy --only-keep-debug app app.debug");
        sample.run(if has_link { "objcopy --strip-all --add-gnu-debuglink=app.debug app" } else { "strip app" });
        sample
    }

    fn is_found(sample: &Sample, files: &DebugFiles) -> bool {
        files.find(&Image::parse(&sample.bytes()).unwrap(), &sample.path("app")).is_some()
    }

    #[test]
    fn a_debuglink_is_followed_beside_the_file_and_into_its_debug_folder() {
        let sample = split("-Wl,--build-id=none", true);
        assert!(is_found(&sample, &DebugFiles::default()));
        sample.run("mkdir .debug");
        sample.run("mv app.debug .debug");
        assert!(is_found(&sample, &DebugFiles::default()));
    }

    #[test]
    fn a_file_with_the_wrong_checksum_is_refused() {
        let sample = split("-Wl,--build-id=none", true);
        sample.run("truncate -s +1 app.debug");
        assert!(!is_found(&sample, &DebugFiles::default()));
    }

    #[test]
    fn a_named_file_is_used_only_for_its_own_build() {
        let (sample, other) = (split("-Wl,--build-id=0x0a0b", false), split("-Wl,--build-id=0x0c0d", false));
        let files = DebugFiles::open(&[other.path("app.debug"), sample.path("app.debug")]).unwrap();
        assert!(!is_found(&sample, &DebugFiles::default()));
        assert!(is_found(&sample, &files));
        assert!(files.unused().eq([other.path("app.debug")]));
    }

    #[test]
    fn a_named_file_must_be_elf() {
        let error = DebugFiles::open(&[std::path::absolute("Cargo.toml").unwrap()]).unwrap_err();
        assert!(error.to_string().contains("is not a whole"), "{error}");
    }
}
