//! A simulated cluster: the hosts `a` and `b`, and a head node that commands run on. Each is a set of namespaces, and
//! all share the scene's folder.

use crate::{Mpi, Outcome, Running, Scene, program};

const ENVIRONMENT: &str = "env SLURM_CONF=$PWD/slurm.conf OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=eth0 \
    OMPI_MCA_oob_tcp_if_include=eth0 OMPI_MCA_mpi_yield_when_idle=1 UCX_TLS=self,tcp UCX_NET_DEVICES=eth0 \
    I_MPI_FABRICS=shm:ofi FI_PROVIDER=tcp FI_TCP_IFACE=eth0";

pub struct Cluster<'a> {
    scene: &'a Scene,
    /// The first process in the namespaces, through which commands enter them.
    init_pid: String,
    _namespaces: Running,
}

impl<'a> Cluster<'a> {
    /// `services` is "slurm", or empty.
    pub fn start(scene: &'a Scene, services: &str) -> Self {
        let script = program("cluster.sh");
        let namespaces = scene
            .start_job(&format!("{ENVIRONMENT} unshare -m -n -u -p --kill-child --mount-proc sh {script} {services}"));
        let init_pid = scene.run(&format!("pgrep -P {}", namespaces.pid())).stdout.trim().into();
        Self { scene, init_pid, _namespaces: namespaces }
    }

    /// Builds `./app` from `ring.c`.
    pub fn build_ring(&self, mpi: Mpi) {
        self.scene.build(mpi, "ring.c", &format!("{} -Wl,--wrap=MPI_Finalize", program("ends_together.c")));
    }

    /// Starts a shell command on the head node. `line` must not contain a single quote.
    pub fn spawn(&self, line: &str) -> Running {
        self.scene
            .start(&format!("exec {ENVIRONMENT} nsenter -t {} -m -n -u -p --wdns=$PWD sh -c '{line}'", self.init_pid))
    }

    pub fn run(&self, line: &str) -> Outcome {
        self.spawn(line).finish()
    }

    /// The `mpirun` command for two ranks on each host.
    pub fn mpirun(mpi: Mpi) -> String {
        let options = match mpi {
            Mpi::OpenMpi4 | Mpi::Ucx4 | Mpi::Cm4 => "--mca plm_rsh_agent $PWD/on --bind-to none --host a:2,b:2",
            Mpi::OpenMpi5 | Mpi::Ucx5 => "--prtemca plm_ssh_agent $PWD/on --bind-to none --host a:2,b:2",
            Mpi::Intel => "-bootstrap rsh -bootstrap-exec $PWD/on -hosts a,b -ppn 2",
            _ => "-launcher rsh -launcher-exec $PWD/on -hosts a:2,b:2",
        };
        format!("{} {options} -n 4", mpi.tool("mpirun"))
    }

    pub fn srun(mpi: Mpi) -> String {
        format!("srun --mpi={} -N 2 -n 4", if mpi.is_open_mpi() { "pmix" } else { "pmi2" })
    }
}
