//! An MPI call's signature: what the call does, and what each of its arguments means.

use super::role::{Mode, Role};
use crate::layout::ABSENT;

/// What an argument means. `X` is an argument that rtrace does not use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arg {
    X,
    /// Means both `SendBuf` and `RecvBuf`. `Count`, `Type` and `Tag` likewise mean both of their forms.
    Buf,
    Count,
    Type,
    Tag,
    SendBuf,
    SendCount,
    SendCounts,
    SendType,
    SendTypes,
    SendTag,
    RecvBuf,
    RecvCount,
    RecvCounts,
    RecvType,
    RecvTypes,
    RecvTag,
    Dest,
    Source,
    Root,
    Comm,
    PeerComm,
    /// A window, a file, a group or a message.
    Handle,
    OtherHandle,
    /// Points to a handle that the call resets. It also counts as `Comm` and as `Handle`.
    Consumed,
    NewComm,
    NewHandle,
    Status,
    Requests,
    RequestCount,
    Flag,
    /// Receives the index of the completed request, or the number of completed requests.
    Index,
    Indices,
    Length,
    /// An array of `Length` ints.
    Ints,
    MoreLength,
    /// An array of `MoreLength` ints, or of `Length` ints if the call has no `MoreLength`.
    MoreInts,
    /// An array of `Length` triples of ints.
    Ranges,
    /// An array of ints, whose length is the sum of `MoreInts`.
    Edges,
    /// An array with one int for each dimension of `Comm`.
    PerDimension,
    /// A colour, a lock type or a file mode.
    Choice,
    Name,
    /// A reduction operator. The record has 0 in place of `MPI_NO_OP`.
    Operator,
    Errhandler,
}

const ARG_KINDS: usize = Arg::Errhandler as usize + 1;

#[derive(Clone, Debug)]
pub struct Signature {
    pub role: Role,
    pub mode: Mode,
    /// Counts are 64 bits wide: the name ends in `_c`.
    pub large: bool,
    pub(super) args: Vec<Arg>,
    /// Indexed by `Arg`.
    pub(super) positions: [u8; ARG_KINDS],
}

impl Signature {
    pub(super) fn new(role: Role, mode: Mode, args: Vec<Arg>) -> Self {
        let mut positions = [ABSENT as u8; ARG_KINDS];
        for (position, &arg) in (0..).zip(&args) {
            let meanings: &[Arg] = match arg {
                Arg::Buf => &[Arg::SendBuf, Arg::RecvBuf],
                Arg::Count => &[Arg::SendCount, Arg::RecvCount],
                Arg::Type => &[Arg::SendType, Arg::RecvType],
                Arg::Tag => &[Arg::SendTag, Arg::RecvTag],
                Arg::Consumed => &[Arg::Comm, Arg::Handle],
                _ => &[],
            };
            meanings.iter().chain([&arg]).for_each(|&meaning| positions[meaning as usize] = position);
        }
        Self { role, mode, large: false, args, positions }
    }

    #[inline]
    pub fn position(&self, arg: Arg) -> Option<u8> {
        Some(self.positions[arg as usize]).filter(|&position| position != ABSENT as u8)
    }

    #[inline]
    pub fn has(&self, arg: Arg) -> bool {
        self.position(arg).is_some()
    }

    pub fn args(&self) -> &[Arg] {
        &self.args
    }
}
