//! `rtrace list`.

use crate::{arguments::List, message::tell, text::printable};
use anyhow::Result;
use nix::unistd::Pid;
use rtrace_recorder::list::{self, Entry, Kind, Listing, Subject};
use std::{
    env,
    io::{self, BufWriter, ErrorKind, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

/// Exits with 1 if there is nothing to show.
pub fn list(arguments: List) -> Result<ExitCode> {
    let program = arguments.program.as_deref().map(on_path).unwrap_or_default();
    let subject = arguments.pid.map_or(Subject::Program(&program), |pid| Subject::Process(Pid::from_raw(pid)));
    let listing = list::list(&subject, &arguments.choice.selection()?)?;
    match print(&listing) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
        printed => printed?,
    }
    listing.warnings.iter().for_each(|complaint| tell(printable(complaint)));
    Ok(if listing.files.is_empty() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// A bare name that is no file here is looked up on the `PATH`.
fn on_path(program: &Path) -> PathBuf {
    let folders = env::var_os("PATH").filter(|_| !program.exists() && program.parent() == Some("".as_ref()));
    let mut candidates = folders.iter().flat_map(env::split_paths).map(|folder| folder.join(program));
    candidates.find(|candidate| candidate.is_file()).unwrap_or_else(|| program.into())
}

fn print(listing: &Listing) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    for (path, entries) in &listing.files {
        writeln!(out, "{}", printable(&path.to_string_lossy()))?;
        for Entry { kind, name, source, why_skipped } in entries {
            let kind = match kind {
                Kind::Function => "function",
                Kind::Marked => "marked",
                Kind::Skipped => "skipped",
                Kind::Mpi => "mpi",
                Kind::Annotation => "annotation",
                Kind::Usdt => "usdt",
            };
            let source = source.as_ref().map(|source| format!("{}:{}", source.file, source.line));
            let columns: Vec<_> = [Some(name), source.as_ref(), why_skipped.as_ref()]
                .into_iter()
                .flatten()
                .map(|text| printable(text))
                .collect();
            writeln!(out, "  {kind:10}  {}", columns.join("  "))?;
        }
    }
    out.flush()
}
