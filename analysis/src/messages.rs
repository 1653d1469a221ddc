//! Pairs sends with receives. MPI keeps the messages of one sender, communicator and tag in the order of posting.

use crate::trace::{End, NONE, Trace};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// A location, and a place among its sends or its receives.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub location: u32,
    pub nth: u32,
}

#[derive(Clone, Copy)]
pub struct Message {
    pub send: Place,
    pub receive: Place,
}

impl Trace {
    #[inline]
    pub fn send(&self, place: Place) -> &End {
        &self.timelines[place.location as usize].sends[place.nth as usize]
    }

    #[inline]
    pub fn receive(&self, place: Place) -> &End {
        &self.timelines[place.location as usize].receives[place.nth as usize]
    }

    /// A process's sends or receives that have a peer, over all its threads.
    fn ends(&self, process: usize, of: fn(&crate::trace::Timeline) -> &[End]) -> Vec<Place> {
        let (mut all, mut threads) = (vec![], 0);
        for location in self.definitions.processes[process].locations.clone() {
            let ends = of(&self.timelines[location as usize]);
            all.extend((0..).zip(ends).filter(|(_, end)| end.peer != NONE).map(|(nth, _)| Place { location, nth }));
            threads += u32::from(!ends.is_empty());
        }
        if threads > 1 {
            all.sort_by_key(|place| {
                let timeline = &self.timelines[place.location as usize];
                let end = of(timeline)[place.nth as usize];
                timeline.states.get(end.posted as usize).map_or(end.time, |state| state.start)
            });
        }
        all
    }
}

/// By the receiving process, and there in the order of posting.
pub fn pair(trace: &Trace) -> Vec<Vec<Message>> {
    let processes = trace.definitions.processes.len();
    let by_receiver = |sender| {
        let mut lanes: FxHashMap<u32, Vec<Place>> = FxHashMap::default();
        trace
            .ends(sender, |timeline| &timeline.sends)
            .into_iter()
            .for_each(|send| lanes.entry(trace.send(send).peer).or_default().push(send));
        lanes
    };
    let lanes: Vec<_> = (0..processes).into_par_iter().map(by_receiver).collect();
    let receive_all = |receiver: usize| {
        let (mut unread, mut overtaken) = (FxHashMap::default(), FxHashMap::<_, VecDeque<Place>>::default());
        let find_send = |receive: Place| {
            let &End { peer, comm, tag, .. } = trace.receive(receive);
            if let Some(send) = overtaken.get_mut(&(peer, comm, tag)).and_then(VecDeque::pop_front) {
                return Some(Message { send, receive });
            }
            let lane = || lanes[peer as usize].get(&(receiver as u32)).map_or(&[][..], Vec::as_slice).iter();
            for &send in unread.entry(peer).or_insert_with(lane) {
                let end = trace.send(send);
                if (end.comm, end.tag) == (comm, tag) {
                    return Some(Message { send, receive });
                }
                overtaken.entry((peer, end.comm, end.tag)).or_default().push_back(send);
            }
            None
        };
        trace.ends(receiver, |timeline| &timeline.receives).into_iter().filter_map(find_send).collect()
    };
    (0..processes).into_par_iter().map(receive_all).collect()
}
