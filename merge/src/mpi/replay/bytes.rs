//! The bytes that a collective sends and receives, counted as Score-P counts them. `None` where a size is unknown.

use super::{objects::Shape, topology::Neighbours};
use crate::call::Decoded;
use rtrace_probes::calls::{Arg::*, Operation, Operation::*};

/// The bytes for each peer, in one direction of a call.
enum Blocks {
    Same(Option<u64>),
    Each(Vec<Option<u64>>),
}

impl Blocks {
    fn sent(call: &Decoded<'_>) -> Self {
        match call.signature.has(SendCounts) {
            true => Self::Each(call.blocks(SendCounts, SendType, SendTypes)),
            false => Self::Same(call.bytes(SendCount, SendType)),
        }
    }

    fn received(call: &Decoded<'_>) -> Self {
        match call.signature.has(RecvCounts) {
            true => Self::Each(call.blocks(RecvCounts, RecvType, RecvTypes)),
            false => Self::Same(call.bytes(RecvCount, RecvType)),
        }
    }

    fn at(&self, peer: u32) -> Option<u64> {
        match self {
            Self::Same(bytes) => *bytes,
            Self::Each(blocks) => *blocks.get(peer as usize)?,
        }
    }

    fn sum(&self, mut peers: impl Iterator<Item = u32>) -> Option<u64> {
        peers.try_fold(0u64, |sum, peer| sum.checked_add(self.at(peer)?))
    }

    /// The sum over the ranks below `peers`, except `skipped`.
    fn total(&self, peers: u32, skipped: Option<u32>) -> Option<u64> {
        match self {
            Self::Same(bytes) => times(peers.saturating_sub(skipped.is_some().into()), *bytes),
            Self::Each(_) => self.sum((0..peers).filter(|&peer| Some(peer) != skipped)),
        }
    }
}

fn times(count: u32, bytes: Option<u64>) -> Option<u64> {
    if count == 0 { Some(0) } else { bytes?.checked_mul(count.into()) }
}

pub fn among_members(call: &Decoded<'_>, operation: Operation, shape: Shape, is_inter: bool) -> Option<(u64, u64)> {
    let Shape { rank, size, peers } = shape;
    let (sent, received) = (Blocks::sent(call), Blocks::received(call));
    let root = call.int(Root);
    let is_root = root == Some(if is_inter { call.abi.root } else { rank.cast_signed() });
    let buffer = if matches!(operation, Scatter | Scatterv) { RecvBuf } else { SendBuf };
    // With MPI_IN_PLACE the transfer to self drops out, and the arguments of that direction mean nothing.
    let own = (call.is_in_place(buffer) && !is_inter && (is_root || root.is_none())).then_some(rank);
    let kept = u32::from(own.is_some());
    let is_leaf = own.is_none() && (!is_inter || root.is_some_and(|root| root >= 0));
    let only_if = |condition, bytes| if condition { bytes } else { Some(0) };

    let (sent, received) = match operation {
        Barrier => (Some(0), Some(0)),
        Bcast | Scatter | Scatterv => (only_if(is_root, sent.total(peers, own)), only_if(is_leaf, received.at(rank))),
        Gather | Gatherv | Reduce => (only_if(is_leaf, sent.at(rank)), only_if(is_root, received.total(peers, own))),
        Allgather | Allgatherv if own.is_some() => (times(peers - 1, received.at(rank)), received.total(peers, own)),
        Alltoall | Alltoallv | Alltoallw if own.is_some() => (received.total(peers, own), received.total(peers, own)),
        Allreduce | Allgather | Allgatherv | Alltoall | Alltoallv | Alltoallw => {
            (sent.total(peers, own), received.total(peers, own))
        }
        ReduceScatter | ReduceScatterBlock => (received.total(size, own), times(peers - kept, received.at(rank))),
        Scan => (times(size - rank - kept, sent.at(rank)), times(rank + 1 - kept, sent.at(rank))),
        Exscan => (times(size - rank - 1, sent.at(rank)), times(rank, sent.at(rank))),
    };
    sent.zip(received)
}

pub fn among_neighbours(call: &Decoded<'_>, neighbours: &Neighbours) -> Option<(u64, u64)> {
    let sent = Blocks::sent(call).sum(neighbours.outgoing.iter().copied());
    sent.zip(Blocks::received(call).sum(neighbours.incoming.iter().copied()))
}
