//! Sets up the communicators that a process already had when rtrace attached to it.

use super::{
    ids::{FirstCollective, FirstCollectives, LocalComm},
    objects::{Comm, Origin, Shape, Visibility, shape_of},
    state::Replay,
};
use crate::{
    call::Decoded,
    tree::{Attach, Process, Tree},
};
use rtrace_probes::{calls::Arg, layout};
use zerocopy::FromZeros;

fn shape(comm: &rtrace_spool::Comm) -> Option<Shape> {
    let (rank, size) = (comm.rank.cast_signed(), comm.size.cast_signed());
    shape_of(&layout::Comm { rank, size, remote_size: size, ..layout::Comm::new_zeroed() })
}

impl<'a> Replay<'a> {
    pub fn attach(&mut self, tree: &Tree, attach: Option<&'a Attach>, first_collectives: &'a FirstCollectives) {
        let Some(attach) = attach.filter(|attach| attach.has_mpi) else { return };
        self.first_collectives = Some(first_collectives);
        let has_world = |process: &Process| process.attach.as_ref().is_some_and(|found| found.world.is_some());
        self.may_have_missed = !attach.was_initialising || tree.processes.iter().any(has_world);
        match attach.world.as_ref().and_then(|found| Some((found, shape(&found.world)?))) {
            Some((found, shape)) => {
                self.join_world(shape, found.world.leader, Visibility::Objects);
                self.comms.assume(found.world.handle, LocalComm::WORLD);
                self.comms.assume(found.self_handle, LocalComm::SELF);
                self.found = found.others.iter().map(|comm| (comm.handle, comm)).collect();
                self.objects.comms[LocalComm::WORLD.0].is_preexisting = true;
                self.align(LocalComm::WORLD);
            }
            None if self.placement.rank.is_some() => self.join_world(self.launcher_shape(), 0, Visibility::Names),
            None => {}
        }
    }

    /// Joins the world for a process whose `MPI_Init` was under way at the attach, so that its end has no record.
    pub(super) fn join_late(&mut self, call: &Decoded<'_>) -> Option<()> {
        let record = call.call.outputs.world?;
        self.join_world(shape_of(&record.world)?, record.world.leader, Visibility::of(&record));
        self.comms.assume(record.world.handle, LocalComm::WORLD);
        self.comms.assume(record.self_handle, LocalComm::SELF);
        self.objects.comms[LocalComm::WORLD.0].is_preexisting = self.may_have_missed;
        self.align(LocalComm::WORLD);
        None
    }

    /// Registers the preexisting communicators that this call names. The library has internal ones too, so a
    /// communicator is registered only when the program uses it.
    pub(super) fn register_preexisting(&mut self, call: &Decoded<'_>) {
        let handles = [Arg::Comm, Arg::PeerComm].into_iter().filter_map(|arg| call.handle(arg));
        for found in handles.filter_map(|handle| self.found.remove(&handle)).collect::<Vec<_>>() {
            let (leaders, name) = ([found.leader; 2], found.name.clone());
            let comm = self.objects.add(Comm {
                leaders,
                name,
                is_preexisting: true,
                ..Comm::new(Origin::Preexisting(found.context), shape(found))
            });
            self.comms.assume(found.handle, comm);
            self.align(comm);
        }
    }

    /// Sets the number of the next collective. If it is unknown, numbers that no other member uses keep the objects
    /// that these calls create apart, and a recorded failure keeps the calls from being written.
    fn align(&mut self, local: LocalComm) {
        let comm = &mut self.objects.comms[local.0];
        match self.first_collectives.and_then(|all| all.get(&local)) {
            Some(&FirstCollective::Number(first)) => comm.collectives = first,
            Some(&FirstCollective::Unknown(rank)) => {
                (comm.collectives, comm.failures) = (u64::from(rank + 1) << 36, vec![rank.into()])
            }
            None => {}
        }
    }
}
