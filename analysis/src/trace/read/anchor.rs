//! Finds an archive's anchor file, given what the user typed.

use anyhow::{Context, Result, bail};
use std::path::{Path, PathBuf};

/// `archive` is an anchor file or a folder. Subfolders are searched too, because EZTrace puts its anchor one level
/// below the folder that it is given.
pub fn find(archive: &Path) -> Result<PathBuf> {
    if !archive.metadata().with_context(|| format!("cannot read {}", archive.display()))?.is_dir() {
        return Ok(archive.into());
    }
    // Hidden entries are unfinished archives, or metadata files left by a copy on macOS.
    let entries = |folder: &Path| {
        let all = folder.read_dir().into_iter().flatten().flatten();
        let visible = all.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
        visible.map(|entry| entry.path()).collect::<Vec<_>>()
    };
    let is_anchor = |path: &PathBuf| path.extension().is_some_and(|kind| kind == "otf2");
    let (at_top, others): (Vec<_>, Vec<_>) = entries(archive).into_iter().partition(is_anchor);
    let anchors = if at_top.is_empty() {
        others.iter().flat_map(|folder| entries(folder)).filter(is_anchor).collect()
    } else {
        at_top
    };
    match &anchors[..] {
        [anchor] => Ok(anchor.clone()),
        [] if archive.join("traces.def").exists() => bail!(
            "{} is missing; copy the whole archive again, or if a recording there was cut short, run `rtrace recover` on it",
            archive.join("traces.otf2").display()
        ),
        [] => bail!(
            "{} holds no .otf2 file; if a recording there was cut short, run `rtrace recover` on it",
            archive.display()
        ),
        [first, ..] => bail!("{} holds several archives; name one, such as {}", archive.display(), first.display()),
    }
}
