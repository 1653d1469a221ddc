//! What an MPI call does, in the terms that the merge acts on.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Blocking,
    /// Returns a request.
    Immediate,
    /// Returns a request that does nothing until it is started.
    Persistent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Init,
    /// Sends if it has a `Dest`, and receives if it has a `Source`.
    Message,
    /// Looks for a message without removing it from the queue.
    Probe,
    /// Removes a message from the queue, for a later `MatchedReceive`.
    MatchedProbe,
    MatchedReceive,
    Start,
    Complete(Selection),
    Cancel,
    FreeRequest,
    Collective(Operation),
    Neighbourhood(Operation),
    NewComm(Derivation),
    FreeComm,
    NameComm,
    NewGroup(GroupOperation),
    Rma(Rma),
    Io(Io),
    /// The probes need the call's arguments, but the archive gets only its region.
    Other,
}

/// Which of its requests a call completes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Selection {
    All,
    Any,
    Some,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Barrier,
    Bcast,
    Gather,
    Gatherv,
    Scatter,
    Scatterv,
    Allgather,
    Allgatherv,
    Alltoall,
    Alltoallv,
    Alltoallw,
    Allreduce,
    Reduce,
    ReduceScatter,
    ReduceScatterBlock,
    Scan,
    Exscan,
}

/// How a call derives a new communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Derivation {
    Dup,
    Split,
    SplitType,
    Create,
    /// Collective over the group only, with or without a parent communicator.
    CreateGroup,
    Cart,
    CartSub,
    Graph,
    DistGraph,
    DistGraphAdjacent,
    Intercomm,
    IntercommFromGroups,
    Merge,
    Spawn,
    Parent,
    Accept,
    Connect,
    Join,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupOperation {
    OfComm,
    RemoteOfComm,
    OfWindow,
    OfFile,
    OfProcessSet,
    Include,
    Exclude,
    Union,
    Intersection,
    Difference,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rma {
    Create,
    Allocate,
    Free,
    Put,
    Get,
    Accumulate,
    GetAccumulate,
    FetchAndOp,
    CompareAndSwap,
    Fence,
    /// This and the next three act on all ranks if the call has no `Dest`.
    Lock,
    Unlock,
    Flush,
    FlushLocal,
    Sync,
    Post,
    Start,
    Complete,
    Wait,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Io {
    Open,
    Close,
    Delete,
    Sync,
    Access {
        write: bool,
        collective: bool,
    },
    /// The two halves of a split collective access.
    Begin {
        write: bool,
    },
    End,
}
