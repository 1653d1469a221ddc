//! `rtrace attach --job`: starts a Slurm step beside the job's own steps, with one recorder on each host.

use super::{
    clocks,
    launch_spec::LaunchSpec,
    rank_info::RankInfo,
    spools::{self, HostSpools},
    step::{SlurmJob, tasks_on_this_host},
};
use crate::{
    arguments::Attach,
    attach,
    message::FAILURE,
    sudo::SudoUser,
    supervisor::{
        job,
        signals::{self, InheritedSignals},
    },
};
use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal, kill};
use rtrace_recorder::{Membership, Options, Recorder};
use std::{ffi::OsString, io, os::unix::process::CommandExt, process::ExitCode, thread};

pub fn attach_to_job(job: &str, arguments: &Attach, words: &[OsString], user: Option<&SudoUser>) -> Result<ExitCode> {
    let tracing = &arguments.tracing;
    arguments.options(user)?;
    let slurm = SlurmJob::find(job)?;
    let folder = spools::prepare_folder(tracing, user)?;
    let mut srun = slurm.srun(&LaunchSpec::new(words, &folder)?, &[])?;
    let ((its_input, questions), (answers, its_output)) = (io::pipe()?, io::pipe()?);
    srun.process_group(0).stdin(its_input).stdout(its_output);
    let srun = job::start(srun, InheritedSignals::block_all()?, || Ok(()))?;
    thread::spawn(move || clocks::measure(questions, answers, slurm.hosts));
    let awaited: SigSet = [Signal::SIGCHLD, Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP].into_iter().collect();
    let status = loop {
        if awaited.wait()? != Signal::SIGCHLD {
            kill(srun, Signal::SIGINT)?;
        } else if let Some(status) = signals::poll_child(srun)?.filter(|&status| !libc::WIFSTOPPED(status)) {
            break status;
        }
    };
    user.map_or(Ok(()), SudoUser::drop_root)?;
    signals::allow_interruption()?;
    spools::merge_all(&folder, tracing.archive)?;
    Ok(if status == 0 { ExitCode::SUCCESS } else { ExitCode::from(FAILURE) })
}

/// One task of rtrace's step.
pub fn attach_on_this_host(arguments: &Attach, rank: &RankInfo) -> Result<ExitCode> {
    let Attach { duration, tracing, .. } = arguments;
    let date_offset = clocks::answer(rank.rank)?;
    let (tasks, path) = (tasks_on_this_host()?, tracing.output.as_deref().context("no folder is named")?);
    if tasks.is_empty() {
        return Ok(ExitCode::SUCCESS);
    }
    let spools = HostSpools { rank, folder: path };
    let record = || {
        // A host of the job may have no ranks, so the merge must not expect a spool from each.
        let recorder = Recorder::prepare(Options {
            membership: Some(Membership { hosts: vec![], ..spools.membership() }),
            date_offset,
            ..arguments.options(None)?
        })?;
        attach::record(recorder, &tasks, *duration, spools.create(false)?, rank.rank == 0)
    };
    let (recording, folder) = record().with_context(|| format!("on {}", rank.host))?;
    spools::close(folder, None, tasks.len() as u32)?;
    recording.await_end();
    Ok(if recording.failure.is_some() { ExitCode::from(FAILURE) } else { ExitCode::SUCCESS })
}
