//! `rtrace report`, `rtrace diff` and `rtrace export`.

mod cells;
mod diff;
mod samples;
mod sections;
mod table;

pub use diff::diff;

use crate::{
    arguments::{Export, Format, Report},
    folder::{is_being_replaced, replace_file, replace_files, spools_in},
    message::{FAILURE, tell},
    text::{printable, quoted},
};
use anyhow::{Context, Result, ensure};
use rtrace_analysis::{Analysis, Detail, export};
use serde::Serialize;
use std::{
    fs,
    io::{self, BufWriter, ErrorKind, Write},
    path::Path,
    process::ExitCode,
};

/// Reads an archive, after making sure that `output` would not overwrite a part of a recording.
fn analyse(archive: &Path, detail: Detail, output: Option<&Path>) -> Result<Analysis> {
    if let Some(output) = output.filter(|output| output.is_file()) {
        let is_part =
            output.extension().is_some_and(|kind| ["otf2", "def", "evt", "spool"].iter().any(|known| kind == *known));
        ensure!(!is_part, "{} is part of a recording; choose another name", output.display());
    }
    let folder = if archive.is_dir() { archive } else { archive.parent().unwrap_or(archive) };
    if is_being_replaced(folder) && !spools_in(folder).is_empty() {
        tell(format_args!(
            "note: this is the earlier archive; a later recording is still running, or needs `rtrace recover {}`",
            printable(&quoted(folder))
        ));
    }
    rtrace_analysis::exit_on_crash("rtrace: ", FAILURE);
    Analysis::of(archive, detail)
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

pub fn report(Report { archive, json, html }: &Report) -> Result<ExitCode> {
    let analysis = analyse(archive, Detail::Summary, html.as_deref())?;
    let report = analysis.report();
    if let Some(path) = html {
        replace_file(path, |new| Ok(fs::write(new, analysis.page(&report))?))?;
    }
    print(json.then_some(&report), |mut out| sections::print(&mut out, &report))?;
    html.iter().for_each(|path| tell(format_args!("page: {}", printable(&quoted(path)))));
    Ok(ExitCode::SUCCESS)
}

pub fn export(Export { archive, format, output }: &Export) -> Result<ExitCode> {
    let analysis = analyse(archive, Detail::Samples, Some(output))?;
    let format = match format {
        Format::Perfetto => export::Format::Perfetto,
        Format::Parquet => export::Format::Parquet,
        Format::Starvz => export::Format::StarVz,
    };
    match format {
        export::Format::Perfetto => replace_file(output, |new| analysis.export(format, new))?,
        _ => replace_files(output, |new| analysis.export(format, new))?,
    }
    analysis.warnings().iter().for_each(|warning| tell(format_args!("note: {warning}")));
    Ok(ExitCode::SUCCESS)
}
