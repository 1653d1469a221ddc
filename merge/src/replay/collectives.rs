//! Collective calls, of which the creation of a communicator or a window is one.

use super::{
    Action, Collective, Effect, Occasion, Replay, bytes,
    requests::{Template, Work},
};
use crate::call::Decoded;
use rtrace_otf2::{CollectiveOp, Root};
use rtrace_probes::calls::{Arg, Mode, Operation, Role};

impl Collective {
    /// One that moves no data.
    pub(super) fn handling((comm, number): Occasion, operation: CollectiveOp, effect: Effect) -> Self {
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
            let occasion = self.objects.next_collective(local);
            let own = self.objects.copy(occasion, super::Purpose::Schedule);
            return self.requests.add(call, None, Some(Template::Collective(Collective { comm: own, ..collective })));
        }
        let (_, number) = self.objects.next_collective(local);
        self.take_part(call, Collective { number, ..collective })
    }

    /// It gives no record, but the other members may have gone through with it.
    pub(super) fn fail_collective(&mut self, call: &Decoded<'_>) -> Option<()> {
        let (comm, number) = self.objects.next_collective(self.comms.named_by(call, Arg::Comm)?);
        self.objects.comms[comm.0].failures.push(number);
        None
    }

    /// For a blocking or an immediate call.
    pub(super) fn take_part(&mut self, call: &Decoded<'_>, mut collective: Collective) -> Option<()> {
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
