//! Each Enter with its Leave.

use crate::{Archive, Event};
use std::{collections::HashMap, time::Duration};

#[derive(Debug)]
pub struct Span<'a> {
    pub name: &'a str,
    pub enter: &'a Event,
    pub leave: &'a Event,
    /// The regions around it, outermost first.
    pub around: Vec<&'a str>,
}

impl Span<'_> {
    pub fn length(&self) -> Duration {
        Duration::from_nanos(self.leave.time - self.enter.time)
    }

    pub fn is_marked(&self, attribute: &str) -> bool {
        self.leave.attribute(attribute).is_some()
    }
}

impl Archive {
    /// Those of the regions whose names start so, in the order in which they end.
    pub fn spans(&self, start: &str) -> Vec<Span<'_>> {
        let (mut open, mut spans) = (HashMap::<u64, Vec<&Event>>::new(), vec![]);
        for event in self.events.iter().filter(|event| matches!(&*event.kind, "ENTER" | "LEAVE")) {
            let (open, name) = (open.entry(event.location).or_default(), event.name("Region"));
            if event.kind == "ENTER" {
                open.push(event);
            } else if let Some(enter) = open.pop().filter(|_| name.starts_with(start)) {
                let around = open.iter().map(|outer| outer.name("Region")).collect();
                spans.push(Span { name, enter, leave: event, around });
            }
        }
        spans
    }

    /// A location's regions as `outer[first second]`. A `!` follows one that was unwound, a `?` one not seen to end.
    pub fn outline(&self, location: u64) -> String {
        let mut text = String::new();
        for event in self.events.iter().filter(|event| event.location == location) {
            match &*event.kind {
                "ENTER" => text += &format!(" {}[", event.name("Region")),
                "LEAVE" if event.attribute("Unwound").is_some() => text += "]!",
                "LEAVE" if event.attribute("EndUnseen").is_some() => text += "]?",
                "LEAVE" => text += "]",
                "MEASUREMENT_ON_OFF" => text += &format!(" {}", event.word("Mode")),
                _ => {}
            }
        }
        text.replace("[]", "").replace("[ ", "[").trim().into()
    }

    /// Each task's Enter, with the ids of its predecessors.
    pub fn tasks(&self) -> Vec<(&Event, Vec<u64>)> {
        let (mut tasks, mut latest) = (vec![], HashMap::new());
        for event in &self.events {
            if event.attribute("TaskId").is_some() {
                latest.insert(event.location, tasks.len());
                tasks.push((event, vec![]));
            } else if event.kind == "PARAMETER_UINT64" {
                tasks[latest[&event.location]].1.push(event.number("Value"));
            }
        }
        tasks.sort_by_key(|(enter, _)| enter.attribute("TaskId"));
        tasks
    }

    /// The first location whose name starts so.
    #[track_caller]
    pub fn thread(&self, start: &str) -> u64 {
        self.defined("LOCATION").find(|location| location.name("Name").starts_with(start)).expect(start).location
    }

    /// The time from an event to its location's next.
    pub fn gap_after(&self, event: &Event) -> Duration {
        let mut later = self.events.iter().filter(|other| other.location == event.location);
        Duration::from_nanos(later.find(|other| other.time > event.time).unwrap().time - event.time)
    }

    #[track_caller]
    pub fn region(&self, name: &str) -> &Event {
        self.defined("REGION").find(|region| region.name("Name") == name).expect(name)
    }

    /// The values that a location's Metric events give this name.
    pub fn metric(&self, location: u64, name: &str) -> Vec<f64> {
        let value = |event: &Event| {
            event.text.split_once(&format!("(\"{name}\" <"))?.1.split_once(')')?.0.rsplit(' ').next()?.parse().ok()
        };
        self.all("METRIC").filter(|event| event.location == location).filter_map(value).collect()
    }
}
