//! Parses an archive from the output of `otf2-print`.

use regex::Regex;
use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
    process::Command,
    sync::LazyLock,
};

/// A line of `otf2-print`: an event, or a definition whose id is in `location`.
#[derive(Clone, Debug)]
pub struct Event {
    pub kind: String,
    pub location: u64,
    pub time: u64,
    pub text: String,
}

impl Event {
    fn after(&self, field: &str) -> Option<&str> {
        Some(self.text.split_once(&format!("{field}: "))?.1)
    }

    #[track_caller]
    pub fn word(&self, field: &str) -> &str {
        self.after(field).and_then(|rest| rest.split([',', ' ']).next()).expect(field)
    }

    #[track_caller]
    pub fn number(&self, field: &str) -> u64 {
        self.word(field).parse().unwrap()
    }

    /// The name of the definition that a field refers to.
    #[track_caller]
    pub fn name(&self, field: &str) -> &str {
        self.after(field).and_then(|rest| rest.strip_prefix('"')?.split_once("\" <")).expect(field).0
    }

    /// The id of the definition that a field refers to.
    pub fn id(&self, field: &str) -> Option<u64> {
        self.after(field)
            .filter(|rest| !rest.starts_with("UNDEFINED"))?
            .split_once("\" <")?
            .1
            .split_once('>')?
            .0
            .parse()
            .ok()
    }

    pub fn attribute(&self, name: &str) -> Option<u64> {
        self.text.split_once(&format!("(\"{name}\" <"))?.1.split_once(')')?.0.rsplit(' ').next()?.parse().ok()
    }

    pub fn text_attribute(&self, name: &str) -> Option<&str> {
        Some(self.text.split_once(&format!("(\"{name}\" <"))?.1.split_once("STRING; \"")?.1.split_once("\" <")?.0)
    }

    /// The low 32 bits of a location id are its process, and the high bits its thread.
    pub fn process(&self) -> u64 {
        self.location & u64::from(u32::MAX)
    }

    /// The event's text without ids, callers and location names, for comparing with a literal.
    pub fn plain(&self) -> String {
        static NOISE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#" ADDITIONAL ATTRIBUTES: \("Caller".*| \("[^"]*" <\d+>\)| <\d+>|Region: |""#).unwrap()
        });
        format!("{} {}", self.kind, NOISE.replace_all(&self.text, "")).trim().into()
    }
}

pub struct Archive {
    pub definitions: Vec<Event>,
    /// All events but the samples.
    pub events: Vec<Event>,
    pub samples: Vec<Event>,
    /// The location groups in each communicator's one or two groups. `MPI_COMM_SELF` has an empty one.
    pub(crate) comms: HashMap<u64, Vec<Vec<u64>>>,
}

fn print(options: &[&str], anchor: &Path) -> String {
    let output = Command::new("otf2-print").args(options).arg(anchor).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

fn parse(listing: &str, has_times: bool) -> Vec<Event> {
    let mut events: Vec<Event> = vec![];
    for line in listing.lines() {
        let mut rest = line;
        let mut word = || {
            let (word, after) = rest.trim_start().split_once(' ').unwrap_or((rest.trim_start(), ""));
            rest = after;
            word
        };
        let kind = word();
        let location = word().parse();
        let time = if has_times { word().parse() } else { Ok(0) };
        match (location, time) {
            (Ok(location), Ok(time)) => {
                events.push(Event { kind: kind.into(), location, time, text: rest.trim().into() })
            }
            _ if kind == "ADDITIONAL" => events.last_mut().unwrap().text += &format!(" {}", line.trim()),
            _ => {}
        }
    }
    events
}

impl Archive {
    /// Panics unless the archive passes all checks.
    pub fn read(anchor: &Path) -> Self {
        print(&["--silent", "-Werror"], anchor);
        let definitions = parse(&print(&["-G"], anchor), false);
        let is_sample = |event: &Event| event.text.starts_with("Parameter: \"Sample: ");
        let (samples, events) = parse(&print(&[], anchor), true).into_iter().partition(is_sample);
        let member = Regex::new(r"<(\d+)>\)").unwrap();
        let members =
            |group: &Event| member.captures_iter(&group.text).map(|found| found[1].parse().unwrap()).collect();
        let groups = definitions.iter().filter(|definition| definition.kind == "GROUP");
        let groups: HashMap<u64, Vec<u64>> = groups.map(|group| (group.location, members(group))).collect();
        let sides = |comm: &Event| {
            ["Group", "Group A", "Group B"].iter().filter_map(|field| Some(groups[&comm.id(field)?].clone())).collect()
        };
        let comms = definitions.iter().filter(|definition| matches!(&*definition.kind, "COMM" | "INTER_COMM"));
        let archive =
            Self { comms: comms.map(|comm| (comm.location, sides(comm))).collect(), definitions, events, samples };
        archive.check();
        archive
    }

    pub fn defined<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Event> {
        self.definitions.iter().filter(move |definition| definition.kind == kind)
    }

    pub fn all<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Event> {
        self.events.iter().filter(move |event| event.kind == kind)
    }

    pub fn processes(&self) -> Vec<&str> {
        self.defined("LOCATION_GROUP").map(|group| group.name("Name")).collect()
    }

    pub fn calls(&self, region: &str) -> usize {
        self.all("ENTER").filter(|event| event.name("Region") == region).count()
    }

    /// The regions that a location enters, in order.
    pub fn regions(&self, location: u64) -> Vec<&str> {
        self.all("ENTER").filter(|event| event.location == location).map(|event| event.name("Region")).collect()
    }

    /// One line for each of a location's events whose kind starts with one of `prefixes`.
    pub fn listing(&self, location: u64, prefixes: &[&str]) -> String {
        let is_wanted =
            |event: &&Event| event.location == location && prefixes.iter().any(|kind| event.kind.starts_with(kind));
        self.events.iter().filter(is_wanted).map(|event| event.plain() + "\n").collect()
    }

    /// The number of messages and bytes, by sender and receiver.
    pub fn traffic(&self) -> BTreeMap<(u64, u64), (u64, u64)> {
        let mut traffic = BTreeMap::new();
        for send in self.all("MPI_SEND").chain(self.all("MPI_ISEND")) {
            let (messages, bytes) = traffic.entry((send.process(), self.peer(send))).or_insert((0, 0));
            (*messages, *bytes) = (*messages + 1, *bytes + send.number("Length"));
        }
        traffic
    }

    /// The groups of an event's communicator: first the process's own, then the remote group if there is one.
    pub(crate) fn groups_of(&self, event: &Event) -> Vec<Vec<u64>> {
        let mut sides = self.comms[&event.id("Communicator").unwrap()].clone();
        if sides[0].is_empty() {
            sides[0].push(event.process());
        }
        sides.sort_by_key(|side| !side.contains(&event.process()));
        sides
    }

    pub(crate) fn peer(&self, message: &Event) -> u64 {
        self.groups_of(message).last().unwrap()[message.peer_rank() as usize]
    }
}
