//! Merges spools into an archive, and prints its summary: the end of a recording, `rtrace merge` and `rtrace recover`.

use crate::{
    arguments::{ArchiveOptions, Recover},
    folder::{Folder, anchor_in, is_being_replaced, spools_in},
    message::tell,
    profile, summary,
    text::{printable, quoted},
};
use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use nix::sys::resource::{Resource, getrlimit};
use rtrace_analysis::Survey;
use rtrace_merge::{Options, Summary};
use rtrace_parallel::World;
use std::{
    ffi::OsString,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf, absolute},
    process::ExitCode,
    time::{Duration, Instant},
};
use tracing::{debug, info};

/// The progress bar appears only if the merge takes longer than this.
const PROGRESS_DELAY: Duration = Duration::from_millis(300);
/// Analysing an archive of this size takes a few tenths of a second.
const MAX_ANALYSED_EVENTS: u64 = 1_000_000;
const MAX_ANALYSED_LOCATIONS: usize = 1024;
const MIN_ADDRESS_SPACE: u64 = 4 << 30;

pub fn recover(arguments: &Recover) -> Result<ExitCode> {
    write(&Folder::open(&arguments.folder, arguments.archive.force)?, arguments.archive).map(|()| ExitCode::SUCCESS)
}

/// An archive is made again if a spool is newer than it.
pub fn merge(path: &Path, options: ArchiveOptions) -> Result<()> {
    merge_as_root(&World::alone(), path, options)
}

/// What the root asks the other processes to merge: the spools, and the folder to write to.
type Request = Option<(Vec<OsString>, OsString, Options)>;

/// Only the root looks at the folder, and changes it.
pub fn merge_together(world: &World, arguments: &Recover) -> Result<()> {
    if world.is_root() {
        let outcome = merge_as_root(world, &arguments.folder, arguments.archive);
        return world.broadcast(|| Request::None).and(outcome);
    }
    _ = rtrace_recorder::requirements::allow_most_files();
    while let Some((spools, staging, options)) = world.broadcast(|| Request::None)? {
        let spools: Vec<_> = spools.into_iter().map(PathBuf::from).collect();
        _ = rtrace_merge::merge_together(world, &spools, staging.as_ref(), options, &|_| ());
    }
    Ok(())
}

fn merge_as_root(world: &World, path: &Path, options: ArchiveOptions) -> Result<()> {
    let changed = |path: &PathBuf| path.metadata().ok().map(|file| (file.ctime(), file.ctime_nsec()));
    let (anchor, spools) = (anchor_in(path), spools_in(path));
    let is_merged = |spool: &PathBuf| changed(spool) <= changed(&anchor);
    let is_forced = options.force || is_being_replaced(path);
    if anchor.exists() && spools.iter().all(is_merged) && (spools.is_empty() || !is_forced) {
        tell(format_args!("there is nothing more to merge; archive: {}", printable(&quoted(&anchor))));
        return Ok(());
    }
    write_from(world, &Folder::open(path, options.force || spools.iter().any(is_merged))?, options, false)
}

pub fn write(folder: &Folder, options: ArchiveOptions) -> Result<()> {
    write_from(&World::alone(), folder, options, false)
}

pub fn write_snapshot(folder: &Folder, options: ArchiveOptions) -> Result<()> {
    write_from(&World::alone(), folder, options, true)
}

/// The spools are removed only once the archive, or the profile, is whole and on disk.
fn write_from(world: &World, folder: &Folder, options: ArchiveOptions, is_snapshot: bool) -> Result<()> {
    // The merge has a file open for each host, and for each thread that a process had running at the same time.
    rtrace_recorder::requirements::allow_most_files()?;
    // A spool that cannot be read is reported below.
    if let Ok(Some(profile)) = rtrace_merge::profile(&folder.spools) {
        let report = profile::Report { profile: &profile, path: &folder.profile() };
        tell(&report);
        report.write().with_context(|| with_recovery_hint(folder, "no profile was written"))?;
        folder.remove_replaced(false)?;
    } else {
        let summary = write_archive(world, folder, Options { all_processes: options.all_processes, is_snapshot })?;
        folder.remove_replaced(true)?;
        if let Some(expired) = summary.expired {
            write_whole_run(folder, expired + summary.duration)
                .with_context(|| with_recovery_hint(folder, "no totals were written"))?;
        }
        if summary.is_partial && !is_snapshot {
            tell(format_args!(
                "the spools are kept; if another host has a spool, copy it to the folder and run `rtrace merge {}`",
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

fn write_whole_run(folder: &Folder, duration: Duration) -> Result<()> {
    let report = profile::Report { profile: &rtrace_merge::whole_run(&folder.spools)?, path: &folder.profile() };
    report.write()?;
    tell(profile::WholeRun { report: &report, duration });
    Ok(())
}

fn with_recovery_hint(folder: &Folder, failure: &str) -> String {
    format!("{failure} (the spool is kept, for `rtrace recover {}`)", quoted(&folder.path))
}

fn write_archive(world: &World, folder: &Folder, options: Options) -> Result<Summary> {
    let bar = ProgressBar::new(1000).with_style(ProgressStyle::with_template("rtrace: merging {bar:30} {percent}%")?);
    let started = Instant::now();
    let progress = |share: f64| {
        if started.elapsed() > PROGRESS_DELAY {
            bar.set_position((share * 1000.0) as u64);
        }
    };
    info!(spools = folder.spools.len(), folder = ?folder.path, "merging");
    let outcome = folder.store_archive(|staging| {
        // The others may have another working directory.
        let spools = folder.spools.iter().map(|spool| absolute(spool).map(Into::into)).collect::<Result<_, _>>()?;
        let request = (spools, absolute(staging)?.into(), options);
        world.broadcast(|| Request::Some(request))?;
        rtrace_merge::merge_together(world, &folder.spools, staging, options, &progress)?.context("there is no summary")
    });
    bar.finish_and_clear();
    let summary = outcome.with_context(|| with_recovery_hint(folder, "no archive was written"))?;
    info!(elapsed = ?started.elapsed(), "wrote the archive");
    let anchor = anchor_in(&folder.path);
    tell(summary::Report { summary: &summary, finding: top_finding(&summary, &anchor), anchor: &anchor });
    Ok(summary)
}

/// The report's first finding about a parallel job. It must not keep the user waiting, and its memory must not end
/// rtrace before that has passed the job's exit status on.
fn top_finding(summary: &Summary, anchor: &Path) -> Option<String> {
    let has_memory = getrlimit(Resource::RLIMIT_AS).is_ok_and(|(limit, _)| limit >= MIN_ADDRESS_SPACE);
    if summary.events + summary.samples > MAX_ANALYSED_EVENTS
        || !(2..=MAX_ANALYSED_LOCATIONS).contains(&summary.locations)
        || !has_memory
    {
        return None;
    }
    let report = Survey::of(anchor, rtrace_analysis::Options::new(&World::alone())).and_then(|survey| survey.report());
    let report = report.inspect_err(|error| debug!("no finding: {error:#}")).ok()??;
    // A finding must not appear without the warnings that qualify it.
    let is_reliable = (report.efficiency.is_some() || !report.root_causes.is_empty()) && report.warnings.is_empty();
    report.findings.into_iter().next().filter(|_| is_reliable).map(|finding| finding.text)
}
