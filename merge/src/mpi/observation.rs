//! What one member's collective call reveals about the other members' calls and clocks.

use crate::{call::Call, mpi::replay::Collective};
use rtrace_otf2::{CollectiveOp, Root};
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The number of collectives that are compared, at the start of each communicator's recording.
pub const SAMPLE: usize = 2048;

/// One member's part in a collective, for aligning the members' calls after an attach.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Observation {
    pub operation: CollectiveOp,
    pub root: Root,
    /// The size that all members of a broadcast, or all but the root of a reduction, must agree on.
    pub bytes: Option<u64>,
    /// Wall-clock times: the call's entry if other members need its data, and its end if it needs theirs.
    pub gives: Option<u64>,
    pub takes: Option<u64>,
}

impl Observation {
    pub fn new(collective: &Collective, [enter, leave]: [u64; 2]) -> Self {
        use CollectiveOp as Op;
        let (sent, received) = collective.bytes.filter(|_| collective.request.is_none()).unwrap_or_default();
        let (gives, takes) = match collective.operation {
            Op::BARRIER | Op::CREATE => (collective.request.is_none(), collective.request.is_none()),
            Op::ALLREDUCE | Op::ALLGATHER | Op::ALLTOALL => (sent > 0, sent > 0),
            // The root's own share is counted as both sent and received.
            Op::BCAST | Op::SCATTER => (sent > 0, sent == 0 && received > 0),
            Op::REDUCE | Op::GATHER => (received == 0 && sent > 0, received > 0),
            _ => (false, false),
        };
        let bytes = match collective.operation {
            Op::BCAST => received,
            Op::REDUCE => sent,
            _ => 0,
        };
        let (bytes, gives, takes) = ((bytes > 0).then_some(bytes), gives.then_some(enter), takes.then_some(leave));
        Self { operation: collective.operation, root: collective.root, bytes, gives, takes }
    }

    pub fn is_at_root(&self) -> bool {
        let is_spread = matches!(self.operation, CollectiveOp::BCAST | CollectiveOp::SCATTER);
        self.root != Root::NONE && if is_spread { self.gives } else { self.takes }.is_some()
    }
}

/// One member's part in a collective, for fitting the hosts' clocks.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct SyncPoint {
    pub number: u64,
    /// The call's entry if the other members' results depend on it, or else 0.
    pub gives: u64,
    /// The call's end if its result depends on all members that give, or else 0.
    pub takes: u64,
}

impl SyncPoint {
    /// `call` must have returned. The result is `None` for a collective that need not synchronise its members.
    pub fn new(collective: &Collective, call: &Call) -> Option<Self> {
        use CollectiveOp as Op;
        let (gives, takes) = match (collective.operation, collective.bytes.filter(|_| collective.request.is_none())?) {
            (Op::BARRIER, _) => (true, true),
            (
                Op::ALLREDUCE | Op::ALLGATHER | Op::ALLTOALL | Op::BCAST | Op::SCATTER | Op::REDUCE | Op::GATHER,
                (sent, received),
            ) => (sent > 0, received > 0),
            _ => return None,
        };
        Some(Self {
            number: collective.number,
            gives: if gives { call.enter } else { 0 },
            takes: if takes { call.leave } else { 0 },
        })
    }
}
