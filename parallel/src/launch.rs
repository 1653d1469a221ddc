//! Finds out whether a launcher has started this process as one of several, and which MPI library goes with it.

use crate::{mpi::Mpi, world::World};
use anyhow::{Context, Result, ensure};
use std::{env, ffi::OsString, fs, os::unix::process::parent_id};

const LIBRARY_VARIABLE: &str = "RTRACE_MPI_LIBRARY";
const OPEN_MPI: &[&str] = &["libmpi.so.40", "libmpi.so"];
/// Cray's, then Intel's and MVAPICH's, then Debian's.
const MPICH: &[&str] = &["libmpi_cray.so.12", "libmpi_gnu.so", "libmpi.so.12", "libmpich.so.12"];

/// The variables in which launchers give a process's rank and the number of processes. A launcher may run inside a step
/// of Slurm, so those come last.
const VARIABLES: [(&str, &str); 4] = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("PALS_RANKID", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
];

pub enum Joined {
    World(World),
    /// The processes cannot reach each other, for this reason. This is the first of them, and does all the work.
    Alone(anyhow::Error),
    /// The first process does all the work.
    Idle,
}

/// Joins the other processes that run the same command, if there are any.
pub fn join() -> Joined {
    let number = |name| env::var(name).ok()?.parse::<usize>().ok();
    let place = VARIABLES.into_iter().find_map(|(rank, size)| Some((rank, number(rank)?, number(size)?)));
    let Some((variable, rank, size)) = place.filter(|&(variable, _, size)| size > 1 && !is_inherited(variable)) else {
        return Joined::World(World::alone());
    };
    match start(variable, size) {
        Ok(world) => Joined::World(world),
        Err(error) if rank == 0 => Joined::Alone(error),
        Err(_) => Joined::Idle,
    }
}

/// A rank's script or program may run rtrace for itself, and the other ranks would then never join.
fn is_inherited(variable: &str) -> bool {
    let (own, parents) = (format!("{variable}="), fs::read(format!("/proc/{}/environ", parent_id())));
    parents.unwrap_or_default().split(|&byte| byte == 0).any(|entry| entry.starts_with(own.as_bytes()))
}

fn start(variable: &str, size: usize) -> Result<World> {
    let is_pmix = variable.starts_with("SLURM") && env::var_os("PMIX_RANK").is_some();
    let usual = match variable.starts_with("OMPI") {
        true => OPEN_MPI.to_vec(),
        false if is_pmix => [OPEN_MPI, MPICH].concat(),
        false => MPICH.to_vec(),
    };
    let fix = format!("load the cluster's MPI module, or name its library in {LIBRARY_VARIABLE}");
    let (name, mpi) = match env::var_os(LIBRARY_VARIABLE) {
        Some(name) => (name.clone(), Mpi::load(&name).context(LIBRARY_VARIABLE)?),
        None => (usual.into_iter().map(OsString::from))
            .find_map(|name| Mpi::load(&name).ok().map(|mpi| (name, mpi)))
            .with_context(|| format!("there is no MPI library for this launcher; {fix}"))?,
    };
    let world = mpi.start()?;
    tracing::info!(library = ?name, world.rank, world.size, "started MPI");
    ensure!(world.size == size, "{} does not work with this launcher; {fix}", name.display());
    let commands = world.share(vec![env::args_os().skip(1).collect::<Vec<_>>()])?;
    Ok(if commands.iter().all(|command| *command == commands[0]) { world } else { World::alone() })
}
