//! Queries on an archive's regions, tasks and metrics.

use crate::{Archive, Event};
use std::{collections::HashMap, time::Duration};

/// A visit to a region: an Enter and its Leave.
#[derive(Debug)]
pub struct Span<'a> {
    pub name: &'a str,
    pub enter: &'a Event,
    pub leave: &'a Event,
    /// The enclosing regions, outermost first.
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
    /// The visits to regions whose names start with `prefix`, in the order in which they end.
    pub fn spans(&self, prefix: &str) -> Vec<Span<'_>> {
        let mut open = HashMap::<u64, Vec<&Event>>::new();
        let mut spans = vec![];
        for event in self.events.iter().filter(|event| matches!(&*event.kind, "ENTER" | "LEAVE")) {
            let open = open.entry(event.location).or_default();
            let name = event.name("Region");
            if event.kind == "ENTER" {
                open.push(event);
            } else if let Some(enter) = open.pop().filter(|_| name.starts_with(prefix)) {
                let around = open.iter().map(|outer| outer.name("Region")).collect();
                spans.push(Span { name, enter, leave: event, around });
            }
        }
        spans
    }

    /// A location's regions as `outer[first second]`. A `!` follows a region that was unwound, and a `?` one whose end
    /// was not seen.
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

    /// The first location whose name starts with `prefix`.
    #[track_caller]
    pub fn thread(&self, prefix: &str) -> u64 {
        self.defined("LOCATION").find(|location| location.name("Name").starts_with(prefix)).expect(prefix).location
    }

    /// The time from an event to the next one on its location.
    pub fn gap_after(&self, event: &Event) -> Duration {
        let mut later = self.events.iter().filter(|other| other.location == event.location);
        Duration::from_nanos(later.find(|other| other.time > event.time).unwrap().time - event.time)
    }

    #[track_caller]
    pub fn region(&self, name: &str) -> &Event {
        self.defined("REGION").find(|region| region.name("Name") == name).expect(name)
    }

    /// The values of the metric `name` on a location.
    pub fn metric(&self, location: u64, name: &str) -> Vec<f64> {
        let value = |event: &Event| {
            event.text.split_once(&format!("(\"{name}\" <"))?.1.split_once(')')?.0.rsplit(' ').next()?.parse().ok()
        };
        self.all("METRIC").filter(|event| event.location == location).filter_map(value).collect()
    }
}
