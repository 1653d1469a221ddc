//! `rtrace run` on a launcher that spans hosts. Each rank starts as under `rtrace exec`, and this process supervises
//! the launcher and merges the spools.

use super::{injection::Injection, launch_spec::LaunchSpec, launcher::Launcher, spools};
use crate::{
    arguments::Run,
    sudo::SudoUser,
    supervisor::{
        self, job,
        signal_monitor::SignalMonitor,
        signals::{self, InheritedSignals},
    },
};
use anyhow::Result;
use std::{ffi::OsString, process::ExitCode};
use tracing::info;

/// `words` is rtrace's own command line.
pub fn run(
    launcher: Launcher,
    Run { tracing, command, .. }: Run,
    words: &[OsString],
    user: Option<&SudoUser>,
) -> Result<ExitCode> {
    // This comes before the folder is prepared, so that a refusal does not cost an earlier recording.
    let injection = SudoUser::act_as(user, || {
        Injection::choose(launcher, &command, tracing.output.as_deref().unwrap_or("rtrace-000".as_ref()))
    })?;
    info!(?launcher, ?injection, "the job may span several hosts");
    let folder = spools::prepare_folder(&tracing, user)?;
    let spec = LaunchSpec::new(&words[..words.len() - command.len()], &folder)?;
    user.map_or(Ok(()), SudoUser::drop_root)?;
    let (inherited, monitor) = (InheritedSignals::block_all()?, SignalMonitor::fork()?);
    let (command, library) = injection.apply(launcher, command, &spec, user)?;
    let status = supervisor::wait_for(job::start(command, inherited, || Ok(()))?, monitor, None)?;
    drop(library);
    signals::allow_interruption()?;
    supervisor::exit_code(status, spools::merge_all(&folder, tracing.archive))
}
