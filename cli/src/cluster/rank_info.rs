//! What a launcher tells a rank about its job, through the environment.

use nix::unistd::gethostname;
use procfs::process::Process;
use std::env;

/// The job's id, if the launcher gives none.
const UNNAMED: &str = "job";

#[derive(Clone)]
pub struct RankInfo {
    /// The job's id, which is the same for all its ranks.
    pub job: String,
    pub host: String,
    /// All of the job's hosts, or none if the launcher does not name them.
    pub hosts: Vec<String>,
    pub rank: u32,
    /// The number of ranks, or `None` if the launcher does not say.
    pub size: Option<u32>,
    /// The number of ranks on this host.
    pub local_size: u32,
}

fn text(name: &str) -> Option<String> {
    env::var(name).ok()
}

fn number(name: &str) -> Option<u32> {
    text(name)?.parse().ok()
}

/// This process, its parent, and so on.
fn ancestors() -> impl Iterator<Item = Process> {
    std::iter::successors(Process::myself().ok(), |process| Process::new(process.stat().ok()?.ppid).ok())
}

impl RankInfo {
    /// The innermost launcher is tried first: `mpirun` may itself run under Flux, and Flux under Slurm. Without a
    /// launcher, this process is the whole job.
    pub fn find() -> Self {
        let launchers = [
            Self::open_mpi,
            Self::hydra,
            Self::mpirun_rsh,
            Self::jsrun,
            Self::flux,
            Self::pals,
            Self::slurm,
            Self::pmi,
        ];
        launchers.into_iter().find_map(|launcher| launcher()).unwrap_or_else(Self::alone)
    }

    fn alone() -> Self {
        let host = gethostname().unwrap_or_default().to_string_lossy().into_owned();
        let job = format!("{host}-{}", std::process::id());
        Self { job, host, hosts: vec![], rank: 0, size: Some(1), local_size: 1 }
    }

    /// Takes the names of the variables that have the rank, the number of ranks, and their number on this host.
    fn from_variables(job: String, [rank, size, local_size]: [&str; 3]) -> Option<Self> {
        let local_size = number(local_size).unwrap_or(1);
        Some(Self { job, rank: number(rank)?, size: number(size), local_size, ..Self::alone() })
    }

    fn open_mpi() -> Option<Self> {
        let names = ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"];
        Self::from_variables(text("PMIX_NAMESPACE")?, names)
    }

    fn hydra() -> Option<Self> {
        let local_size = number("MPI_LOCALNRANKS")?;
        // MPICH's launcher names no job, but its proxies all report to one port.
        let port = ancestors()
            .filter_map(|process| process.cmdline().ok())
            .find_map(|words| words.into_iter().skip_while(|word| word != "--control-port").nth(1));
        // Intel's launcher names the job, but not with `-genvnone` or `-genvlist`. A job on one host is then named
        // after its proxy.
        let proxy = || {
            let proxy = ancestors().find(|process| process.stat().is_ok_and(|it| it.comm == "hydra_pmi_proxy"))?;
            let is_whole_job = number("PMI_SIZE") == Some(local_size);
            Some(if is_whole_job { format!("{}-{}", Self::alone().host, proxy.pid) } else { UNNAMED.into() })
        };
        let rank = if text("PMI_RANK").is_some() { "PMI_RANK" } else { "PMI_ID" };
        Self::from_variables(
            port.or_else(|| text("I_MPI_HYDRA_UUID")).or_else(proxy)?,
            [rank, "PMI_SIZE", "MPI_LOCALNRANKS"],
        )
    }

    /// MVAPICH's launcher, which `ibrun` may start.
    fn mpirun_rsh() -> Option<Self> {
        Self::from_variables(text("MPIRUN_ID")?, ["MPIRUN_RANK", "MPIRUN_NPROCS", "MV2_COMM_WORLD_LOCAL_SIZE"])
    }

    fn jsrun() -> Option<Self> {
        let job = ["LSB_JOBID", "PMIX_NAMESPACE"].map(|name| text(name).unwrap_or_default()).join(".");
        Self::from_variables(job, ["JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE", "JSM_NAMESPACE_LOCAL_SIZE"])
    }

    /// A job id is unique only within its Flux instance. The path has the ids of the enclosing instances too.
    fn flux() -> Option<Self> {
        Self::from_variables(
            text("FLUX_JOB_ID_PATH").or_else(|| text("FLUX_JOB_ID"))?,
            ["FLUX_TASK_RANK", "FLUX_JOB_SIZE", ""],
        )
    }

    /// On a Cray, Slurm sets the PALS variables too, so a rank below a Slurm task is left to `slurm`. `PMI_SIZE` is
    /// missing when PALS uses PMIx.
    fn pals() -> Option<Self> {
        let info = Self::from_variables(text("PALS_APID")?, ["PALS_RANKID", "PMI_SIZE", "PALS_LOCAL_SIZE"])?;
        let is_slurms = |task: u32| ancestors().any(|process| process.pid.cast_unsigned() == task);
        (!number("SLURM_TASK_PID").is_some_and(is_slurms)).then_some(info)
    }

    fn slurm() -> Option<Self> {
        let step = format!("{}.{}", text("SLURM_JOB_ID")?, text("SLURM_STEP_ID")?);
        let info =
            Self::from_variables(step, ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS", ""]).filter(|it| it.size.is_some())?;
        let local_size = text("SLURM_GTIDS").map_or(1, |ranks| ranks.split(',').count() as u32);
        let hosts = hostlist_parser::parse(&text("SLURM_STEP_NODELIST")?).unwrap_or_default();
        Some(Self { host: text("SLURMD_NODENAME")?, hosts, local_size, ..info })
    }

    /// Any other launcher that speaks PMI or PMIx.
    fn pmi() -> Option<Self> {
        let job = text("PMI_JOBID").or_else(|| text("FLUX_JOB_ID")).or_else(|| text("PMIX_NAMESPACE"));
        let with_rank =
            |rank| Self::from_variables(job.clone().unwrap_or(UNNAMED.into()), [rank, "PMI_SIZE", "PMI_LOCAL_SIZE"]);
        with_rank("PMI_RANK").or_else(|| with_rank("PMIX_RANK"))
    }
}
