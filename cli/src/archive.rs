//! From a spool to an archive and its summary.

use crate::{
    arguments::{ArchiveOptions, Recover},
    folder::Folder,
    profile, summary, tell,
    text::quoted,
};
use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use rtrace_assembly::{Options, assemble};
use std::{
    fs,
    process::ExitCode,
    time::{Duration, Instant},
};

/// A shorter assembly shows no progress.
const PATIENCE: Duration = Duration::from_millis(300);

pub fn recover(arguments: &Recover) -> Result<ExitCode> {
    write(&Folder::open(&arguments.folder, arguments.archive.force)?, arguments.archive).map(|()| ExitCode::SUCCESS)
}

/// The spool is removed only once the archive, or the profile, is whole.
pub fn write(folder: &Folder, options: ArchiveOptions) -> Result<()> {
    // A spool that cannot be read is reported below.
    if let Ok(Some(profile)) = rtrace_assembly::profile(&folder.spool_path()) {
        let report = profile::Report { profile: &profile, path: &folder.profile() };
        tell(&report);
        report.write()?;
    } else {
        write_archive(folder, options)?;
    }
    if !options.keep_spool {
        fs::remove_file(folder.spool_path()).context("cannot remove the spool")?;
    }
    Ok(())
}

fn write_archive(folder: &Folder, options: ArchiveOptions) -> Result<()> {
    // Each thread that a process has running at once has a file open.
    rtrace_daemon::requirements::allow_most_files()?;
    let bar =
        ProgressBar::new(1000).with_style(ProgressStyle::with_template("rtrace: assembling {bar:30} {percent}%")?);
    let started = Instant::now();
    let progress = |share: f64| {
        if started.elapsed() > PATIENCE {
            bar.set_position((share * 1000.0) as u64);
        }
    };
    let outcome =
        assemble(&folder.spool_path(), &folder.path, Options { all_processes: options.all_processes }, &progress);
    bar.finish_and_clear();
    let summary = outcome.with_context(|| {
        format!("no archive was written (the spool is kept, for `rtrace recover {}`)", quoted(&folder.path))
    })?;
    tell(summary::Report { summary: &summary, anchor: &folder.anchor() });
    Ok(())
}
