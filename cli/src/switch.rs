//! `rtrace pause` and `rtrace resume`.

use crate::{folder::spools_in, message::tell};
use anyhow::{Result, ensure};
use rtrace_recorder::{
    Recorder,
    node::pause::{self, Switch},
};
use std::{fs::File, path::Path, process::ExitCode};

/// Returns once the change has taken effect.
pub fn switch(folder: &Path, is_recording: bool) -> Result<ExitCode> {
    let spools = spools_in(folder);
    let switches: Vec<_> = spools.iter().flat_map(|spool| Switch::connect(spool)).collect();
    ensure!(
        !switches.is_empty(),
        "nothing on this host is recording to {}; give the folder of a running `rtrace run` or `attach`",
        folder.display()
    );
    if switches.len() < spools.len() {
        tell("this affects only the recording on this host; run the same command on each of the job's other hosts");
    }
    for switch in switches {
        let outcome = switch.set(is_recording);
        ensure!(outcome.is_ok(), "the recording in {} has ended, or is another user's", folder.display());
    }
    Ok(ExitCode::SUCCESS)
}

/// Lets the two commands reach a recorder in this process. The recording goes on if that fails.
pub fn listen(spool: &File, recorder: &Recorder) {
    if let Err(error) = pause::listen(spool, recorder.remote()) {
        tell(format_args!("`rtrace pause` and `rtrace resume` will not work: {error}"));
    }
}
