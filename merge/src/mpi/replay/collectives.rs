//! Collective calls, which include the creation of communicators and windows.

use super::{
    action::{Action, Collective, Effect},
    bytes,
    ids::CollectiveId,
    objects::Purpose,
    requests::{Template, Work},
    state::Replay,
};
use crate::call::Decoded;
use rtrace_otf2::{CollectiveOp, Root};
use rtrace_probes::calls::{Arg, Mode, Operation, Role};

impl Collective {
    /// A collective that moves no data.
    pub(super) fn handling((comm, number): CollectiveId, operation: CollectiveOp, effect: Effect) -> Self {
        Self { comm, number, operation, root: Root::NONE, bytes: Some((0, 0)), effect, request: None }
    }
}

impl Replay<'_> {
    pub(super) fn collective(&mut self, call: &Decoded<'_>, operation: Operation) -> Option<()> {
        let local = self.comm(call, Arg::Comm);
        let comm = self.objects.comm(local);
        let bytes = match call.signature.role {
            Role::Neighbourhood(_) => self.neighbours_in(local).and_then(|all| bytes::among_neighbours(call, &all)),
            _ => comm.shape.and_then(|shape| bytes::among_members(call, operation, shape, comm.is_inter)),
        };
        let root = match call.int(Arg::Root) {
            None => Root::NONE,
            Some(root) if root == call.abi.root => Root::SELF,
            Some(root) if root == call.abi.proc_null => Root::THIS_GROUP,
            Some(root) => Root(root.cast_unsigned()),
        };
        let collective =
            Collective { root, bytes, ..Collective::handling((local, 0), name_in_otf2(operation), Effect::None) };
        if call.signature.mode == Mode::Persistent {
            // Members may start their persistent collectives in different orders, so each is counted by itself.
            let collective_id = self.objects.next_collective(local);
            let own = self.objects.copy(collective_id, Purpose::Schedule);
            return self.requests.add(call, None, Some(Template::Collective(Collective { comm: own, ..collective })));
        }
        let (_, number) = self.objects.next_collective(local);
        self.participate(call, Collective { number, ..collective })
    }

    /// A failed collective has no record, but it keeps its number, because other members may have completed it.
    pub(super) fn fail_collective(&mut self, call: &Decoded<'_>) -> Option<()> {
        let (comm, number) = self.objects.next_collective(self.comms.named_by(call, Arg::Comm)?);
        self.objects.comms[comm.0].failures.push(number);
        None
    }

    /// Starts a blocking or non-blocking collective, and completes a blocking one.
    pub(super) fn participate(&mut self, call: &Decoded<'_>, mut collective: Collective) -> Option<()> {
        collective.request = (call.signature.mode == Mode::Immediate).then(|| self.new_id());
        self.actions.push(Action::CollectiveStart(collective));
        if collective.request.is_some() {
            return self.requests.add(call, Some(Work::Collective(collective)), None);
        }
        self.actions.push(Action::CollectiveDone(collective));
        None
    }

    pub(super) fn begin_collective(&mut self, template: Collective) -> Work {
        let (_, number) = self.objects.next_collective(template.comm);
        let collective = Collective { number, request: Some(self.new_id()), ..template };
        self.actions.push(Action::CollectiveStart(collective));
        Work::Collective(collective)
    }
}

fn name_in_otf2(operation: Operation) -> CollectiveOp {
    match operation {
        Operation::Barrier => CollectiveOp::BARRIER,
        Operation::Bcast => CollectiveOp::BCAST,
        Operation::Gather => CollectiveOp::GATHER,
        Operation::Gatherv => CollectiveOp::GATHERV,
        Operation::Scatter => CollectiveOp::SCATTER,
        Operation::Scatterv => CollectiveOp::SCATTERV,
        Operation::Allgather => CollectiveOp::ALLGATHER,
        Operation::Allgatherv => CollectiveOp::ALLGATHERV,
        Operation::Alltoall => CollectiveOp::ALLTOALL,
        Operation::Alltoallv => CollectiveOp::ALLTOALLV,
        Operation::Alltoallw => CollectiveOp::ALLTOALLW,
        Operation::Allreduce => CollectiveOp::ALLREDUCE,
        Operation::Reduce => CollectiveOp::REDUCE,
        Operation::ReduceScatter => CollectiveOp::REDUCE_SCATTER,
        Operation::ReduceScatterBlock => CollectiveOp::REDUCE_SCATTER_BLOCK,
        Operation::Scan => CollectiveOp::SCAN,
        Operation::Exscan => CollectiveOp::EXSCAN,
    }
}
