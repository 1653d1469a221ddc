//! `rtrace attach --job`: starts a Slurm step beside the job's own steps, with one recorder on each host.

use super::{
    launch_spec::LaunchSpec,
    rank_info::RankInfo,
    spools::{self, HostSpools},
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
use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::signal::{SigSet, Signal, kill},
    unistd::Pid,
};
use procfs::process::{Process, all_processes};
use rtrace_recorder::{Membership, Options, Recorder};
use std::{
    env,
    ffi::{OsStr, OsString},
    os::unix::process::CommandExt,
    process::{Command, ExitCode, Stdio},
};

/// With `--disable-status`, srun passes an interrupt on to its tasks.
const SRUN_OPTIONS: [&str; 7] = [
    "--overlap",
    "--ntasks-per-node=1",
    "--mpi=none",
    "--cpu-bind=none",
    "--disable-status",
    "--kill-on-bad-exit=0",
    "--job-name=rtrace",
];

pub fn attach_to_job(job: &str, arguments: &Attach, words: &[OsString], user: Option<&SudoUser>) -> Result<ExitCode> {
    let tracing = &arguments.tracing;
    arguments.options(user)?;
    let listed = Command::new("squeue").args(["--noheader", "--format=%A %D %T", &format!("--jobs={job}")]).output();
    let listed = listed.context("cannot run squeue; --job is for Slurm, and -p for processes on this host")?;
    let lines = String::from_utf8_lossy(&listed.stdout);
    let [id, hosts, state] = lines.split_whitespace().collect::<Vec<_>>()[..] else {
        bail!("Slurm has no one job {job}; `squeue` lists the jobs, and a task of a job array is named ID_N")
    };
    ensure!(state == "RUNNING", "job {job} is {}, and only a running one can be traced", state.to_lowercase());
    let (folder, mut srun) = (spools::prepare_folder(tracing, user)?, Command::new("srun"));
    // If rtrace itself runs in an allocation, `srun` would take that allocation's variables for options.
    let inherited = env::vars_os()
        .map(|(name, _)| name)
        .filter(|name| name.as_encoded_bytes().starts_with(b"SLURM_") && name != "SLURM_CONF");
    inherited.for_each(|name| _ = srun.env_remove(name));
    srun.args(SRUN_OPTIONS)
        .args(["--jobid", id, "--nodes", hosts])
        .args(LaunchSpec::new(words, &folder)?.hook_command()?)
        .stdin(Stdio::null())
        .process_group(0);
    let srun = job::start(srun, InheritedSignals::block_all()?, || Ok(()))?;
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

/// The tasks of the job's other steps on this host.
fn tasks() -> Result<Vec<Pid>> {
    let [job, step, host] = ["SLURM_JOB_ID", "SLURM_STEP_ID", "SLURMD_NODENAME"];
    let find = |process: Process| {
        let (parent, variables) = (Process::new(process.stat().ok()?.ppid).ok()?.stat().ok()?, process.environ().ok()?);
        let shares = |name: &str| variables.get(OsStr::new(name)) == env::var_os(name).as_ref();
        (parent.comm == "slurmstepd" && shares(job) && shares(host) && !shares(step))
            .then(|| Pid::from_raw(process.pid))
    };
    Ok(all_processes()?.flatten().filter_map(find).collect())
}

/// One task of rtrace's step.
pub fn attach_on_this_host(arguments: &Attach, rank: &RankInfo) -> Result<ExitCode> {
    let Attach { duration, tracing, .. } = arguments;
    let (tasks, path) = (tasks()?, tracing.output.as_deref().context("no folder is named")?);
    if tasks.is_empty() {
        return Ok(ExitCode::SUCCESS);
    }
    let spools = HostSpools { rank, folder: path };
    let record = || {
        // A host of the job may have no ranks, so the merge must not expect a spool from each.
        let recorder = Recorder::prepare(Options {
            membership: Some(Membership { hosts: vec![], ..spools.membership() }),
            ..arguments.options(None)?
        })?;
        attach::record(recorder, &tasks, *duration, spools.create(false)?, rank.rank == 0)
    };
    let (recording, folder) = record().with_context(|| format!("on {}", rank.host))?;
    spools::close(folder, None, tasks.len() as u32)?;
    recording.await_end();
    Ok(if recording.failure.is_some() { ExitCode::from(FAILURE) } else { ExitCode::SUCCESS })
}
