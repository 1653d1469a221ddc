//! `rtrace report`, `rtrace diff` and `rtrace export`.

mod cells;
mod diff;
mod files_and_locks;
mod gpus;
mod progress;
mod samples;
mod sections;
mod table;

pub use diff::diff;

use crate::{
    arguments::{Export, Format, Part, Report},
    folder::{is_being_replaced, replace_file, replace_files, spools_in},
    message::{FAILURE, tell},
    text::{printable, quoted},
};
use anyhow::{Context, Result, ensure};
use rtrace_analysis::{Options, Selection, Survey, export, find_anchor, viewer::Index};
use rtrace_parallel::World;
use serde::Serialize;
use std::{
    fs,
    io::{self, BufWriter, ErrorKind, Write},
    path::Path,
    process::ExitCode,
};

fn check_is_no_recording(output: &Path) -> Result<()> {
    let is_part =
        output.extension().is_some_and(|kind| ["otf2", "def", "evt", "spool"].iter().any(|known| kind == *known));
    ensure!(!is_part || !output.is_file(), "{} is part of a recording; choose another name", output.display());
    Ok(())
}

fn selection(Part { from, to, ranks }: &Part) -> Result<Selection> {
    ensure!(to.is_none_or(|to| to > from.unwrap_or_default()), "--to must be later than --from, and than 0");
    let [from_seconds, to_seconds] = [from, to].map(|time| time.map(|time| time.as_secs_f64()));
    Ok(Selection { from_seconds, to_seconds, ranks: ranks.clone().map_or(vec![], |ranks| ranks.0) })
}

/// Makes the first pass over an archive, and calls `work`. The progress bar has the name of the activity, and the number
/// of passes in all.
pub fn survey<T>(
    archive: &Path,
    world: &World,
    selection: Selection,
    (activity, passes): (&str, f64),
    work: impl FnOnce(&Survey<'_>) -> Result<T>,
) -> Result<T> {
    let folder = if archive.is_dir() { archive } else { archive.parent().unwrap_or(archive) };
    if world.is_root() && is_being_replaced(folder) && !spools_in(folder).is_empty() {
        tell(format_args!(
            "note: this is the earlier archive; a later recording is still running, or needs `rtrace recover {}`",
            printable(&quoted(folder))
        ));
    }
    // The replay has many short parallel steps. They cost less if this thread takes part, instead of waiting for the pool.
    // That fails, and does no harm, if the pool exists already.
    _ = rayon::ThreadPoolBuilder::new().use_current_thread().build_global();
    rtrace_analysis::exit_on_crash("rtrace: ", FAILURE);
    progress::showing(activity, passes, world.is_root(), |progress| {
        work(&Survey::of(archive, Options { selection, progress, ..Options::new(world) })?)
    })
}

/// Prints `json` if there is any, and else the text. A reader may stop early.
fn print(json: Option<&impl Serialize>, text: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    let printed = match json {
        Some(json) => {
            serde_json::to_writer_pretty(&mut out, json).map_err(io::Error::from).and_then(|()| writeln!(out))
        }
        None => text(&mut out),
    };
    match printed.and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        printed => printed.context("cannot print the report"),
    }
}

/// The page is made by the root alone.
pub fn report(world: &World, Report { archive, json, html, part }: &Report) -> Result<()> {
    let report = match html {
        None => survey(archive, world, selection(part)?, ("analysing", 2.0), |survey| survey.report())?,
        Some(path) => world.is_root().then(|| write_page(archive, selection(part)?, path)).transpose()?,
    };
    let Some(report) = report else { return Ok(()) };
    print(json.then_some(&report), |mut out| sections::print(&mut out, &report))?;
    html.iter().for_each(|path| tell(format_args!("page: {}", printable(&quoted(path)))));
    Ok(())
}

fn write_page(archive: &Path, selection: Selection, path: &Path) -> Result<rtrace_analysis::Report> {
    check_is_no_recording(path)?;
    // The index may be too large for the usual folder of temporary files.
    let beside =
        path.parent().filter(|_| !path.starts_with("/dev")).map(|folder| tempfile::tempfile_in(folder.join(".")));
    let file =
        beside.and_then(Result::ok).map_or_else(tempfile::tempfile, Ok).context("cannot make a temporary file")?;
    let report = survey(archive, &World::alone(), selection, ("indexing", 2.0), |survey| survey.index(&file))?;
    let (page, is_whole) = Index::open(file, &find_anchor(archive)?)?.page()?;
    replace_file(path, |new| Ok(fs::write(new, page)?))?;
    if !is_whole {
        tell(
            "note: not every event fits in the page; `rtrace view` shows all, and so may a page with --from, --to or --ranks",
        );
    }
    Ok(report)
}

pub fn export(Export { archive, format, output, part }: &Export) -> Result<ExitCode> {
    check_is_no_recording(output)?;
    let format = match format {
        Format::Perfetto => export::Format::Perfetto,
        Format::Parquet => export::Format::Parquet,
        Format::Starvz => export::Format::StarVz,
    };
    let mut warnings = vec![];
    survey(archive, &World::alone(), selection(part)?, ("exporting", 3.0), |survey| {
        let write = |new: &Path| survey.export(format, new).map(|found| warnings = found);
        if format == export::Format::Perfetto { replace_file(output, write) } else { replace_files(output, write) }
    })?;
    warnings.iter().for_each(|warning| tell(format_args!("note: {warning}")));
    Ok(ExitCode::SUCCESS)
}
