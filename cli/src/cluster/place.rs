//! What a launcher tells a rank of its job.

use nix::unistd::gethostname;
use procfs::process::Process;
use std::env;

/// For the jobs of a launcher that gives nothing to tell them apart by.
const UNNAMED: &str = "job";

#[derive(Clone)]
pub struct Place {
    /// The same for all ranks.
    pub job: String,
    pub host: String,
    /// Empty unless the launcher names them.
    pub hosts: Vec<String>,
    pub rank: u32,
    /// `None` if the launcher does not say.
    pub size: Option<u32>,
    /// The ranks on this host.
    pub neighbours: u32,
}

fn text(name: &str) -> Option<String> {
    env::var(name).ok()
}

fn number(name: &str) -> Option<u32> {
    text(name)?.parse().ok()
}

/// This process comes first.
fn ancestors() -> impl Iterator<Item = Process> {
    std::iter::successors(Process::myself().ok(), |process| Process::new(process.stat().ok()?.ppid).ok())
}

impl Place {
    /// The innermost launcher comes first: `mpirun` may itself run under Flux, and that under Slurm. Without any, the job is
    /// this process.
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
        Self { job, host, hosts: vec![], rank: 0, size: Some(1), neighbours: 1 }
    }

    /// From the variables with the rank, the number of ranks, and their number on this host.
    fn under(job: String, [rank, size, neighbours]: [&str; 3]) -> Option<Self> {
        let neighbours = number(neighbours).unwrap_or(1);
        Some(Self { job, rank: number(rank)?, size: number(size), neighbours, ..Self::alone() })
    }

    fn open_mpi() -> Option<Self> {
        let names = ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"];
        Self::under(text("PMIX_NAMESPACE")?, names)
    }

    fn hydra() -> Option<Self> {
        let neighbours = number("MPI_LOCALNRANKS")?;
        // MPICH's launcher names no job, but its proxies all report to one port.
        let port = ancestors()
            .filter_map(|process| process.cmdline().ok())
            .find_map(|words| words.into_iter().skip_while(|word| word != "--control-port").nth(1));
        // Intel's does, but not with `-genvnone` or `-genvlist`. A job on one host then has its proxy's name.
        let proxy = || {
            let proxy = ancestors().find(|process| process.stat().is_ok_and(|it| it.comm == "hydra_pmi_proxy"))?;
            let is_whole_job = number("PMI_SIZE") == Some(neighbours);
            Some(if is_whole_job { format!("{}-{}", Self::alone().host, proxy.pid) } else { UNNAMED.into() })
        };
        let rank = if text("PMI_RANK").is_some() { "PMI_RANK" } else { "PMI_ID" };
        Self::under(port.or_else(|| text("I_MPI_HYDRA_UUID")).or_else(proxy)?, [rank, "PMI_SIZE", "MPI_LOCALNRANKS"])
    }

    /// MVAPICH's, which `ibrun` may start.
    fn mpirun_rsh() -> Option<Self> {
        Self::under(text("MPIRUN_ID")?, ["MPIRUN_RANK", "MPIRUN_NPROCS", "MV2_COMM_WORLD_LOCAL_SIZE"])
    }

    fn jsrun() -> Option<Self> {
        let job = ["LSB_JOBID", "PMIX_NAMESPACE"].map(|name| text(name).unwrap_or_default()).join(".");
        Self::under(job, ["JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE", "JSM_NAMESPACE_LOCAL_SIZE"])
    }

    /// An id is unique only within its instance, and the path has those of the enclosing ones too.
    fn flux() -> Option<Self> {
        Self::under(text("FLUX_JOB_ID_PATH").or_else(|| text("FLUX_JOB_ID"))?, ["FLUX_TASK_RANK", "FLUX_JOB_SIZE", ""])
    }

    /// Slurm sets these variables too on a Cray. With PMIx, PALS does not tell the size.
    fn pals() -> Option<Self> {
        let place = Self::under(text("PALS_APID")?, ["PALS_RANKID", "PMI_SIZE", "PALS_LOCAL_SIZE"])?;
        let is_slurms = |task: u32| ancestors().any(|process| process.pid.cast_unsigned() == task);
        (!number("SLURM_TASK_PID").is_some_and(is_slurms)).then_some(place)
    }

    fn slurm() -> Option<Self> {
        let step = format!("{}.{}", text("SLURM_JOB_ID")?, text("SLURM_STEP_ID")?);
        let place = Self::under(step, ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS", ""]).filter(|it| it.size.is_some())?;
        let neighbours = text("SLURM_GTIDS").map_or(1, |ranks| ranks.split(',').count() as u32);
        let hosts = hostlist_parser::parse(&text("SLURM_STEP_NODELIST")?).unwrap_or_default();
        Some(Self { host: text("SLURMD_NODENAME")?, hosts, neighbours, ..place })
    }

    /// Any other launcher that speaks PMI or PMIx.
    fn pmi() -> Option<Self> {
        let job = text("PMI_JOBID").or_else(|| text("FLUX_JOB_ID")).or_else(|| text("PMIX_NAMESPACE"));
        let under = |rank| Self::under(job.clone().unwrap_or(UNNAMED.into()), [rank, "PMI_SIZE", "PMI_LOCAL_SIZE"]);
        under("PMI_RANK").or_else(|| under("PMIX_RANK"))
    }
}
