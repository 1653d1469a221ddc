//! `rtrace view`: indexes an archive, and serves the viewer.

mod server;
mod sources;

use crate::{
    arguments::View,
    folder::{index_in, replace_file},
    message::tell,
    report::survey,
    text::{printable, quoted},
};
use anyhow::{Context, Result};
use rtrace_analysis::{Selection, find_anchor, viewer::Index};
use rtrace_parallel::World;
use std::{
    fs::File,
    io::{self, Write},
    net::{Ipv4Addr, TcpListener},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::Path,
    process::ExitCode,
};

/// The index of a smaller archive is made in a second, and is not worth its room.
const MIN_KEPT_EVENTS: u64 = 5_000_000;

pub fn view(&View { ref archive, port }: &View) -> Result<ExitCode> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .with_context(|| format!("cannot listen on port {port}; choose another with --port"))?;
    let (index, port) = (index_of(&find_anchor(archive)?)?, listener.local_addr()?.port());
    let mut token = [0; 16];
    getrandom::fill(&mut token).context("cannot make a token")?;
    let (token, host) = (hex::encode(token), nix::unistd::gethostname().unwrap_or_default());
    writeln!(io::stdout(), "http://127.0.0.1:{port}/{token}/").context("cannot print the address")?;
    tell(format_args!(
        "open that address in a browser. From another computer, first run there: ssh -L {port}:127.0.0.1:{port} {}\n\
         rtrace: anyone on this host who knows the address can read the trace; Ctrl-C ends the viewer",
        printable(&host.to_string_lossy())
    ));
    server::serve(listener, token, index).map(|()| ExitCode::SUCCESS)
}

fn index_of(anchor: &Path) -> Result<Index> {
    let path = index_in(anchor);
    if let Some(index) = File::open(&path).ok().and_then(|file| Index::open(file, anchor).ok()) {
        return Ok(index);
    }
    let file = survey(anchor, &World::alone(), Selection::default(), ("indexing", 2.0), |survey| {
        let mut kept = None;
        if survey.events() >= MIN_KEPT_EVENTS && (Index::is_index(&path) || path.symlink_metadata().is_err()) {
            let mut has_begun = false;
            let stored = replace_file(&path, |new| {
                has_begun = true;
                // Only those who can read the archive may read its index.
                let mode = anchor.metadata()?.mode() & 0o666 | 0o600;
                survey
                    .index(kept.insert(File::options().read(true).write(true).create_new(true).mode(mode).open(new)?))
                    .map(drop)
            });
            // A folder that cannot be written to leaves the temporary file.
            stored.or_else(|error| if has_begun { Err(error) } else { Ok(()) })?;
        }
        match kept {
            Some(file) => Ok((file, true)),
            None => {
                let file = tempfile::tempfile().context("cannot make a temporary file")?;
                survey.index(&file).context("set TMPDIR to a folder with room for the index").map(|_| (file, false))
            }
        }
    });
    let (file, is_kept) = file?;
    if is_kept {
        tell(format_args!("the index is kept for next time, and may be removed: {}", printable(&quoted(&path))));
    }
    Index::open(file, anchor)
}
