//! From a spool to an archive and its summary.

use crate::{
    arguments::{ArchiveOptions, Recover},
    folder::{Folder, anchor_in, is_being_replaced, spools_in},
    profile, summary, tell,
    text::{printable, quoted},
};
use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use rtrace_merge::{Options, Summary, assemble};
use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::ExitCode,
    time::{Duration, Instant},
};

/// A shorter the merge shows no progress.
const TIMEOUT: Duration = Duration::from_millis(300);

pub fn recover(arguments: &Recover) -> Result<ExitCode> {
    write(&Folder::open(&arguments.folder, arguments.archive.force)?, arguments.archive).map(|()| ExitCode::SUCCESS)
}

/// An archive that was made before all spools were there is made again.
pub fn merge(path: &Path, options: ArchiveOptions) -> Result<()> {
    let changed = |path: &PathBuf| path.metadata().ok().map(|file| (file.ctime(), file.ctime_nsec()));
    let (anchor, spools) = (anchor_in(path), spools_in(path));
    let is_in_it = |spool: &PathBuf| changed(spool) <= changed(&anchor);
    let is_forced = options.force || is_being_replaced(path);
    if anchor.exists() && spools.iter().all(is_in_it) && (spools.is_empty() || !is_forced) {
        tell(format_args!("there is nothing more to merge; archive: {}", printable(&quoted(&anchor))));
        return Ok(());
    }
    write(&Folder::open(path, options.force || spools.iter().any(is_in_it))?, options)
}

/// The spools are removed only once the archive, or the profile, is whole and on disk.
pub fn write(folder: &Folder, options: ArchiveOptions) -> Result<()> {
    // Each host, and each thread that a process has running at once, has a file open.
    rtrace_recorder::requirements::allow_most_files()?;
    // A spool that cannot be read is reported below.
    if let Ok(Some(profile)) = rtrace_merge::profile(&folder.spools) {
        let report = profile::Report { profile: &profile, path: &folder.profile() };
        tell(&report);
        report.write().with_context(|| kept(folder, "no profile was written"))?;
        folder.remove_replaced(false)?;
    } else {
        let summary = write_archive(folder, options)?;
        folder.remove_replaced(true)?;
        if summary.is_partial {
            tell(format_args!(
                "the spools are kept; if another host has one, add it and run `rtrace merge {}`",
                printable(&quoted(&folder.path))
            ));
            return Ok(());
        }
    }
    folder
        .spools
        .iter()
        .filter(|_| !options.keep_spool)
        .try_for_each(fs::remove_file)
        .context("cannot remove the spool")
}

fn kept(folder: &Folder, failure: &str) -> String {
    format!("{failure} (the spool is kept, for `rtrace recover {}`)", quoted(&folder.path))
}

fn write_archive(folder: &Folder, options: ArchiveOptions) -> Result<Summary> {
    let bar =
        ProgressBar::new(1000).with_style(ProgressStyle::with_template("rtrace: assembling {bar:30} {percent}%")?);
    let started = Instant::now();
    let progress = |share: f64| {
        if started.elapsed() > TIMEOUT {
            bar.set_position((share * 1000.0) as u64);
        }
    };
    let options = Options { all_processes: options.all_processes };
    let outcome = folder.store_archive(|staging| assemble(&folder.spools, staging, options, &progress));
    bar.finish_and_clear();
    let summary = outcome.with_context(|| kept(folder, "no archive was written"))?;
    tell(summary::Report { summary: &summary, anchor: &anchor_in(&folder.path) });
    Ok(summary)
}
