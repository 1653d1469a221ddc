//! The effects that an MPI call can have, in terms of its own process's objects.

use super::ids::{LocalComm, LocalGroup};
use rtrace_otf2::{AccessMode, AtomicType, CollectiveOp, CreationFlags, IoFlags, IoMode, LockType, Root, StatusFlags};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug)]
pub enum Action {
    Send(Send),
    SendDone(Send, SendEnd),
    Post(Receive),
    ReceiveDone(Receive, Delivery),
    /// A blocking collective has its start and its completion in the same call.
    CollectiveStart(Collective),
    CollectiveDone(Collective),
    Rma(LocalComm, Rma),
    Io(LocalComm, Io),
    /// An index into `Objects::file_names`.
    DeleteFile(usize),
    /// The call would have a record, but too little is known about it.
    Untracked(Family),
}

impl Action {
    /// Whether the action happens at the call's entry. All others happen at its return.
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

/// Identifies a send queue: one process's messages to one peer on one communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct QueueKey {
    pub comm: LocalComm,
    pub peer: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Send {
    pub queue: QueueKey,
    /// The queue's index in `Objects::queues`, and the message's index in the queue.
    pub place: (usize, usize),
    pub tag: u32,
    /// `None` for a message that counts in the matching order, but cannot be written.
    pub bytes: Option<u64>,
    pub request: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendEnd {
    Completed,
    Cancelled,
}

/// The source and tag that a receive accepts. `None` is a wildcard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pattern {
    pub source: Option<u32>,
    pub tag: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
pub struct Receive {
    /// The receive's index among those of its process, in the order of posting.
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
    /// The tag in a `Delivery::Hinted` for which the library has none.
    pub const UNKNOWN_TAG: u32 = u32::MAX;
}

/// How a receive ended, and what is known about its message.
#[derive(Clone, Copy, Debug)]
pub enum Delivery {
    /// The envelope comes from the caller's status.
    Known(Envelope),
    /// The envelope was read from the library's internals, and is used unless the sends contradict it.
    Hinted(Envelope),
    /// The receive succeeded, and its status was ignored.
    Unreported,
    Cancelled,
    /// The receive consumed a message, and failed.
    Failed,
    /// The receive may or may not have consumed a message.
    Doubtful,
}

#[derive(Clone, Copy, Debug)]
pub struct Collective {
    pub comm: LocalComm,
    /// The call's index among the communicator's collectives, which is the same for all members.
    pub number: u64,
    pub operation: CollectiveOp,
    pub root: Root,
    /// The bytes sent and received.
    pub bytes: Option<(u64, u64)>,
    pub effect: Effect,
    pub request: Option<u64>,
}

/// What a collective does besides moving data.
#[derive(Clone, Copy, Debug)]
pub enum Effect {
    None,
    CreateComm(LocalComm),
    DestroyComm,
    /// This and the next two are collectives of a window.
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
