//! The communicators that a process had before the recording began.

use super::{Comm, Insight, LocalComm, Origin, Replay, Shape, comms::shape_of};
use crate::{
    call::Decoded,
    tree::{Attach, Process, Tree},
};
use rtrace_probes::{calls::Arg, layout};
use rustc_hash::FxHashMap;
use zerocopy::FromZeros;

/// Where a process's first collective on a communicator lies among those of all members.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum First {
    Number(u64),
    /// With the process's rank.
    Unknown(u32),
}

pub type Firsts = FxHashMap<LocalComm, First>;

fn shape(comm: &rtrace_spool::Comm) -> Option<Shape> {
    let (rank, size) = (comm.rank.cast_signed(), comm.size.cast_signed());
    shape_of(&layout::Comm { rank, size, remote_size: size, ..layout::Comm::new_zeroed() })
}

impl<'a> Replay<'a> {
    pub fn attach(&mut self, tree: &Tree, attach: Option<&'a Attach>, first_collectives: &'a Firsts) {
        let Some(attach) = attach.filter(|attach| attach.has_mpi) else { return };
        self.first_collectives = Some(first_collectives);
        let has_world = |process: &Process| process.attach.as_ref().is_some_and(|found| found.world.is_some());
        self.may_have_missed = !attach.was_initialising || tree.processes.iter().any(has_world);
        match attach.world.as_ref().and_then(|found| Some((found, shape(&found.world)?))) {
            Some((found, shape)) => {
                self.join_world(shape, found.world.leader, Insight::Objects);
                self.comms.assume(found.world.handle, LocalComm::WORLD);
                self.comms.assume(found.self_handle, LocalComm::SELF);
                self.found = found.others.iter().map(|comm| (comm.handle, comm)).collect();
                self.objects.comms[LocalComm::WORLD.0].was_found = true;
                self.align(LocalComm::WORLD);
            }
            None if self.placement.rank.is_some() => self.join_world(self.placed(), 0, Insight::Names),
            None => {}
        }
    }

    /// For a process whose `MPI_Init` was under way when the recording began, so that its end has no record.
    pub(super) fn join_late(&mut self, call: &Decoded<'_>) -> Option<()> {
        let record: layout::World = call.record(layout::Kind::WORLD)?;
        self.join_world(shape_of(&record.world)?, record.world.leader, Insight::of(&record));
        self.comms.assume(record.world.handle, LocalComm::WORLD);
        self.comms.assume(record.self_handle, LocalComm::SELF);
        self.objects.comms[LocalComm::WORLD.0].was_found = self.may_have_missed;
        self.align(LocalComm::WORLD);
        None
    }

    /// A library has communicators of its own too, so each is taken in only when the program uses it.
    pub(super) fn recall(&mut self, call: &Decoded<'_>) {
        let handles = [Arg::Comm, Arg::PeerComm].into_iter().filter_map(|arg| call.handle(arg));
        for found in handles.filter_map(|handle| self.found.remove(&handle)).collect::<Vec<_>>() {
            let (leaders, name) = ([found.leader; 2], found.name.clone());
            let comm = self.objects.add(Comm {
                leaders,
                name,
                was_found: true,
                ..Comm::new(Origin::Found(found.context), shape(found))
            });
            self.comms.assume(found.handle, comm);
            self.align(comm);
        }
    }

    /// Numbers that no other member has keep what is made by those calls apart, and a failure keeps them all unwritten.
    fn align(&mut self, local: LocalComm) {
        let comm = &mut self.objects.comms[local.0];
        match self.first_collectives.and_then(|all| all.get(&local)) {
            Some(&First::Number(first)) => comm.collectives = first,
            Some(&First::Unknown(rank)) => {
                (comm.collectives, comm.failures) = (u64::from(rank + 1) << 36, vec![rank.into()])
            }
            None => {}
        }
    }
}
