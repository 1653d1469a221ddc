//! What a launcher tells a rank of its job.

use nix::unistd::gethostname;
use procfs::process::Process;
use std::env;

#[derive(Clone)]
pub struct Place {
    /// The same for all ranks.
    pub job: String,
    pub host: String,
    /// Empty unless the launcher names them.
    pub hosts: Vec<String>,
    pub rank: u32,
    pub size: u32,
    /// The ranks on this host.
    pub neighbours: u32,
}

fn text(name: &str) -> Option<String> {
    env::var(name).ok()
}

fn number(name: &str) -> Option<u32> {
    text(name)?.parse().ok()
}

/// MPICH's launcher names no job, but its proxies all report to one port.
fn control_port() -> Option<String> {
    let ancestors =
        std::iter::successors(Process::myself().ok(), |process| Process::new(process.stat().ok()?.ppid).ok());
    ancestors
        .filter_map(|process| process.cmdline().ok())
        .find_map(|words| words.into_iter().skip_while(|word| word != "--control-port").nth(1))
}

impl Place {
    /// The innermost launcher comes first: `mpirun` may itself run under Slurm. Without any, the job is this process.
    pub fn find() -> Self {
        let host = gethostname().unwrap_or_default().to_string_lossy().into_owned();
        let alone = Self {
            job: format!("{host}-{}", std::process::id()),
            host,
            hosts: vec![],
            rank: 0,
            size: 1,
            neighbours: 1,
        };
        let under = |job: Option<String>, [rank, size]: [&str; 2], neighbours: Option<u32>| {
            Some(Self {
                job: job?,
                rank: number(rank)?,
                size: number(size)?,
                neighbours: neighbours.unwrap_or(1),
                ..alone.clone()
            })
        };
        let slurm = || {
            let step = text("SLURM_JOB_ID").zip(text("SLURM_STEP_ID")).map(|(job, step)| format!("{job}.{step}"));
            let neighbours = text("SLURM_GTIDS").map(|ranks| ranks.split(',').count() as u32);
            let place = under(step, ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS"], neighbours)?;
            let hosts = hostlist_parser::parse(&text("SLURM_STEP_NODELIST")?).unwrap_or_default();
            Some(Self { host: text("SLURMD_NODENAME")?, hosts, ..place })
        };
        under(
            text("PMIX_NAMESPACE"),
            ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
            number("OMPI_COMM_WORLD_LOCAL_SIZE"),
        )
        .or_else(|| under(control_port(), ["PMI_RANK", "PMI_SIZE"], Some(number("MPI_LOCALNRANKS")?)))
        .or_else(slurm)
        .or_else(|| {
            under(text("PMI_JOBID").or(text("FLUX_JOB_ID")).or(Some("job".into())), ["PMI_RANK", "PMI_SIZE"], None)
        })
        .unwrap_or_else(|| alone.clone())
    }
}
