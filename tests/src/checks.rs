//! The invariants of every archive, however its job ended.

use crate::{Archive, Event};
use std::collections::HashMap;

impl Archive {
    pub(crate) fn check(&self) {
        for location in self.defined("LOCATION") {
            let events: Vec<&Event> = self.events.iter().filter(|event| event.location == location.location).collect();
            let samples: Vec<_> = self.samples.iter().filter(|sample| sample.location == location.location).collect();
            let is_inside = |sample: &&Event| (events[0].time..=events[events.len() - 1].time).contains(&sample.time);
            assert!(samples.iter().all(|sample| is_inside(sample) && sample.text.contains("CALLING_CONTEXT; ")));
            assert_eq!((events.len() + samples.len()) as u64, location.number("# Events"));
            check_location(&events);
        }
        let ordered = self.in_posting_order();
        self.check_messages(&ordered);
        self.check_collectives(&ordered);
    }

    fn check_messages(&self, ordered: &[&Event]) {
        let mut channels: HashMap<_, [Vec<&Event>; 2]> = HashMap::new();
        for &event in ordered.iter().filter(|event| event.is_send() || event.is_receive()) {
            let mut ends = [event.process(), self.peer(event)];
            ends.rotate_left(event.is_receive().into());
            let channel = channels.entry((ends, event.id("Communicator"), event.number("Tag"))).or_default();
            channel[usize::from(event.is_receive())].push(event);
        }
        for (channel, [sends, receives]) in channels {
            assert_eq!(sends.len(), receives.len(), "{channel:?} has a message with one end");
            for (send, receive) in sends.into_iter().zip(receives) {
                assert!(
                    send.number("Length") == receive.number("Length") && send.time <= receive.time,
                    "{send:?} {receive:?}"
                );
            }
        }
    }

    fn check_collectives(&self, ordered: &[&Event]) {
        let mut seen: HashMap<(u64, u64), Vec<&str>> = HashMap::new();
        for event in ordered.iter().filter(|event| event.is_collective()) {
            seen.entry((event.id("Communicator").unwrap(), event.process())).or_default().push(event.word("Operation"));
        }
        for (&(comm, _), operations) in &seen {
            for &member in self.comms[&comm].iter().flatten() {
                assert_eq!(seen.get(&(comm, member)), Some(operations), "members of communicator {comm} disagree");
            }
        }
    }
}

fn check_location(events: &[&Event]) {
    let [first, inner @ .., last] = events else { return assert!(events.is_empty()) };
    let frame =
        if first.location >> 32 == 0 { ["PROGRAM_BEGIN", "PROGRAM_END"] } else { ["THREAD_BEGIN", "THREAD_END"] };
    assert_eq!([&first.kind, &last.kind], frame);
    let mut open = vec![];
    for event in inner {
        match &*event.kind {
            "ENTER" => open.push(event.name("Region")),
            "LEAVE" => assert_eq!(open.pop(), Some(event.name("Region"))),
            "MPI_COLLECTIVE_BEGIN" => open.push("a collective"),
            "MPI_COLLECTIVE_END" => assert_eq!(open.pop(), Some("a collective")),
            "THREAD_FORK" => open.push("a fork"),
            "THREAD_JOIN" => assert_eq!(open.pop(), Some("a fork")),
            "THREAD_TEAM_BEGIN" => open.push(event.name("Thread Team")),
            "THREAD_TEAM_END" => assert_eq!(open.pop(), Some(event.name("Thread Team"))),
            "THREAD_ACQUIRE_LOCK" | "THREAD_RELEASE_LOCK" => {}
            "THREAD_CREATE" | "THREAD_WAIT" | "MEASUREMENT_ON_OFF" | "METRIC" | "PARAMETER_STRING" => {}
            _ => assert!(!open.is_empty(), "{event:?} lies outside every region"),
        }
    }
    assert_eq!(open, [""; 0]);
}
