//! Starts rtrace on each host of a running Slurm job, as a step beside the job's own steps.

use super::launch_spec::LaunchSpec;
use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use procfs::process::{Process, all_processes};
use rustc_hash::FxHashMap;
use serde::{Serialize, de::DeserializeOwned};
use std::{
    env,
    ffi::{OsStr, OsString},
    io::{BufRead, BufReader, Write, stdout},
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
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

/// `srun` keeps the lines of different tasks apart only if they are shorter than a kilobyte.
const LINE_BYTES: usize = 512;
const END_OF_REPORT: &str = ".";

pub struct SlurmJob {
    id: String,
    pub hosts: usize,
}

/// A step whose tasks send reports. Dropping it ends the step.
pub struct Step(Child);

impl SlurmJob {
    pub fn find(job: &str) -> Result<Self> {
        let listed =
            Command::new("squeue").args(["--noheader", "--format=%A %D %T", &format!("--jobs={job}")]).output();
        let listed = listed.context("cannot run squeue; --job is for Slurm, and -p for processes on this host")?;
        let lines = String::from_utf8_lossy(&listed.stdout);
        let [id, hosts, state] = lines.split_whitespace().collect::<Vec<_>>()[..] else {
            bail!("Slurm has no one job {job}; `squeue` lists the jobs, and a task of a job array is named ID_N")
        };
        ensure!(state == "RUNNING", "job {job} is {}, and only a running one can be traced", state.to_lowercase());
        Ok(Self { id: id.into(), hosts: hosts.parse().context("squeue gives no number of hosts")? })
    }

    pub(super) fn srun(&self, spec: &LaunchSpec, options: &[&str]) -> Result<Command> {
        let mut srun = Command::new("srun");
        // If rtrace itself runs in an allocation, `srun` would take that allocation's variables for options.
        let inherited = env::vars_os()
            .map(|(name, _)| name)
            .filter(|name| name.as_encoded_bytes().starts_with(b"SLURM_") && name != "SLURM_CONF");
        inherited.for_each(|name| _ = srun.env_remove(name));
        srun.args(SRUN_OPTIONS).args(options).args(["--jobid", &self.id, "--nodes", &self.hosts.to_string()]);
        srun.args(spec.hook_command()?).stdin(Stdio::null());
        Ok(srun)
    }

    /// `words` is rtrace's own command line.
    pub fn start_step(&self, words: &[OsString]) -> Result<Step> {
        let mut srun = self.srun(&LaunchSpec::new(words, Path::new(""))?, &["--label", "--quiet"])?;
        Ok(Step(srun.stdout(Stdio::piped()).spawn().context("cannot run srun")?))
    }
}

impl Step {
    /// The reports as they arrive, each with the number of its task, until all tasks have ended.
    pub fn reports<T: DeserializeOwned>(&mut self) -> impl Iterator<Item = (u32, T)> + use<T> {
        let mut begun = FxHashMap::<u32, String>::default();
        let lines = self.0.stdout.take().map(BufReader::<ChildStdout>::new).into_iter().flat_map(BufRead::lines);
        lines.map_while(Result::ok).filter_map(move |line| {
            let (task, piece) =
                line.split_once(": ").and_then(|(task, piece)| Some((task.trim().parse().ok()?, piece)))?;
            if piece != END_OF_REPORT {
                begun.entry(task).or_default().push_str(piece);
                return None;
            }
            Some((task, serde_json::from_slice(&hex::decode(begun.remove(&task)?).ok()?).ok()?))
        })
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        _ = kill(Pid::from_raw(self.0.id().cast_signed()), Signal::SIGINT);
        _ = self.0.wait();
    }
}

/// Sends a report from a task of the step.
pub fn report(content: &impl Serialize) -> Result<()> {
    let mut out = stdout().lock();
    serde_json::to_vec(content)?
        .chunks(LINE_BYTES / 2)
        .try_for_each(|piece| writeln!(out, "{}", hex::encode(piece)))?;
    Ok(writeln!(out, "{END_OF_REPORT}")?)
}

/// The tasks of the job's other steps on this host.
pub fn tasks_on_this_host() -> Result<Vec<Pid>> {
    let [job, step, host] = ["SLURM_JOB_ID", "SLURM_STEP_ID", "SLURMD_NODENAME"];
    let find = |process: Process| {
        let (parent, variables) = (Process::new(process.stat().ok()?.ppid).ok()?.stat().ok()?, process.environ().ok()?);
        let shares = |name: &str| variables.get(OsStr::new(name)) == env::var_os(name).as_ref();
        (parent.comm == "slurmstepd" && shares(job) && shares(host) && !shares(step))
            .then(|| Pid::from_raw(process.pid))
    };
    Ok(all_processes()?.flatten().filter_map(find).collect())
}
