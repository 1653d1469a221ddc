//! The calls that create and free communicators.

use super::{
    Collective, Comm, Effect, Init, Insight, LocalComm, Meeting, Occasion, Origin, Part, Purpose, Replay, Shape,
    Topology,
};
use crate::call::Decoded;
use rtrace_otf2::CollectiveOp;
use rtrace_probes::{
    calls::{Arg, Derivation},
    layout::{self, Checked, Kind, World},
};

/// More than any machine has. A larger size is damage, and must not be allocated for.
const MAX_RANKS: u32 = 1 << 24;

pub(super) fn shape_of(comm: &layout::Comm) -> Option<Shape> {
    let [rank, size, peers] = [comm.rank, comm.size, comm.remote_size].map(i32::cast_unsigned);
    (rank < size && size <= MAX_RANKS && (1..=MAX_RANKS).contains(&peers)).then_some(Shape { rank, size, peers })
}

impl Insight {
    pub(super) fn of(record: &World) -> Self {
        if !record.checked & (Checked::COMMS | Checked::TYPES) == 0 { Self::Objects } else { Self::Arguments }
    }
}

impl Replay<'_> {
    /// The process's place in its world according to the launcher; without one, it is alone.
    pub(super) fn placed(&self) -> Shape {
        let given =
            self.placement.rank.zip(self.placement.size).filter(|&(rank, size)| rank < size && size <= MAX_RANKS);
        let (rank, size) = given.unwrap_or((0, 1));
        Shape { rank, size, peers: size }
    }

    pub(super) fn join_world(&mut self, shape: Shape, leader: u64, insight: Insight) {
        self.objects.init = Some(Init { rank: shape.rank, size: shape.size, insight });
        let world = &mut self.objects.comms[LocalComm::WORLD.0];
        (world.shape, world.leaders) = (Some(shape), [leader; 2]);
    }

    pub(super) fn initialise(&mut self, call: &Decoded<'_>) -> Option<()> {
        let record: World = call.record(Kind::WORLD)?;
        let (is_session, insight) = (call.signature.has(Arg::NewHandle), Insight::of(&record));
        if is_session {
            return self.objects.init.is_none().then(|| self.join_world(self.placed(), 0, insight));
        }
        if self.comms.get(call, record.world.handle).is_some() {
            // It has run one MPI program after another, and can be a rank of only one world.
            self.lose_track(call.call.enter);
            return None;
        }
        self.join_world(shape_of(&record.world).unwrap_or(self.placed()), record.world.leader, insight);
        self.comms.define(call, record.world.handle, LocalComm::WORLD);
        self.comms.define(call, record.self_handle, LocalComm::SELF);
        None
    }

    pub(super) fn new_comm(&mut self, call: &Decoded<'_>, derivation: Derivation) -> Option<()> {
        use Derivation::*;
        let made: layout::Comm = call.record(Kind::COMM)?;
        let parent = if derivation == Join { LocalComm::SELF } else { self.comm(call, Arg::Comm) };
        if derivation == Parent && self.comms.get(call, made.handle).is_some() {
            return None;
        }
        let involves_parent = !matches!(derivation, CreateGroup | IntercommFromGroups | Parent);
        let occasion = involves_parent.then(|| self.objects.next_collective(parent));
        let comm = match occasion {
            // An Idup's communicator cannot be read until its request has completed, and need not be.
            Some(occasion) if derivation == Dup => Some(self.objects.copy(occasion, Purpose::Comm)),
            _ if made.size == 0 => None,
            _ => {
                let comm = self.describe(call, derivation, &made, occasion.unwrap_or((parent, 0)));
                Some(self.objects.add(comm))
            }
        };
        comm.into_iter().for_each(|comm| self.comms.define(call, made.handle, comm));
        let occasion = occasion
            .or_else(|| comm.filter(|_| derivation != Parent).map(|comm| self.objects.next_collective(comm)))?;
        self.take_part(
            call,
            Collective::handling(occasion, CollectiveOp::CREATE, comm.map_or(Effect::None, Effect::CreateComm)),
        )
    }

    fn describe(
        &mut self,
        call: &Decoded<'_>,
        derivation: Derivation,
        made: &layout::Comm,
        occasion: Occasion,
    ) -> Comm {
        use Derivation::*;
        let (shape, meeting) = (shape_of(made), self.meeting(call, occasion.0));
        let [group, other] =
            [Arg::Handle, Arg::OtherHandle].map(|arg| call.signature.has(arg).then(|| self.group(call, arg)));
        let parent = self.objects.comm(occasion.0);
        let part = |part| Origin::Part(occasion, part);
        let origin = match (derivation, group) {
            (Split, _) => part(call.int(Arg::Choice).map_or(Part::Unknown, |colour| Part::Colour(colour.into()))),
            (SplitType, _) => part(Part::Unknown),
            (CartSub, _) => part(parent.topology.part(call).map_or(Part::Unknown, Part::Colour)),
            (Create, Some(group)) if !parent.is_inter => part(Part::Group(group)),
            (CreateGroup | IntercommFromGroups, Some(local)) => {
                Origin::Groups { parent: call.signature.has(Arg::Comm).then_some(occasion.0), local, remote: other }
            }
            (Intercomm | Spawn | Accept | Connect | Join, _) => {
                Origin::Bridge { occasion, derivation, meeting, during: (call.call.enter, call.call.leave) }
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

    /// Only the leader's arguments say who is on the other side.
    fn meeting(&mut self, call: &Decoded<'_>, local: LocalComm) -> Option<Meeting> {
        if call.int(Arg::Root)?.cast_unsigned() != self.objects.comm(local).shape?.rank {
            return None;
        }
        let (comm, peer, tag) = (self.comm(call, Arg::PeerComm), call.int(Arg::Dest)?, call.int(Arg::Tag)?);
        let nth = self.meetings.entry((comm, peer, tag)).or_default();
        *nth += 1;
        Some(Meeting { comm, peer: peer.cast_unsigned(), tag, nth: *nth })
    }

    pub(super) fn free_comm(&mut self, call: &Decoded<'_>) -> Option<()> {
        let comm = self.comms.free(call).unwrap_or(LocalComm::UNKNOWN);
        let occasion = self.objects.next_collective(comm);
        self.take_part(call, Collective::handling(occasion, CollectiveOp::DESTROY, Effect::DestroyComm))
    }

    pub(super) fn name_comm(&mut self, call: &Decoded<'_>) -> Option<()> {
        let comm = self.comm(call, Arg::Comm);
        self.objects.comms[comm.0].name = call.text(Arg::Name);
        None
    }
}
