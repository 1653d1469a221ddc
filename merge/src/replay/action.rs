//! What a call did.

use super::{LocalComm, LocalGroup};
use rtrace_otf2::{AccessMode, AtomicType, CollectiveOp, CreationFlags, IoFlags, IoMode, LockType, Root, StatusFlags};

#[derive(Clone, Copy, Debug)]
pub enum Action {
    Send(Send),
    SendDone(Send, SendEnd),
    Post(Receive),
    ReceiveDone(Receive, Delivery),
    /// A blocking collective has both in one call.
    CollectiveStart(Collective),
    CollectiveDone(Collective),
    Rma(LocalComm, Rma),
    Io(LocalComm, Io),
    /// An index into `Objects::file_names`.
    DeleteFile(usize),
    /// It would have given a record, had enough been known.
    Untracked(Family),
}

impl Action {
    /// The others happen at the call's return.
    pub fn is_at_entry(&self) -> bool {
        matches!(
            self,
            Self::Send(_)
                | Self::Post(_)
                | Self::CollectiveStart(_)
                | Self::Rma(_, Rma::Put { .. } | Rma::Get { .. } | Rma::Atomic { .. } | Rma::Lock { .. })
                | Self::Io(_, Io::Begin(_))
                | Self::Untracked(_)
        )
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Family {
    Message,
    Collective,
    Access,
}

/// The messages to one peer on one communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lane {
    pub comm: LocalComm,
    pub peer: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Send {
    pub lane: Lane,
    /// The lane's place in `Objects::lanes`, and the message's place in the lane.
    pub place: (usize, usize),
    pub tag: u32,
    /// `None` for a message that takes up its place, but cannot be written.
    pub bytes: Option<u64>,
    pub request: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendEnd {
    Completed,
    Cancelled,
}

/// `None` is a wildcard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pattern {
    pub source: Option<u32>,
    pub tag: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
pub struct Receive {
    /// Its place among the process's receives, in the order of posting.
    pub number: usize,
    pub comm: LocalComm,
    pub pattern: Pattern,
    pub request: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Envelope {
    pub source: u32,
    pub tag: u32,
    pub bytes: u64,
}

impl Envelope {
    /// In a hint that has no tag.
    pub const UNKNOWN_TAG: u32 = u32::MAX;
}

#[derive(Clone, Copy, Debug)]
pub enum Delivery {
    /// As the caller's status has it.
    Known(Envelope),
    /// As read from the library, unless the senders contradict it.
    Hinted(Envelope),
    Unreported,
    Cancelled,
    /// It took a message, and failed.
    Failed,
    /// It may or may not have taken a message.
    Doubtful,
}

#[derive(Clone, Copy, Debug)]
pub struct Collective {
    pub comm: LocalComm,
    /// Its place among the communicator's collectives, which is the same for all members.
    pub number: u64,
    pub operation: CollectiveOp,
    pub root: Root,
    /// Sent and received.
    pub bytes: Option<(u64, u64)>,
    pub effect: Effect,
    pub request: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub enum Effect {
    None,
    CreateComm(LocalComm),
    DestroyComm,
    /// These three are collectives of the window.
    CreateWindow,
    Fence,
    DestroyWindow,
}

#[derive(Clone, Copy, Debug)]
pub enum Rma {
    Put { target: u32, bytes: u64, id: u64 },
    Get { target: u32, bytes: u64, id: u64 },
    Atomic { target: u32, kind: AtomicType, sent: u64, received: u64, id: u64 },
    Done { id: u64, by_request: bool },
    Lock { target: u32, kind: LockType },
    Unlock { target: u32 },
    Sync { rank: u32 },
    GroupSync { group: Option<LocalGroup>, closes: bool },
}

#[derive(Clone, Copy, Debug)]
pub struct FileAccess {
    pub id: u64,
    pub mode: IoMode,
    pub flags: IoFlags,
    pub bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub enum Io {
    Open(AccessMode, CreationFlags, StatusFlags),
    Close,
    Begin(FileAccess),
    Issued { id: u64 },
    Done { id: u64, bytes: Option<u64> },
}
