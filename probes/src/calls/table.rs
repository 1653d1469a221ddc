//! The signatures of the calls whose arguments matter. Non-blocking, persistent and large-count forms are derived from
//! the blocking one.

use super::{
    role::{Derivation, GroupOperation, Io, Mode, Operation, Rma, Role, Selection},
    signature::{Arg, Arg::*, Signature},
};
use std::{collections::HashMap, sync::LazyLock};

impl Signature {
    /// `None` for a call that is recorded only as a region.
    pub fn of(name: &str) -> Option<Self> {
        static TABLE: LazyLock<HashMap<String, Signature>> = LazyLock::new(build);
        // Open MPI 4 has the persistent collectives as an extension.
        let name = name.strip_prefix("MPI_").or(name.strip_prefix("MPIX_").filter(|name| name.ends_with("_init")))?;
        let small = name.strip_suffix("_c");
        Some(Self { large: small.is_some(), ..TABLE.get(small.unwrap_or(name))?.clone() })
    }
}

#[derive(Default)]
struct Table(HashMap<String, Signature>);

impl Table {
    fn add(&mut self, name: &str, role: Role, mode: Mode, args: &[Arg], more: &[Arg]) {
        self.0.insert(name.to_owned(), Signature::new(role, mode, [args, more].concat()));
    }

    fn call(&mut self, name: &str, role: Role, args: &[Arg]) {
        self.add(name, role, Mode::Blocking, args, &[]);
    }

    /// Adds the non-blocking form, whose name starts with `letter`, and which returns a request in place of a status.
    fn immediate(&mut self, letter: &str, name: &str, role: Role, args: &[Arg]) {
        let args = args.strip_suffix(&[Status]).unwrap_or(args);
        self.add(&format!("{letter}{}", name.to_lowercase()), role, Mode::Immediate, args, &[NewHandle]);
    }

    fn with_immediate(&mut self, name: &str, role: Role, args: &[Arg]) {
        self.call(name, role, args);
        self.immediate("I", name, role, args);
    }

    fn message(&mut self, name: &str, args: &[Arg]) {
        self.with_immediate(name, Role::Message, args);
        self.add(&format!("{name}_init"), Role::Message, Mode::Persistent, &args[..6], &[NewHandle]);
    }

    fn collective(&mut self, name: &str, role: Role, args: &[Arg]) {
        self.with_immediate(name, role, args);
        self.add(&format!("{name}_init"), role, Mode::Persistent, args, &[X, NewHandle]);
    }
}

pub fn build() -> HashMap<String, Signature> {
    let mut table = Table::default();
    for family in [environment, point_to_point, requests, collectives, communicators, groups, one_sided, files] {
        family(&mut table);
    }
    table.0
}

fn environment(table: &mut Table) {
    table.call("Init", Role::Init, &[]);
    table.call("Init_thread", Role::Init, &[]);
    table.call("Session_init", Role::Init, &[X, Errhandler, NewHandle]);
    for object in ["Comm", "Win", "File", "Session"] {
        table.call(&format!("{object}_set_errhandler"), Role::Other, &[X, Errhandler]);
    }
    table.call("Errhandler_set", Role::Other, &[X, Errhandler]);
}

fn point_to_point(table: &mut Table) {
    for name in ["Send", "Ssend", "Bsend", "Rsend"] {
        table.message(name, &[SendBuf, SendCount, SendType, Dest, SendTag, Comm]);
    }
    table.message("Recv", &[RecvBuf, RecvCount, RecvType, Source, RecvTag, Comm, Status]);
    let send = [SendBuf, SendCount, SendType, Dest, SendTag];
    let receive = [RecvBuf, RecvCount, RecvType, Source, RecvTag, Comm, Status];
    table.with_immediate("Sendrecv", Role::Message, &[&send[..], &receive].concat());
    let replace = [Buf, Count, Type, Dest, SendTag, Source, RecvTag, Comm, Status];
    table.with_immediate("Sendrecv_replace", Role::Message, &replace);
    table.call("Probe", Role::Probe, &[]);
    table.call("Iprobe", Role::Probe, &[X, X, X, Flag]);
    table.call("Mprobe", Role::MatchedProbe, &[Source, RecvTag, Comm, NewHandle, Status]);
    table.call("Improbe", Role::MatchedProbe, &[Source, RecvTag, Comm, Flag, NewHandle, Status]);
    table.with_immediate("Mrecv", Role::MatchedReceive, &[X, RecvCount, RecvType, Consumed, Status]);
}

fn requests(table: &mut Table) {
    let [all, any, some] = [Selection::All, Selection::Any, Selection::Some].map(Role::Complete);
    table.call("Wait", all, &[Requests, Status]);
    table.call("Test", all, &[Requests, Flag, Status]);
    table.call("Waitall", all, &[RequestCount, Requests, Status]);
    table.call("Testall", all, &[RequestCount, Requests, Flag, Status]);
    table.call("Waitany", any, &[RequestCount, Requests, Index, Status]);
    table.call("Testany", any, &[RequestCount, Requests, Index, Flag, Status]);
    table.call("Waitsome", some, &[RequestCount, Requests, Index, Indices, Status]);
    table.call("Testsome", some, &[RequestCount, Requests, Index, Indices, Status]);
    table.call("Request_get_status", Role::Probe, &[X, Flag]);
    table.call("Start", Role::Start, &[Requests]);
    table.call("Startall", Role::Start, &[RequestCount, Requests]);
    table.call("Cancel", Role::Cancel, &[Requests]);
    table.call("Request_free", Role::FreeRequest, &[Requests]);
}

fn collectives(table: &mut Table) {
    use Operation::*;
    let reduction: &[Arg] = &[SendBuf, RecvBuf, Count, Type, X, Comm];
    let rooted: &[Arg] = &[SendBuf, SendCount, SendType, RecvBuf, RecvCount, RecvType, Root, Comm];
    let among_all: [(&str, Operation, &[Arg]); 12] = [
        ("Barrier", Barrier, &[Comm]),
        ("Bcast", Bcast, &[X, Count, Type, Root, Comm]),
        ("Gather", Gather, rooted),
        ("Scatter", Scatter, rooted),
        ("Gatherv", Gatherv, &[SendBuf, SendCount, SendType, RecvBuf, RecvCounts, X, RecvType, Root, Comm]),
        ("Scatterv", Scatterv, &[SendBuf, SendCounts, X, SendType, RecvBuf, RecvCount, RecvType, Root, Comm]),
        ("Reduce", Reduce, &[SendBuf, RecvBuf, Count, Type, X, Root, Comm]),
        ("Allreduce", Allreduce, reduction),
        ("Reduce_scatter", ReduceScatter, &[SendBuf, RecvBuf, RecvCounts, Type, X, Comm]),
        ("Reduce_scatter_block", ReduceScatterBlock, reduction),
        ("Scan", Scan, reduction),
        ("Exscan", Exscan, reduction),
    ];
    let uniform: &[Arg] = &[SendBuf, SendCount, SendType, RecvBuf, RecvCount, RecvType, Comm];
    let also_among_neighbours: [(&str, Operation, &[Arg]); 5] = [
        ("Allgather", Allgather, uniform),
        ("Alltoall", Alltoall, uniform),
        ("Allgatherv", Allgatherv, &[SendBuf, SendCount, SendType, RecvBuf, RecvCounts, X, RecvType, Comm]),
        ("Alltoallv", Alltoallv, &[SendBuf, SendCounts, X, SendType, RecvBuf, RecvCounts, X, RecvType, Comm]),
        ("Alltoallw", Alltoallw, &[SendBuf, SendCounts, X, SendTypes, RecvBuf, RecvCounts, X, RecvTypes, Comm]),
    ];
    for (name, operation, args) in among_all.into_iter().chain(also_among_neighbours) {
        table.collective(name, Role::Collective(operation), args);
    }
    for (name, operation, args) in also_among_neighbours {
        table.collective(&format!("Neighbor_{}", name.to_lowercase()), Role::Neighbourhood(operation), args);
    }
}

fn communicators(table: &mut Table) {
    use Derivation::*;
    let constructors: [(&str, Derivation, &[Arg]); 21] = [
        ("Comm_dup", Dup, &[Comm, NewComm]),
        ("Comm_dup_with_info", Dup, &[Comm, X, NewComm]),
        ("Comm_split", Split, &[Comm, Choice, X, NewComm]),
        ("Comm_split_type", SplitType, &[Comm, X, X, X, NewComm]),
        ("Comm_create", Create, &[Comm, Handle, NewComm]),
        ("Comm_create_group", CreateGroup, &[Comm, Handle, X, NewComm]),
        ("Comm_create_from_group", CreateGroup, &[Handle, X, X, Errhandler, NewComm]),
        ("Cart_create", Cart, &[Comm, Length, Ints, MoreInts, X, NewComm]),
        ("Cart_sub", CartSub, &[Comm, PerDimension, NewComm]),
        ("Graph_create", Graph, &[Comm, Length, Ints, X, X, NewComm]),
        ("Dist_graph_create", DistGraph, &[Comm, Length, Ints, MoreInts, Edges, X, X, X, NewComm]),
        (
            "Dist_graph_create_adjacent",
            DistGraphAdjacent,
            &[Comm, Length, Ints, X, MoreLength, MoreInts, X, X, X, NewComm],
        ),
        ("Intercomm_create", Intercomm, &[Comm, Root, PeerComm, Dest, Tag, NewComm]),
        ("Intercomm_create_from_groups", IntercommFromGroups, &[Handle, X, OtherHandle, X, X, X, Errhandler, NewComm]),
        ("Intercomm_merge", Merge, &[Comm, X, NewComm]),
        ("Comm_spawn", Spawn, &[X, X, X, X, X, Comm, NewComm]),
        ("Comm_spawn_multiple", Spawn, &[X, X, X, X, X, X, Comm, NewComm]),
        ("Comm_get_parent", Parent, &[NewComm]),
        ("Comm_accept", Accept, &[X, X, X, Comm, NewComm]),
        ("Comm_connect", Connect, &[X, X, X, Comm, NewComm]),
        ("Comm_join", Join, &[X, NewComm]),
    ];
    for (name, derivation, args) in constructors {
        table.call(name, Role::NewComm(derivation), args);
    }
    table.add("Comm_idup", Role::NewComm(Dup), Mode::Immediate, &[Comm, NewComm], &[NewHandle]);
    table.add("Comm_idup_with_info", Role::NewComm(Dup), Mode::Immediate, &[Comm, X, NewComm], &[NewHandle]);
    table.call("Comm_free", Role::FreeComm, &[Consumed]);
    table.call("Comm_disconnect", Role::FreeComm, &[Consumed]);
    table.call("Comm_set_name", Role::NameComm, &[Comm, Name]);
}

fn groups(table: &mut Table) {
    use GroupOperation::*;
    let operations: [(&str, GroupOperation, &[Arg]); 12] = [
        ("Comm_group", OfComm, &[Comm, NewHandle]),
        ("Comm_remote_group", RemoteOfComm, &[Comm, NewHandle]),
        ("Win_get_group", OfWindow, &[Handle, NewHandle]),
        ("File_get_group", OfFile, &[Handle, NewHandle]),
        ("Group_from_session_pset", OfProcessSet, &[X, Name, NewHandle]),
        ("Group_incl", Include, &[Handle, Length, Ints, NewHandle]),
        ("Group_excl", Exclude, &[Handle, Length, Ints, NewHandle]),
        ("Group_range_incl", Include, &[Handle, Length, Ranges, NewHandle]),
        ("Group_range_excl", Exclude, &[Handle, Length, Ranges, NewHandle]),
        ("Group_union", Union, &[Handle, OtherHandle, NewHandle]),
        ("Group_intersection", Intersection, &[Handle, OtherHandle, NewHandle]),
        ("Group_difference", Difference, &[Handle, OtherHandle, NewHandle]),
    ];
    for (name, operation, args) in operations {
        table.call(name, Role::NewGroup(operation), args);
    }
}

fn one_sided(table: &mut Table) {
    use Rma::*;
    let transfers: [(&str, Rma, &[Arg]); 4] = [
        ("Put", Put, &[X, SendCount, SendType, Dest, X, X, X, Handle]),
        ("Get", Get, &[X, RecvCount, RecvType, Dest, X, X, X, Handle]),
        ("Accumulate", Accumulate, &[X, SendCount, SendType, Dest, X, X, X, X, Handle]),
        (
            "Get_accumulate",
            GetAccumulate,
            &[X, SendCount, SendType, X, RecvCount, RecvType, Dest, X, X, X, Operator, Handle],
        ),
    ];
    let others: [(&str, Rma, &[Arg]); 22] = [
        ("Win_create", Create, &[X, X, X, X, Comm, NewHandle]),
        ("Win_create_dynamic", Create, &[X, Comm, NewHandle]),
        ("Win_allocate", Allocate, &[X, X, X, Comm, X, NewHandle]),
        ("Win_allocate_shared", Allocate, &[X, X, X, Comm, X, NewHandle]),
        ("Win_free", Free, &[Consumed]),
        ("Fetch_and_op", FetchAndOp, &[X, X, Type, Dest, X, Operator, Handle]),
        ("Compare_and_swap", CompareAndSwap, &[X, X, X, Type, Dest, X, Handle]),
        ("Win_fence", Fence, &[X, Handle]),
        ("Win_lock", Lock, &[Choice, Dest, X, Handle]),
        ("Win_lock_all", Lock, &[X, Handle]),
        ("Win_unlock", Unlock, &[Dest, Handle]),
        ("Win_unlock_all", Unlock, &[Handle]),
        ("Win_flush", Flush, &[Dest, Handle]),
        ("Win_flush_all", Flush, &[Handle]),
        ("Win_flush_local", FlushLocal, &[Dest, Handle]),
        ("Win_flush_local_all", FlushLocal, &[Handle]),
        ("Win_sync", Sync, &[Handle]),
        ("Win_post", Post, &[OtherHandle, X, Handle]),
        ("Win_start", Start, &[OtherHandle, X, Handle]),
        ("Win_complete", Complete, &[Handle]),
        ("Win_wait", Wait, &[Handle]),
        ("Win_test", Wait, &[Handle, Flag]),
    ];
    for (name, rma, args) in transfers.into_iter().chain(others) {
        table.call(name, Role::Rma(rma), args);
    }
    for (name, rma, args) in transfers {
        table.immediate("R", name, Role::Rma(rma), args);
    }
}

fn files(table: &mut Table) {
    table.call("File_open", Role::Io(Io::Open), &[Comm, Name, Choice, X, NewHandle]);
    table.call("File_close", Role::Io(Io::Close), &[Consumed]);
    table.call("File_delete", Role::Io(Io::Delete), &[Name]);
    table.call("File_sync", Role::Io(Io::Sync), &[Handle]);
    let (plain, at): (&[Arg], &[Arg]) = (&[Handle, X, Count, Type], &[Handle, X, X, Count, Type]);
    let forms = [("", plain, false), ("_at", at, false), ("_shared", plain, false)];
    let collective_forms = [("_all", plain, true), ("_at_all", at, true), ("_ordered", plain, true)];
    for (verb, write) in [("read", false), ("write", true)] {
        for (form, args, collective) in forms.into_iter().chain(collective_forms) {
            let (name, role) = (format!("{verb}{form}"), Role::Io(Io::Access { write, collective }));
            table.add(&format!("File_{name}"), role, Mode::Blocking, args, &[Status]);
            table.add(&format!("File_i{name}"), role, Mode::Immediate, args, &[NewHandle]);
            if collective {
                table.call(&format!("File_{name}_begin"), Role::Io(Io::Begin { write }), args);
                table.call(&format!("File_{name}_end"), Role::Io(Io::End), &[Handle, X, Status]);
            }
        }
    }
}
