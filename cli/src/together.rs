//! `rtrace merge` and `rtrace report` under `mpirun` or `srun`.

use crate::message::tell;
use anyhow::Result;
use rtrace_parallel::{Joined, World};
use std::process::ExitCode;

/// Calls `work` with all the processes that run this command. They agree on any error, and only the root reports it.
pub fn with_all(work: impl FnOnce(&World) -> Result<()>) -> Result<ExitCode> {
    let world = match rtrace_parallel::join() {
        Joined::World(world) => world,
        Joined::Alone(cause) => {
            tell(format_args!("note: one process does all the work: {cause:#}"));
            World::alone()
        }
        Joined::Idle => return Ok(ExitCode::SUCCESS),
    };
    work(&world).or_else(|error| if world.is_root() { Err(error) } else { Ok(()) }).map(|()| ExitCode::SUCCESS)
}
