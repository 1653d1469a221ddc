//! Matches the messages to one process, and finds the waits for their other ends. MPI delivers the messages of one
//! sender, communicator and tag in the order of posting, so the nth such send belongs to the nth such receive.

use super::{
    stealing::Steals,
    wait::{Found, Kind, Site},
};
use crate::{
    survey::Plan,
    trace::{ALWAYS, Envelope, NONE, Operation, Role, Stealing, Trace},
};
use rtrace_otf2::CommRef;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, VecDeque};

type Ends = Vec<Operation<Envelope>>;

#[derive(Clone, Copy)]
pub struct End {
    pub location: u32,
    /// As in `Operation`.
    pub number: u64,
    pub time: i64,
}

/// A selected message, of which the archive may lack one end.
#[derive(Clone, Copy)]
pub struct Message {
    pub sender: u32,
    pub receiver: u32,
    pub send: Option<End>,
    pub receive: Option<End>,
    /// That of the send, if there is one.
    pub envelope: Envelope,
}

/// The sums over the selected messages to a process.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Received {
    pub unmatched_sends: u64,
    pub unmatched_receives: u64,
    pub backward: u64,
    /// By the string id of the kind.
    pub by_kind: BTreeMap<u32, u64>,
    pub steals: Steals,
}

pub struct Inbox<'a> {
    trace: &'a Trace,
    plan: &'a Plan,
    process: u32,
    /// The sends that no receive has taken yet, by sender, communicator and tag.
    unreceived: FxHashMap<(u32, CommRef, u32), VecDeque<Operation<Envelope>>>,
    /// The receives whose sends are still to come.
    unsent: Ends,
    pub received: Received,
    /// Collects the messages, if it is not `None`.
    pub messages: Option<Vec<Message>>,
}

impl<'a> Inbox<'a> {
    pub fn new(trace: &'a Trace, plan: &'a Plan, process: u32) -> Self {
        let (unreceived, unsent, received) = Default::default();
        Self { trace, plan, process, unreceived, unsent, received, messages: None }
    }

    /// Takes the sends and receives that were posted before `time`. Each list is from one location, and those of a
    /// process follow each other.
    pub fn add(&mut self, found: &mut Found, sends: Vec<Ends>, receives: Vec<Ends>, time: i64) {
        let mut by_sender = FxHashMap::<u32, Vec<Ends>>::default();
        for list in sends.into_iter().filter(|list| !list.is_empty()) {
            by_sender.entry(self.trace.process(list[0].location)).or_default().push(list);
        }
        // A send that is passed over, because its communicator or tag differs, goes to `unreceived`.
        let sends: Vec<_> = by_sender.into_iter().map(|(sender, lists)| (sender, in_posting_order(lists))).collect();
        let mut unread: FxHashMap<_, _> = sends.iter().map(|(sender, list)| (*sender, list.iter())).collect();
        let (earlier, receives) = (std::mem::take(&mut self.unsent), in_posting_order(receives));
        for receive in earlier.iter().chain(&receives) {
            let key @ (sender, ..) = (receive.what.peer, receive.what.comm, receive.what.tag);
            let overtaken = self.unreceived.get_mut(&key).and_then(VecDeque::pop_front);
            let next = || {
                for send in unread.get_mut(&sender)? {
                    match (sender, send.what.comm, send.what.tag) {
                        other if other != key => self.unreceived.entry(other).or_default().push_back(send.clone()),
                        _ => return Some(send),
                    }
                }
                None
            };
            match overtaken.as_ref().or_else(next) {
                Some(send) => self.matched(found, send, receive),
                None if self.plan.processes[sender as usize].last_send >= Some(time) => {
                    self.unsent.push(receive.clone())
                }
                None => self.count(sender, None, Some(receive)),
            }
        }
        for (sender, send) in unread.into_iter().flat_map(|(sender, rest)| rest.map(move |send| (sender, send))) {
            self.unreceived.entry((sender, send.what.comm, send.what.tag)).or_default().push_back(send.clone());
        }
        self.unreceived.retain(|_, sends| !sends.is_empty());
        if self.plan.processes[self.process as usize].last_receive < Some(time) || time == ALWAYS.1 {
            for ((sender, ..), sends) in std::mem::take(&mut self.unreceived) {
                sends.iter().for_each(|send| self.count(sender, Some(send), None));
            }
        }
        self.received.steals.pair_before(time);
    }

    #[inline]
    fn matched(&mut self, found: &mut Found, send: &Operation<Envelope>, receive: &Operation<Envelope>) {
        let (sent, posted) = (Site::posting(send), Site::posting(receive));
        found.add(Kind::LateSender, Site::completing(receive), sent);
        found.add_unless_returned(Kind::LateReceiver, Site::completing(send), posted);
        // A program that probes has its message before it posts the receive.
        if !receive.posted.is(&receive.completed) && receive.posted.exists() && send.posted.exists() {
            if self.trace.role(receive.posted.path) == Role::MatchingProbe {
                found.add(Kind::LateSender, posted, sent);
            } else if send.posted.start <= receive.posted.end {
                found.add_polling(Kind::LateSender, posted, sent);
            }
        }
        self.count(receive.what.peer, Some(send), Some(receive));
    }

    #[inline]
    fn count(&mut self, sender: u32, send: Option<&Operation<Envelope>>, receive: Option<&Operation<Envelope>>) {
        let (received, receiver) = (&mut self.received, self.process);
        let Some(&Operation { what: envelope, .. }) = send.or(receive) else { return };
        if !self.trace.filter.has_message(envelope.time, sender, receiver) {
            return;
        }
        match (send, receive) {
            (None, _) => received.unmatched_receives += 1,
            (_, None) => received.unmatched_sends += 1,
            (_, Some(receive)) => {
                received.backward += u64::from(receive.what.time < envelope.time);
                if envelope.kind != NONE {
                    *received.by_kind.entry(envelope.kind).or_default() += 1;
                    let answer = envelope.stealing.filter(|&role| role != Stealing::Request);
                    answer.into_iter().for_each(|role| received.steals.add(receive.what.time, sender, role));
                }
            }
        }
        if let Some(messages) = &mut self.messages {
            let end =
                |end: &Operation<Envelope>| End { location: end.location, number: end.number, time: end.what.time };
            messages.push(Message { sender, receiver, send: send.map(end), receive: receive.map(end), envelope });
        }
    }
}

/// Joins the lists of a process's threads.
fn in_posting_order(mut lists: Vec<Ends>) -> Ends {
    lists.retain(|list| !list.is_empty());
    if lists.len() <= 1 {
        return lists.pop().unwrap_or_default();
    }
    let mut all: Ends = lists.into_iter().flatten().collect();
    all.sort_by_key(|end| if end.posted.exists() { end.posted.start } else { end.what.time });
    all
}
