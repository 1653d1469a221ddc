//! What a call does, in the terms that the merge acts on.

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
    /// Looks for a message, and leaves it where it is.
    Probe,
    /// Takes a message, for a later `MatchedReceive`.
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
    /// Needs its arguments read, but gives no record.
    Other,
}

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Derivation {
    Dup,
    Split,
    SplitType,
    Create,
    /// Collective over the group alone, with or without a parent.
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
    /// These four act on all ranks if they have no `Dest`.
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
