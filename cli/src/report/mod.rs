//! `rtrace report` and `rtrace export`.

mod cells;
mod samples;
mod sections;
mod table;

use crate::{
    arguments::{Export, Format, Report},
    folder::{is_being_replaced, replace_file, replace_files, spools_in},
    message::{FAILURE, tell},
    text::{printable, quoted},
};
use anyhow::{Context, Result, ensure};
use rtrace_analysis::{Analysis, Detail, export};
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

pub fn report(Report { archive, json, html }: &Report) -> Result<ExitCode> {
    let analysis = analyse(archive, Detail::Summary, html.as_deref())?;
    let (report, mut out) = (analysis.report(), BufWriter::new(io::stdout().lock()));
    if let Some(path) = html {
        replace_file(path, |new| Ok(fs::write(new, analysis.page(&report))?))?;
    }
    let printed = match json {
        true => serde_json::to_writer_pretty(&mut out, &report).map_err(io::Error::from).and_then(|()| writeln!(out)),
        false => sections::print(&mut out, &report),
    };
    match printed.and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
        printed => printed.context("cannot print the report")?,
    }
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
