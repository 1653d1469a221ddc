//! Message matching. MPI delivers the messages of one sender, communicator and tag in the order of posting, so the nth
//! such send belongs to the nth such receive.

use crate::trace::{EndRef, MessageEnd, NONE, Timeline, Trace};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

#[derive(Clone, Copy)]
pub struct Message {
    pub send: EndRef,
    pub receive: EndRef,
}

/// Returns the matched messages of each receiving process, in the order in which it posted the receives.
pub fn match_all(trace: &Trace) -> Vec<Vec<Message>> {
    let processes = trace.definitions.processes.len();
    let by_receiver = |sender| {
        let mut send_queues: FxHashMap<u32, Vec<EndRef>> = FxHashMap::default();
        in_posting_order(trace, sender, |timeline| &timeline.sends)
            .into_iter()
            .for_each(|send| send_queues.entry(trace.send(send).peer).or_default().push(send));
        send_queues
    };
    let send_queues: Vec<_> = (0..processes).into_par_iter().map(by_receiver).collect();
    let receive_all = |receiver: usize| {
        // For each sender, the sends that no receive has looked at yet. A send that is passed over because its
        // communicator or tag differs waits in `overtaken`.
        let mut unread = FxHashMap::default();
        let mut overtaken = FxHashMap::<_, VecDeque<EndRef>>::default();
        let find_send = |receive: EndRef| {
            let &MessageEnd { peer, comm, tag, .. } = trace.receive(receive);
            if let Some(send) = overtaken.get_mut(&(peer, comm, tag)).and_then(VecDeque::pop_front) {
                return Some(Message { send, receive });
            }
            let queue = || send_queues[peer as usize].get(&(receiver as u32)).map_or(&[][..], Vec::as_slice).iter();
            for &send in unread.entry(peer).or_insert_with(queue) {
                let end = trace.send(send);
                if (end.comm, end.tag) == (comm, tag) {
                    return Some(Message { send, receive });
                }
                overtaken.entry((peer, end.comm, end.tag)).or_default().push_back(send);
            }
            None
        };
        in_posting_order(trace, receiver, |timeline| &timeline.receives).into_iter().filter_map(find_send).collect()
    };
    (0..processes).into_par_iter().map(receive_all).collect()
}

/// A process's sends or receives that have a peer, over all its threads. `of` chooses which.
fn in_posting_order(trace: &Trace, process: usize, of: fn(&Timeline) -> &[MessageEnd]) -> Vec<EndRef> {
    let (mut all, mut threads) = (vec![], 0);
    for location in trace.definitions.processes[process].locations.clone() {
        let ends = of(&trace.timelines[location as usize]);
        all.extend((0..).zip(ends).filter(|(_, end)| end.peer != NONE).map(|(nth, _)| EndRef { location, nth }));
        threads += u32::from(!ends.is_empty());
    }
    if threads > 1 {
        all.sort_by_key(|end_ref| {
            let timeline = &trace.timelines[end_ref.location as usize];
            let end = of(timeline)[end_ref.nth as usize];
            timeline.states.get(end.posted as usize).map_or(end.time, |state| state.start)
        });
    }
    all
}
