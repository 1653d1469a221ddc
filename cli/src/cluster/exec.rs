//! `rtrace exec`: the supervisor of one rank. The host's node agent does the recording.

use super::{ld_audit::OriginalStart, rank_info::RankInfo, spools::HostSpools};
use crate::{
    arguments::Exec,
    folder::{Folder, file_name},
    hang::{self, PartFile, Reaction},
    message::tell,
    recording::warn_of_missing_ebpf,
    sudo::SudoUser,
    supervisor::{
        self, Orphans, job,
        signal_monitor::SignalMonitor,
        signals::{self, InheritedSignals},
    },
    text::quoted,
};
use anyhow::{Context, Result};
use rtrace_recorder::{
    Membership, Options, Preload,
    node::{self, Connection, JobKey, Setup, Spool},
};
use std::{
    fs::{self, File},
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};
use tracing::info;

/// What happens to a rank that cannot be traced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnFailure {
    Refuse,
    RunUntraced,
}

pub fn exec(arguments: &Exec) -> Result<ExitCode> {
    supervise_rank(arguments, &RankInfo::find(), None, OnFailure::Refuse)
}

pub fn supervise_rank(
    arguments: &Exec,
    rank: &RankInfo,
    original: Option<&OriginalStart>,
    on_failure: OnFailure,
) -> Result<ExitCode> {
    rtrace_daemon::log::set_role(format!("supervisor-{}", rank.rank));
    info!(job = rank.job, rank = rank.rank, size = ?rank.size, local_size = rank.local_size, "supervising a rank");
    let words = &arguments.run.command;
    let (program, inherited) = (job::find(&words[0])?, InheritedSignals::block_all()?);
    let monitor = SignalMonitor::fork()?;
    let (agent, preload) = match job::refuse_setuid(&program).and_then(|()| connect(arguments, rank)) {
        Ok((agent, preload)) => (Some(Arc::new(agent)), preload),
        Err(error) if on_failure == OnFailure::Refuse => return Err(error),
        Err(error) => {
            tell(format_args!("rank {} runs untraced: {error:#}", rank.rank));
            (None, None)
        }
    };
    let agent_in_child = agent.clone();
    let await_attach = move || {
        agent_in_child.iter().for_each(|agent| agent.await_attach());
        Ok(())
    };
    let mut command = job::command(words, None, preload.as_ref());
    original.inspect(|original| original.restore(&mut command));
    let orphans = arguments.run.wait_all.then(Orphans::adopt).transpose()?;
    let job = job::start(command, inherited, await_attach)?;
    let reaction = Reaction::new(&arguments.run.tracing, arguments.run.on_hang, None);
    if let (Some(folder), true, 0) = (arguments.run.tracing.output.clone(), reaction.is_wanted(), rank.rank) {
        let rank = rank.clone();
        reaction.set_folder(&folder);
        hang::join_parts(folder.clone(), reaction, move || {
            HostSpools { rank: &rank, folder: &folder }.recording_hosts()
        });
    }
    let status = supervisor::wait_for(job, monitor, orphans.as_ref())?;
    let code = supervisor::exit_code(status, agent.map_or(Ok(()), |agent| agent.report_end(!status.success())));
    // MPICH's launcher ends the ranks on other hosts only if a rank has died of a signal, so the supervisor does too.
    status.signal().filter(|_| rank.size != Some(1)).into_iter().for_each(signals::die_of);
    code
}

fn connect(arguments: &Exec, rank: &RankInfo) -> Result<(Connection, Option<Preload>)> {
    let tracing = &arguments.run.tracing;
    let folder = tracing.output.as_ref().context("all ranks must write to one folder; name it with -o")?;
    let key = JobKey { job: &rank.job, host: &rank.host, folder };
    let (agent, greeting) = node::connect(&key, &AgentSetup { arguments, rank, folder })?;
    greeting.why_no_ebpf.iter().filter(|_| rank.rank == 0).for_each(|reason| warn_of_missing_ebpf(reason));
    let install = |address| Preload::install(address, SudoUser::home(None).as_deref(), &tracing.selection(None)?);
    Ok((agent, greeting.preload_address.map(install).transpose()?))
}

/// The node agent's options and output, as the host's first rank has them.
struct AgentSetup<'a> {
    arguments: &'a Exec,
    rank: &'a RankInfo,
    folder: &'a Path,
}

impl AgentSetup<'_> {
    fn spools(&self) -> HostSpools<'_> {
        HostSpools { rank: self.rank, folder: self.folder }
    }

    fn hang_part(&self) -> PartFile {
        PartFile::new(self.folder, &self.membership().host)
    }
}

impl Setup for AgentSetup<'_> {
    /// The output folder, and the spool in `--spool-dir` if there is one.
    type Output = (Folder, Option<PathBuf>);

    fn options(&self) -> Result<Options> {
        self.arguments.run.options(None, self.hang_part().writer())
    }

    fn membership(&self) -> Membership {
        self.spools().membership()
    }

    fn expected_ranks(&self) -> u32 {
        self.rank.local_size
    }

    fn create_spool(&self) -> Result<(Spool, Self::Output)> {
        let Exec { spool_dir, run, .. } = self.arguments;
        spool_dir.iter().try_for_each(|local| {
            fs::create_dir_all(local).with_context(|| format!("cannot write to {} (--spool-dir)", local.display()))
        })?;
        let folder = self.spools().create(run.tracing.archive.force)?;
        self.hang_part().remove();
        let local = spool_dir.as_ref().map(|local| local.join(&*file_name(&folder.spools[0])));
        let local = local.filter(|local| local.canonicalize().ok() != folder.spools[0].canonicalize().ok());
        let create = |path| File::options().read(true).write(true).create(true).truncate(true).open(path);
        let writer = local.as_ref().map_or_else(|| folder.spool_writer(), create).context("cannot write the spool")?;
        Ok((Spool { writer, in_folder: folder.spool_writer()? }, (folder, local)))
    }

    fn finish(&self, (folder, local): Self::Output, ranks: u32, failure: Option<String>) -> Result<()> {
        let Self { arguments, rank, .. } = self;
        if let Some(failure) = failure {
            tell(format_args!("the recording on {} ended early: {failure}", rank.host));
        }
        self.hang_part().remove();
        super::spools::close(folder, local.as_deref(), ranks)?;
        // Only the host with the lowest ranks gives the advice.
        if !arguments.no_merge && !self.spools().merge_if_last(arguments.run.tracing.archive)? && rank.rank < ranks {
            let when = match rank.size {
                Some(_) => "the last host to finish writes the archive; if none does",
                None => "the launcher does not say how many ranks there are; when the job has ended",
            };
            tell(format_args!("{when}, run `rtrace merge {}`", quoted(self.folder)));
        }
        Ok(())
    }
}
