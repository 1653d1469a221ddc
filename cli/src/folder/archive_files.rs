//! Tells the files of rtrace's archive from the user's files in the same folder, and replaces only rtrace's.

use super::staging::{Staging, names_in, sync};
use anyhow::{Context, Result, ensure};
use rtrace_analysis::viewer::Index;
use rtrace_merge::ARCHIVE_PARTS;
use std::{
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

const LOCATIONS: &str = ARCHIVE_PARTS[0];
const DEFINITIONS: &str = ARCHIVE_PARTS[1];
const ANCHOR: &str = ARCHIVE_PARTS[2];
/// Each OTF2 file starts with a chunk header and its byte order, and an anchor ends with an end-of-file record.
const OTF2_START: [u8; 2] = [3, b'B'];
const ANCHOR_END: [u8; 2] = [2, 1];
const CREATOR: &[u8] = b"rtrace ";
const MAX_ANCHOR_BYTES: u64 = 4096;

pub fn anchor_in(folder: &Path) -> PathBuf {
    folder.join(ANCHOR)
}

/// Where `rtrace view` keeps its index.
pub fn index_in(anchor: &Path) -> PathBuf {
    anchor.with_extension("index")
}

/// `None` for anything but a readable, regular file.
fn first_bytes(path: &Path, most: u64) -> Option<Vec<u8>> {
    path.symlink_metadata().ok().filter(fs::Metadata::is_file)?;
    let mut bytes = vec![];
    File::open(path).and_then(|file| file.take(most).read_to_end(&mut bytes)).ok().map(|_| bytes)
}

fn is_otf2(path: &Path) -> bool {
    first_bytes(path, 2).is_some_and(|start| start == OTF2_START)
}

/// After a power failure, the files that an earlier release of rtrace wrote may be empty.
fn is_empty(path: &Path) -> bool {
    first_bytes(path, 1).is_some_and(|start| start.is_empty())
}

/// An anchor that is cut short before its creator's name counts as rtrace's.
fn is_own_anchor(path: &Path) -> bool {
    first_bytes(path, MAX_ANCHOR_BYTES).is_some_and(|bytes| {
        // libotf2 writes one more byte after the end.
        let has_end = bytes.windows(2).rev().take(2).any(|pair| pair == ANCHOR_END);
        let is_cut = bytes.len() < MAX_ANCHOR_BYTES as usize && !has_end;
        bytes.starts_with(&OTF2_START) && (is_cut || bytes.windows(CREATOR.len()).any(|text| text == CREATOR))
    })
}

fn is_location_name(path: &Path) -> bool {
    let is_number = |stem: &str| stem.parse::<u64>().is_ok_and(|number| number.to_string() == stem);
    path.extension().is_some_and(|kind| kind == "evt" || kind == "def")
        && path.file_stem().and_then(|stem| stem.to_str()).is_some_and(is_number)
}

/// The files of rtrace's archive, relative to the folder, with the anchor first. A damaged file is recognised by its
/// counterpart: `traces.def` by the anchor, and a location's `.evt` and `.def` by each other.
pub fn own(folder: &Path) -> Vec<PathBuf> {
    let anchor = anchor_in(folder);
    let has_anchor = is_own_anchor(&anchor);
    if !has_anchor && is_otf2(&anchor) {
        // The archive is another tracer's.
        return vec![];
    }
    let is_file = |path: &Path| path.symlink_metadata().is_ok_and(|file| file.is_file());
    let definitions = folder.join(DEFINITIONS);
    let has_definitions = is_file(&definitions) && (has_anchor || is_otf2(&definitions));
    let locations = folder.join(LOCATIONS);
    let mut names = if locations.is_symlink() { vec![] } else { names_in(&locations).unwrap_or_default() };
    names.retain(|name| {
        let path = locations.join(name);
        is_location_name(name)
            && is_file(&path)
            && ["evt", "def"].iter().any(|kind| is_otf2(&path.with_extension(kind)))
    });
    let index = index_in(ANCHOR.as_ref());
    let has_index = Index::is_index(&folder.join(&index));
    let top = [(ANCHOR.into(), has_anchor), (DEFINITIONS.into(), has_definitions), (index, has_anchor && has_index)];
    let top = top.into_iter().filter(|&(_, is_own)| is_own).map(|(name, _)| name);
    top.chain(names.iter().map(|name| Path::new(LOCATIONS).join(name))).collect()
}

/// Fails if a file of the user's has one of the names that every archive needs.
pub fn check_names_are_free(folder: &Path) -> Result<()> {
    let first = |kind| Path::new(LOCATIONS).join("0").with_extension(kind);
    check_free(folder, &own(folder), &[ANCHOR.into(), DEFINITIONS.into(), first("def"), first("evt")])
}

fn check_free(folder: &Path, own: &[PathBuf], needed: &[PathBuf]) -> Result<()> {
    let refusal = |path: &Path| {
        format!("{} is in the way, and rtrace did not write it; move it, or choose another folder", path.display())
    };
    let locations = folder.join(LOCATIONS);
    ensure!(locations.symlink_metadata().ok().is_none_or(|file| file.is_dir()), refusal(&locations));
    let own: std::collections::HashSet<_> = own.iter().collect();
    for path in needed.iter().filter(|name| !own.contains(name)).map(|name| folder.join(name)) {
        ensure!(path.symlink_metadata().is_err() || is_empty(&path), refusal(&path));
    }
    Ok(())
}

/// Puts the staged archive in place of the folder's. In between there is no anchor, so the spools are synced first:
/// after a crash, they are all that there is to recover from.
pub fn replace(folder: &Path, staging: Staging, spools: &[PathBuf]) -> Result<()> {
    let mut new = vec![PathBuf::from(LOCATIONS)];
    if folder.join(LOCATIONS).exists() {
        new = names_in(&staging.folder().join(LOCATIONS))?.iter().map(|name| Path::new(LOCATIONS).join(name)).collect();
    }
    new.extend([DEFINITIONS, ANCHOR].map(PathBuf::from));
    let old = own(folder);
    check_free(folder, &old, &new)?;
    if !old.is_empty() {
        spools.iter().try_for_each(|spool| sync(spool)).context("cannot write the spool to disk")?;
    }
    staging.commit(&old, &new).with_context(|| format!("cannot write to {}", folder.display()))
}

pub fn remove(folder: &Path) -> Result<()> {
    for path in own(folder).iter().map(|name| folder.join(name)) {
        fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
    }
    // The folder stays if the user has files in it.
    _ = fs::remove_dir(folder.join(LOCATIONS));
    Ok(())
}

/// Earlier releases staged an archive in `.partial-XXXXXX`, with no lock. This removes such folders, except one that
/// has an anchor, which may be a user's copy.
pub fn remove_unfinished(folder: &Path) {
    let is_staging = |name: &PathBuf| {
        let random = name.to_str().and_then(|name| name.strip_prefix(".partial-"));
        random.is_some_and(|text| text.len() == 6 && text.bytes().all(|letter| letter.is_ascii_alphanumeric()))
    };
    for path in names_in(folder).unwrap_or_default().into_iter().filter(is_staging).map(|name| folder.join(name)) {
        let contains_only = |folder: &Path, is_known: fn(&Path) -> bool| {
            !folder.is_symlink() && names_in(folder).is_ok_and(|names| names.iter().all(|name| is_known(name)))
        };
        if contains_only(&path, |name| name == LOCATIONS || name == DEFINITIONS)
            && contains_only(&path.join(LOCATIONS), is_location_name)
        {
            _ = fs::remove_dir_all(path);
        }
    }
}
