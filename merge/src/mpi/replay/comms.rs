//! The calls that create and free communicators.

use super::{
    action::{Collective, Effect},
    ids::{CollectiveId, LocalComm},
    objects::{Comm, Init, MAX_RANKS, Origin, Part, Purpose, Rendezvous, Shape, Visibility, shape_of},
    state::Replay,
    topology::Topology,
};
use crate::call::Decoded;
use rtrace_otf2::CollectiveOp;
use rtrace_probes::{
    calls::{Arg, Derivation},
    layout,
};

impl Replay<'_> {
    /// The process's rank and world size according to the launcher. Without a launcher, it is a singleton.
    pub(super) fn launcher_shape(&self) -> Shape {
        let given =
            self.placement.rank.zip(self.placement.size).filter(|&(rank, size)| rank < size && size <= MAX_RANKS);
        let (rank, size) = given.unwrap_or((0, 1));
        Shape { rank, size, peers: size }
    }

    pub(super) fn join_world(&mut self, shape: Shape, leader: u64, visibility: Visibility) {
        self.objects.init = Some(Init { rank: shape.rank, size: shape.size, visibility });
        let world = &mut self.objects.comms[LocalComm::WORLD.0];
        (world.shape, world.leaders) = (Some(shape), [leader; 2]);
    }

    pub(super) fn initialise(&mut self, call: &Decoded<'_>) -> Option<()> {
        let record = call.call.outputs.world?;
        let (is_session, visibility) = (call.signature.has(Arg::NewHandle), Visibility::of(&record));
        if is_session {
            return self.objects.init.is_none().then(|| self.join_world(self.launcher_shape(), 0, visibility));
        }
        if self.comms.get(call, record.world.handle).is_some() {
            // The process has run a second MPI program, and a process can be a rank of only one world.
            self.stop_tracking(call.call.enter);
            return None;
        }
        self.join_world(shape_of(&record.world).unwrap_or(self.launcher_shape()), record.world.leader, visibility);
        self.comms.define(call, record.world.handle, LocalComm::WORLD);
        self.comms.define(call, record.self_handle, LocalComm::SELF);
        None
    }

    pub(super) fn new_comm(&mut self, call: &Decoded<'_>, derivation: Derivation) -> Option<()> {
        use Derivation::*;
        let made = call.call.outputs.comm?;
        let parent = if derivation == Join { LocalComm::SELF } else { self.comm(call, Arg::Comm) };
        if derivation == Parent && self.comms.get(call, made.handle).is_some() {
            return None;
        }
        let involves_parent = !matches!(derivation, CreateGroup | IntercommFromGroups | Parent);
        let collective_id = involves_parent.then(|| self.objects.next_collective(parent));
        let comm = match collective_id {
            // A duplicate needs no description. That of an Idup could not be read before its request completes.
            Some(collective_id) if derivation == Dup => Some(self.objects.copy(collective_id, Purpose::Comm)),
            _ if made.size == 0 => None,
            _ => {
                let comm = self.describe(call, derivation, &made, collective_id.unwrap_or((parent, 0)));
                Some(self.objects.add(comm))
            }
        };
        comm.into_iter().for_each(|comm| self.comms.define(call, made.handle, comm));
        let collective_id = collective_id
            .or_else(|| comm.filter(|_| derivation != Parent).map(|comm| self.objects.next_collective(comm)))?;
        self.participate(
            call,
            Collective::handling(collective_id, CollectiveOp::CREATE, comm.map_or(Effect::None, Effect::CreateComm)),
        )
    }

    fn describe(
        &mut self,
        call: &Decoded<'_>,
        derivation: Derivation,
        made: &layout::Comm,
        collective_id: CollectiveId,
    ) -> Comm {
        use Derivation::*;
        let (shape, rendezvous) = (shape_of(made), self.rendezvous(call, collective_id.0));
        let [group, other] =
            [Arg::Handle, Arg::OtherHandle].map(|arg| call.signature.has(arg).then(|| self.group(call, arg)));
        let parent = self.objects.comm(collective_id.0);
        let part = |part| Origin::Part(collective_id, part);
        let origin = match (derivation, group) {
            (Split, _) => part(call.int(Arg::Choice).map_or(Part::Unknown, |colour| Part::Colour(colour.into()))),
            (SplitType, _) => part(Part::Unknown),
            (CartSub, _) => part(parent.topology.part(call).map_or(Part::Unknown, Part::Colour)),
            (Create, Some(group)) if !parent.is_inter => part(Part::Group(group)),
            (CreateGroup | IntercommFromGroups, Some(local)) => Origin::Groups {
                parent: call.signature.has(Arg::Comm).then_some(collective_id.0),
                local,
                remote: other,
            },
            (Intercomm | Spawn | Accept | Connect | Join, _) => {
                Origin::Bridge { collective_id, derivation, rendezvous, during: (call.call.enter, call.call.leave) }
            }
            (Parent, _) => Origin::Parent,
            _ => part(Part::Colour(0)),
        };
        let is_inter = match origin {
            Origin::Part(..) => parent.is_inter && derivation != Merge,
            Origin::Groups { remote, .. } => remote.is_some(),
            _ => true,
        };
        let topology =
            shape.map_or(Topology::None, |at| Topology::made_by(call, derivation, at.rank, at.size, &parent.topology));
        Comm { is_inter, topology, leaders: [made.leader, made.remote_leader], ..Comm::new(origin, shape) }
    }

    /// Only the local leader's arguments identify the remote group, so other members return `None`.
    fn rendezvous(&mut self, call: &Decoded<'_>, local: LocalComm) -> Option<Rendezvous> {
        if call.int(Arg::Root)?.cast_unsigned() != self.objects.comm(local).shape?.rank {
            return None;
        }
        let (comm, peer, tag) = (self.comm(call, Arg::PeerComm), call.int(Arg::Dest)?, call.int(Arg::Tag)?);
        let nth = self.rendezvous_counts.entry((comm, peer, tag)).or_default();
        *nth += 1;
        Some(Rendezvous { comm, peer: peer.cast_unsigned(), tag, nth: *nth })
    }

    pub(super) fn free_comm(&mut self, call: &Decoded<'_>) -> Option<()> {
        let comm = self.comms.free(call).unwrap_or(LocalComm::UNKNOWN);
        let collective_id = self.objects.next_collective(comm);
        self.participate(call, Collective::handling(collective_id, CollectiveOp::DESTROY, Effect::DestroyComm))
    }

    pub(super) fn name_comm(&mut self, call: &Decoded<'_>) -> Option<()> {
        let comm = self.comm(call, Arg::Comm);
        self.objects.comms[comm.0].name = call.text(Arg::Name);
        None
    }
}
