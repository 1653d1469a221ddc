//! Counts a process's expired messages, so that the later sends and receives pair up as they really did.

use super::records::Kept;
use crate::{
    call::Decoded,
    mpi::{
        Posted,
        matching::arrival,
        replay::{Action, Delivery, Receive, Replay, Send, SendEnd},
    },
};
use rtrace_probes::calls::{Arg, Mode, Role};
use rtrace_spool::checkpoint::{CommKey, Messages, ProcessState};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

/// A communicator with more pairs of a peer and a tag is not counted. Its messages are then paired as after an attach.
const MAX_CHANNELS: usize = 4096;
/// Beyond this, the oldest pending receive is given up. A receive whose request was freed never ends.
const MAX_PENDING: usize = 1 << 16;

/// By peer and tag.
type Counts = FxHashMap<(u32, u32), u64>;
const SENT: usize = 0;
const RECEIVED: usize = 1;

struct Pending {
    comm: CommKey,
    /// The calls that have begun it.
    calls: Vec<Kept>,
    /// The send of an `MPI_Isendrecv` is counted when its call is no longer kept.
    send: Option<Send>,
}

pub struct MessageCounts {
    /// `None` for a communicator whose messages cannot be counted.
    comms: FxHashMap<CommKey, Option<[Counts; 2]>>,
    /// By the receive's number.
    pending: BTreeMap<usize, Pending>,
}

impl MessageCounts {
    pub fn new(earlier: Option<&ProcessState>) -> Self {
        let counts = |all: &Vec<(u32, u32, u64)>| all.iter().map(|&(peer, tag, count)| ((peer, tag), count)).collect();
        let comm = |it: &Messages| (it.comm, it.is_counted.then(|| [&it.sent, &it.received].map(counts)));
        Self { comms: earlier.iter().flat_map(|state| &state.messages).map(comm).collect(), pending: BTreeMap::new() }
    }

    /// Without a channel, the communicator's counts become unknown.
    fn count(&mut self, comm: CommKey, direction: usize, channel: Option<(u32, u32)>, change: i64) {
        let both = self.comms.entry(comm).or_insert_with(|| Some(Default::default()));
        match both.as_mut().zip(channel).filter(|(both, _)| both[direction].len() <= MAX_CHANNELS) {
            Some((both, channel)) => {
                let count = both[direction].entry(channel).or_default();
                *count = count.wrapping_add_signed(change);
            }
            None => *both = None,
        }
    }

    /// `replay` has just interpreted the call.
    pub fn add(&mut self, replay: &Replay<'_>, thread: usize, call: &Decoded<'_>) {
        let key = |comm| replay.objects.comm(comm).key();
        let channel = |send: &Send| Some((send.queue.peer, send.tag));
        let ends = |receive: &Receive| {
            replay
                .actions()
                .iter()
                .any(|it| matches!(it, Action::ReceiveDone(done, _) if done.number == receive.number))
        };
        let is_exchange = call.signature.role == Role::Message
            && call.signature.mode == Mode::Immediate
            && matches!(replay.actions(), [Action::Send(_), Action::Post(_)]);
        for action in replay.actions() {
            match action {
                Action::Send(send) if !is_exchange => self.count(key(send.queue.comm), SENT, channel(send), 1),
                Action::SendDone(send, SendEnd::Cancelled) => self.count(key(send.queue.comm), SENT, channel(send), -1),
                // The call's end was lost, or its thread has died in it.
                Action::Post(receive) if receive.request.is_none() && !ends(receive) => {
                    self.count(key(receive.comm), RECEIVED, receive.pattern.source.zip(receive.pattern.tag), 1)
                }
                Action::Post(receive) if receive.request.is_some() => {
                    let send = if let [Action::Send(send), _] = replay.actions() {
                        is_exchange.then_some(*send)
                    } else {
                        None
                    };
                    let calls = if call.signature.role == Role::Start {
                        vec![]
                    } else {
                        vec![Kept::pending(thread, call.call, None)]
                    };
                    self.pending.insert(receive.number, Pending { comm: key(receive.comm), calls, send });
                }
                Action::ReceiveDone(receive, delivery) => {
                    let send = self.pending.remove(&receive.number).and_then(|pending| pending.send);
                    send.inspect(|send| self.count(key(send.queue.comm), SENT, channel(send), 1));
                    if !matches!(delivery, Delivery::Cancelled) {
                        let channel = arrival(&Posted::new(receive, Some((0, *delivery)))).map(|(channel, ..)| channel);
                        self.count(key(receive.comm), RECEIVED, channel, 1);
                    }
                }
                _ => {}
            }
        }
        let mut keep = |handle: u64, only| {
            let pending = replay.receive_of(handle).and_then(|number| self.pending.get_mut(&number));
            pending.into_iter().for_each(|pending| pending.calls.push(Kept::pending(thread, call.call, only)));
        };
        match call.signature.role {
            Role::Start | Role::Cancel => call.call.outputs.requests().iter().for_each(|it| keep(it.handle, Some(it))),
            Role::MatchedReceive => call.output(Arg::NewHandle).into_iter().for_each(|handle| keep(handle, None)),
            _ => {}
        }
        while self.pending.len() > MAX_PENDING {
            self.pending.pop_first().inspect(|(_, oldest)| self.count(oldest.comm, RECEIVED, None, 0));
        }
    }

    /// The calls of the pending receives, and their communicators.
    pub fn take_pending(&mut self) -> (Vec<Kept>, FxHashSet<CommKey>) {
        let comms = self.pending.values().map(|pending| pending.comm).collect();
        (std::mem::take(&mut self.pending).into_values().flat_map(|pending| pending.calls).collect(), comms)
    }

    pub fn finish(self, kept_comms: &FxHashSet<CommKey>) -> Vec<Messages> {
        let list = |counts: Counts| counts.into_iter().map(|((peer, tag), count)| (peer, tag, count)).collect();
        let messages = |(comm, both): (CommKey, Option<[Counts; 2]>)| {
            let (is_counted, [sent, received]) = (both.is_some(), both.unwrap_or_default().map(list));
            Messages { comm, is_counted, sent, received }
        };
        self.comms.into_iter().filter(|(comm, _)| kept_comms.contains(comm)).map(messages).collect()
    }
}
