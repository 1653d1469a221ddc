//! Works out what an MPI call waits for, from those of its arguments that are known and from the library's queues.

use super::queues::{QueueReader, Queues, Request};
use crate::{attach::OpenCall, process::Memory};
use rtrace_hang::{Direction, Match, Need, Operation};
use rtrace_probes::calls::{Arg, Derivation, Io, Mode, Operation as Collective, Rma, Role, Selection, Signature};
use rtrace_spool::World;
use std::rc::Rc;

const MAX_REQUESTS: usize = 1 << 16;
pub const WANTED_ARGUMENTS: [Arg; 7] =
    [Arg::Comm, Arg::Source, Arg::Dest, Arg::RecvTag, Arg::SendTag, Arg::Requests, Arg::RequestCount];

#[derive(Clone, PartialEq, Eq)]
pub struct Call {
    pub name: Rc<str>,
    /// In the order of `WANTED_ARGUMENTS`.
    pub arguments: [Option<u64>; WANTED_ARGUMENTS.len()],
}

impl Call {
    pub fn new(name: Rc<str>) -> Self {
        Self { name, arguments: Default::default() }
    }

    pub fn signature(&self) -> Option<Signature> {
        OpenCall::signature_of(&self.name)
    }

    pub fn is_probe(&self) -> bool {
        self.signature().is_some_and(|signature| signature.role == Role::MatchedProbe)
    }

    /// Asks `find` for the arguments that are still unknown.
    pub fn learn(&mut self, find: impl Fn(Arg) -> Option<u64>) {
        self.arguments.iter_mut().zip(WANTED_ARGUMENTS).for_each(|(value, arg)| *value = value.or_else(|| find(arg)));
    }

    fn argument(&self, arg: Arg) -> Option<u64> {
        self.arguments[WANTED_ARGUMENTS.iter().position(|&wanted| wanted == arg)?]
    }
}

/// A rank's MPI library at one moment.
pub struct Library<'a> {
    pub memory: &'a Memory,
    pub reader: &'a QueueReader,
    pub world: &'a World,
    pub queues: &'a Queues,
}

/// Whether no member leaves the call before all have entered it. `None` if it is no collective on a communicator.
fn synchronises(role: Role) -> Option<bool> {
    use {Collective::*, Derivation::*};
    match role {
        Role::Collective(it) => Some(matches!(it, Barrier | Allreduce | Allgather | Alltoall | ReduceScatterBlock)),
        Role::NewComm(Dup | Split | SplitType | Create | Cart | CartSub | Graph | DistGraph | DistGraphAdjacent)
        | Role::Rma(Rma::Create | Rma::Allocate) => Some(true),
        Role::Neighbourhood(_) | Role::Io(Io::Open) => Some(false),
        _ => None,
    }
}

/// These need nothing of the library's memory, which is not set up at their start or their end.
pub fn need_of_start_or_end(name: &str) -> Option<Need> {
    matches!(name, "MPI_Init" | "MPI_Init_thread" | "MPI_Finalize")
        .then_some(Need::Collective { context: 0, synchronises: true })
}

impl Library<'_> {
    pub fn need_of(&self, call: &Call) -> Need {
        let signature = call.signature().filter(|signature| signature.mode == Mode::Blocking);
        let need = signature.as_ref().and_then(|signature| match signature.role {
            Role::Message | Role::MatchedProbe => self.need_of_message(call, signature),
            Role::Complete(selection) => self.need_of_requests(call, signature, selection),
            role => {
                let (synchronises, context) = (synchronises(role)?, self.context_of(call));
                Some(Need::Collective { context: context.or_else(|| self.context_of_collective())?, synchronises })
            }
        });
        // A fence, or a wait for a non-blocking collective, shows only by the messages that it is made of.
        let is_collective = |role| matches!(role, Role::Complete(_) | Role::Rma(Rma::Fence | Rma::Free) | Role::Io(_));
        let by_messages = || signature.filter(|it| is_collective(it.role)).and_then(|_| self.context_of_collective());
        need.or_else(|| Some(Need::Collective { context: by_messages()?, synchronises: false }))
            .unwrap_or(Need::Unknown)
    }

    fn context_of(&self, call: &Call) -> Option<u32> {
        let handle = self.reader.abi.constants().handle(call.argument(Arg::Comm)?);
        [&self.world.world].into_iter().chain(&self.world.others).find(|it| it.handle == handle).map(|it| it.context)
    }

    /// The communicator that all of MPI's own pending messages belong to.
    fn context_of_collective(&self) -> Option<u32> {
        let mut contexts =
            self.queues.pending.iter().filter(|it| it.operation.is_internal).map(|it| it.operation.context);
        contexts.next()?.filter(|&first| contexts.all(|other| other == Some(first)))
    }

    fn pending(&self) -> impl Iterator<Item = Operation> {
        self.queues.pending.iter().map(|pending| pending.operation).filter(|operation| !operation.is_internal)
    }

    /// The pending operations stand in for arguments that are unknown.
    fn need_of_message(&self, call: &Call, signature: &Signature) -> Option<Need> {
        let (constants, mut operations) = (self.reader.abi.constants(), vec![]);
        let halves = [(Direction::Receive, Arg::Source, Arg::RecvTag), (Direction::Send, Arg::Dest, Arg::SendTag)];
        let is_exchange = signature.has(Arg::Source) && signature.has(Arg::Dest);
        for (direction, peer, tag) in halves.into_iter().filter(|&(_, peer, _)| signature.has(peer)) {
            let [peer, tag] = [peer, tag].map(|arg| call.argument(arg).map(|word| word as i32));
            let matching =
                |value: Option<i32>| value.map_or(Match::Unknown, |it| it.try_into().map_or(Match::Any, Match::Only));
            let (context, is_internal) = (self.context_of(call), false);
            let given = Operation { direction, context, peer: matching(peer), tag: matching(tag), is_internal };
            let pending: Vec<_> = self.pending().filter(|it| it.may_equal(&given)).collect();
            // The send of an exchange is often complete, and then says nothing about the wait.
            let is_moot =
                peer == Some(constants.proc_null) || is_exchange && !operations.is_empty() && pending.is_empty();
            let is_whole = context.is_some() && peer.and(tag).is_some();
            match pending {
                _ if is_moot => {}
                pending if !is_whole && !pending.is_empty() && !call.is_probe() => operations.extend(pending),
                pending if call.is_probe() && !is_whole && pending.len() == 1 => operations.extend(pending),
                _ => operations.push(given),
            }
        }
        (!operations.is_empty()).then_some(Need::Any(operations))
    }

    fn need_of_requests(&self, call: &Call, signature: &Signature, selection: Selection) -> Option<Need> {
        let Some(handles) = self.handles(call, signature) else {
            let mut all: Vec<_> = self.pending().collect();
            // UCX lists no sends. The receiver of one may, and until then any wait may be for a send.
            all.extend(
                (all.is_empty() && self.queues.unexpected.is_some()).then_some(Operation::unknown(Direction::Send)),
            );
            return (!all.is_empty() && self.context_of_collective().is_none()).then_some(Need::Any(all));
        };
        let (mut operations, mut has_others) = (vec![], false);
        for handle in handles {
            match self.reader.request(self.memory, handle) {
                Request::Complete => {}
                Request::Pending(addresses, direction) => {
                    let own = self.queues.pending.iter().find(|it| addresses.iter().any(|at| it.memory.contains(at)));
                    let operation = own.map(|own| own.operation).or(direction.map(Operation::unknown));
                    has_others |= operation.is_none();
                    operations.extend(operation);
                }
                Request::Unknown => has_others = true,
            }
        }
        match selection {
            _ if operations.is_empty() => None,
            Selection::All => Some(Need::All(operations)),
            Selection::Any | Selection::Some => (!has_others).then_some(Need::Any(operations)),
        }
    }

    fn handles(&self, call: &Call, signature: &Signature) -> Option<Vec<u64>> {
        let count =
            if signature.has(Arg::RequestCount) { call.argument(Arg::RequestCount)? as u32 as usize } else { 1 };
        let width = usize::from(self.reader.abi.constants().handle_bytes);
        let bytes =
            self.memory.bytes(call.argument(Arg::Requests)?, Some(count).filter(|&it| it <= MAX_REQUESTS)? * width)?;
        Some(
            bytes
                .chunks(width)
                .map(|handle| handle.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)))
                .collect(),
        )
    }
}
