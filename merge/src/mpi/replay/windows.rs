//! One-sided communication.

use super::{
    action::{Action, Collective, Effect, Family, Rma},
    ids::LocalComm,
    objects::Purpose,
    requests::Work,
    state::Replay,
};
use crate::call::Decoded;
use rtrace_otf2::{AtomicType, CollectiveOp, LockType, UNDEFINED_U32};
use rtrace_probes::calls::{self, Arg, Mode, Rma::*};

impl Replay<'_> {
    pub(super) fn one_sided(&mut self, call: &Decoded<'_>, operation: calls::Rma) -> Option<()> {
        let window = match operation {
            Create | Allocate => return self.create_window(call, operation == Allocate),
            Free => self.windows.free(call),
            _ => self.windows.named_by(call, Arg::Handle),
        };
        let window = window.unwrap_or(LocalComm::UNKNOWN);
        // Without a target a call is for all ranks; with MPI_PROC_NULL it does nothing.
        let target = call.int(Arg::Dest).map_or(Some(UNDEFINED_U32), |target| target.try_into().ok())?;
        let action = match operation {
            Put | Get | Accumulate | GetAccumulate | FetchAndOp | CompareAndSwap => {
                return self.transfer(call, operation, window, target);
            }
            Fence => {
                self.window_collective(call, window, CollectiveOp::BARRIER, Effect::Fence);
                self.complete_transfers(window, target);
                return None;
            }
            Free => {
                self.epochs.remove(&window);
                let allocated = self.objects.comm(window).purpose == Purpose::Window { allocates: true };
                let operation = if allocated { CollectiveOp::DESTROY_AND_DEALLOCATE } else { CollectiveOp::DESTROY };
                return self.window_collective(call, window, operation, Effect::DestroyWindow);
            }
            Lock if call.int(Arg::Choice) == Some(call.abi.lock_exclusive) => {
                Rma::Lock { target, kind: LockType::EXCLUSIVE }
            }
            Lock => Rma::Lock { target, kind: LockType::SHARED },
            Unlock => {
                self.complete_transfers(window, target);
                Rma::Unlock { target }
            }
            Flush | FlushLocal => {
                self.complete_transfers(window, target);
                return None;
            }
            Sync => Rma::Sync { rank: self.objects.comm(window).shape.map_or(UNDEFINED_U32, |shape| shape.rank) },
            Post | Start => {
                let group = self.group(call, Arg::OtherHandle);
                self.objects.synchronised.insert(group);
                let epoch = self.epochs.entry(window).or_default();
                *(if operation == Post { &mut epoch.exposed } else { &mut epoch.accessed }) = Some(group);
                Rma::GroupSync { group: Some(group), closes: false }
            }
            Complete => {
                self.complete_transfers(window, target);
                Rma::GroupSync { group: self.epochs.get(&window)?.accessed, closes: true }
            }
            Wait if call.signature.has(Arg::Flag) && call.output(Arg::Flag).is_none() => return None,
            Wait => Rma::GroupSync { group: self.epochs.get(&window)?.exposed, closes: true },
            Create | Allocate => return None,
        };
        self.actions.push(Action::Rma(window, action));
        None
    }

    fn create_window(&mut self, call: &Decoded<'_>, allocates: bool) -> Option<()> {
        let collective_id = self.objects.next_collective(self.comm(call, Arg::Comm));
        let window = self.objects.copy(collective_id, Purpose::Window { allocates });
        self.windows.define(call, call.output(Arg::NewHandle)?, window);
        let operation = if allocates { CollectiveOp::CREATE_AND_ALLOCATE } else { CollectiveOp::CREATE };
        self.window_collective(call, window, operation, Effect::CreateWindow)
    }

    fn window_collective(
        &mut self,
        call: &Decoded<'_>,
        window: LocalComm,
        operation: CollectiveOp,
        effect: Effect,
    ) -> Option<()> {
        let collective_id = self.objects.next_collective(window);
        self.participate(call, Collective::handling(collective_id, operation, effect))
    }

    fn transfer(&mut self, call: &Decoded<'_>, operation: calls::Rma, window: LocalComm, target: u32) -> Option<()> {
        let id = self.new_id();
        let (sent, received) = (call.bytes(Arg::SendCount, Arg::SendType), call.bytes(Arg::RecvCount, Arg::RecvType));
        let element = call.size(Arg::Type);
        // MPI_NO_OP makes a fetch that sends nothing, and whose origin arguments need not be valid.
        let unless_no_op = |bytes| if call.handle(Arg::Operator) == Some(0) { Some(0) } else { bytes };
        let atomic = |kind, sent: Option<u64>, received| {
            Some(Rma::Atomic { target, kind, sent: sent?, received: received?, id })
        };
        let action = match operation {
            Put => sent.map(|bytes| Rma::Put { target, bytes, id }),
            Get => received.map(|bytes| Rma::Get { target, bytes, id }),
            Accumulate => atomic(AtomicType::ACCUMULATE, sent, Some(0)),
            GetAccumulate => atomic(AtomicType::FETCH_AND_ACCUMULATE, unless_no_op(sent), received),
            FetchAndOp => atomic(AtomicType::FETCH_AND_ACCUMULATE, unless_no_op(element), element),
            _ => atomic(AtomicType::COMPARE_AND_SWAP, element.and_then(|bytes| bytes.checked_mul(2)), element),
        };
        self.actions.push(action.map_or(Action::Untracked(Family::Access), |action| Action::Rma(window, action)));
        action?;
        if call.signature.mode == Mode::Immediate {
            return self.requests.add(call, Some(Work::Rma(window, id)), None);
        }
        self.epochs.entry(window).or_default().transfers.push((target, id));
        None
    }

    fn complete_transfers(&mut self, window: LocalComm, target: u32) {
        let transfers = &mut self.epochs.entry(window).or_default().transfers;
        let done = transfers.extract_if(.., |&mut (to, _)| target == UNDEFINED_U32 || to == target);
        self.actions.extend(done.map(|(_, id)| Action::Rma(window, Rma::Done { id, by_request: false })));
    }
}
