//! Sets up the communicators, windows and files that a process already had when rtrace attached to it.

use super::{
    ids::{FirstCollective, FirstCollectives, LocalComm},
    objects::{Comm, MAX_RANKS, Origin, Purpose, Shape, Visibility, shape_of},
    state::Replay,
};
use crate::{
    call::Decoded,
    tree::{Attach, Process, Tree},
};
use rtrace_probes::{calls::Arg, layout};
use rtrace_spool::{CommObject, Intercomm, World};
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;
use zerocopy::FromZeros;

fn shape(comm: &rtrace_spool::Comm) -> Option<Shape> {
    let (rank, size) = (comm.rank.cast_signed(), comm.size.cast_signed());
    shape_of(&layout::Comm { rank, size, remote_size: size, ..layout::Comm::new_zeroed() })
}

fn preexisting(found: &rtrace_spool::Comm) -> Comm {
    Comm {
        name: found.name.clone(),
        is_preexisting: true,
        ..Comm::new(Origin::Preexisting(found.context), shape(found))
    }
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
                found.intercomms.iter().for_each(|intercomm| self.register_intercomm(intercomm));
                found.objects.iter().for_each(|object| _ = self.register_object(found, object));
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
        handles.for_each(|handle| _ = self.register(handle));
    }

    fn register(&mut self, handle: u64) -> Option<LocalComm> {
        let found = self.found.remove(&handle)?;
        let comm = self.add_preexisting(Comm { leaders: [found.leader; 2], ..preexisting(found) });
        self.comms.assume(handle, comm);
        Some(comm)
    }

    fn register_intercomm(&mut self, &Intercomm { ref local, remote_size, remote_leader }: &Intercomm) {
        let own = preexisting(local);
        let shape =
            own.shape.filter(|_| (1..=MAX_RANKS).contains(&remote_size)).map(|it| Shape { peers: remote_size, ..it });
        let comm = self.add_preexisting(Comm { is_inter: true, leaders: [local.leader, remote_leader], shape, ..own });
        self.comms.assume(local.handle, comm);
    }

    /// A rank may make no call on a window that others use, so these are registered at once. A file's name takes the
    /// place of the creating call's number.
    fn register_object(&mut self, world: &World, object: &CommObject) -> Option<()> {
        let is_twin = |other: &&CommObject| (other.comm, &other.file) == (object.comm, &object.file);
        (world.objects.iter().filter(is_twin).count() == 1).then_some(())?;
        let parent = self.register(object.comm).or(self.comms.assumed(object.comm))?;
        let name = object.file.clone().map(|name| self.objects.file_names.insert_full(name).0);
        let (number, purpose) = (
            FxBuildHasher.hash_one(&object.file) | 1 << 63,
            name.map_or(Purpose::Window { allocates: false }, Purpose::File),
        );
        // A checkpoint of `--last` knows an object by the time of its creation, and no call is this early.
        self.objects.now = self.objects.comms.len() as u64;
        let own = self.objects.copy((parent, number), purpose);
        self.objects.comms[own.0].is_preexisting = true;
        self.align(own);
        if name.is_some() { &mut self.files } else { &mut self.windows }.assume(object.handle, own);
        Some(())
    }

    fn add_preexisting(&mut self, comm: Comm) -> LocalComm {
        let comm = self.objects.add(comm);
        self.align(comm);
        comm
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
