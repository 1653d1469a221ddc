//! Finds the communicator that a task runtime means by a handle.

use crate::{
    job::Job,
    mpi::replay::{LocalComm, Purpose},
    stream::{self, Item},
    tree::Process,
};
use anyhow::ensure;
use rustc_hash::FxHashMap;

/// For each handle, the communicators that it has stood for, with the times of their creation. The key is the low half,
/// because MPICH's handles are ints, and leave the rest of a register undefined.
#[derive(Default)]
pub struct Handles(FxHashMap<u32, Vec<(u64, Option<LocalComm>)>>);

impl Handles {
    /// The survey of MPI calls keeps no handles, so this reads the calls again, up to the last new communicator.
    pub fn read(job: &Job<'_>, process: &Process) -> Self {
        let comms = job.surveys[process.index.0].objects.comms.iter().enumerate();
        let by_creation: FxHashMap<u64, LocalComm> = comms
            .filter(|(_, comm)| comm.purpose == Purpose::Comm)
            .map(|(at, comm)| (comm.created, LocalComm(at)))
            .collect();
        let last = by_creation.keys().copied().max().unwrap_or(0);
        let (mut handles, mut has_world) = (Self::default(), false);
        // An error ends the reading. After a real one, the missing handles are reported as unmatched transfers.
        _ = stream::for_each(job.input, process, |_, item| {
            let Item::Call(call) = item else { return Ok(()) };
            let mut add = |handle: u64, comm| handles.0.entry(handle as u32).or_default().push((call.enter, comm));
            if let Some(world) = &call.outputs.world {
                add(world.world.handle, Some(LocalComm::WORLD));
                add(world.self_handle, Some(LocalComm::SELF));
                has_world = true;
            }
            if let Some(comm) = &call.outputs.comm {
                add(comm.handle, by_creation.get(&call.enter).copied());
            }
            ensure!(!has_world || call.enter <= last, "all communicators have been seen");
            Ok(())
        });
        handles
    }

    pub fn comm(&self, handle: u64, time: u64) -> Option<LocalComm> {
        self.0.get(&(handle as u32))?.iter().rfind(|&&(created, _)| created <= time)?.1
    }
}
