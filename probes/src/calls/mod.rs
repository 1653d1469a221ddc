//! The one description of MPI's calls, from which the probes' plans and the merge both derive.

mod names;
mod plan;
mod role;
mod table;

pub use names::{FORTRAN_ONLY, POLLS, call_name, changes_types, hazards_of, is_trivial, needs_no_record};
pub use role::*;

use crate::layout::ABSENT;
use std::{collections::HashMap, sync::LazyLock};

/// What an argument means. Those that rtrace has no use for are `X`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arg {
    X,
    /// Stands for both `SendBuf` and `RecvBuf`, as `Count`, `Type` and `Tag` stand for theirs.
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
    /// Points to a handle that the call resets; stands for `Comm` and `Handle`.
    Consumed,
    NewComm,
    NewHandle,
    Status,
    Requests,
    RequestCount,
    Flag,
    /// The index of the completed request, or the number of them.
    Index,
    Indices,
    Length,
    /// `Length` ints.
    Ints,
    MoreLength,
    /// `MoreLength` ints, or `Length` if there is none.
    MoreInts,
    /// `Length` triples of ints.
    Ranges,
    /// As many ints as `MoreInts` add up to.
    Edges,
    /// An int for each dimension of `Comm`.
    PerDimension,
    /// A colour, a lock type or a file mode.
    Choice,
    Name,
    /// The record holds 0 for `MPI_NO_OP`.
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
    args: Vec<Arg>,
    positions: [u8; ARG_KINDS],
}

impl Signature {
    fn new(role: Role, mode: Mode, args: Vec<Arg>) -> Self {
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

    /// `None` for a call that is a region and no more.
    pub fn of(name: &str) -> Option<Self> {
        static TABLE: LazyLock<HashMap<String, Signature>> = LazyLock::new(table::build);
        // Open MPI 4 has the persistent collectives as an extension.
        let name = name.strip_prefix("MPI_").or(name.strip_prefix("MPIX_").filter(|name| name.ends_with("_init")))?;
        let small = name.strip_suffix("_c");
        Some(Self { large: small.is_some(), ..TABLE.get(small.unwrap_or(name))?.clone() })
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
