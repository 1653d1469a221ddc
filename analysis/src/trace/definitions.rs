//! The global definitions. Other tracers' may be sparse, out of order, or given once for each process.

use super::NONE;
use anyhow::Result;
use indexmap::IndexMap;
use rtrace_otf2::{
    CommRef, GroupRef, GroupType, LocationGroupRef, LocationRef, Paradigm, RegionRole, StringRef,
    read::{Definition, Reader},
};
use rustc_hash::FxHashMap;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Style {
    Function,
    Mpi,
    Task,
    Iteration,
    /// The thread waits for others, or its runtime or the kernel is at work.
    Overhead,
}

#[derive(Clone)]
pub struct Region {
    pub name: String,
    pub style: Style,
    pub lifecycle: Option<Lifecycle>,
    pub file: Option<String>,
    pub line: u32,
}

/// A call that starts or ends MPI. `MPI_Initialized` and `MPI_Finalized` only ask.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifecycle {
    Init,
    Finalize,
    SessionInit,
    SessionFinalize,
}

impl Lifecycle {
    /// Other tracers may have Fortran's names.
    pub fn of(name: &str) -> Option<Self> {
        let calls = [
            ("MPI_Init", Self::Init),
            ("MPI_Init_thread", Self::Init),
            ("MPI_Finalize", Self::Finalize),
            ("MPI_Session_init", Self::SessionInit),
            ("MPI_Session_finalize", Self::SessionFinalize),
        ];
        let name = name.trim_end_matches('_');
        calls.into_iter().find(|(call, _)| call.eq_ignore_ascii_case(name)).map(|(_, lifecycle)| lifecycle)
    }
}

/// MPI's ranks come first, in their order.
pub struct Process {
    pub name: String,
    pub node: String,
    pub is_rank: bool,
    pub creator: Option<u32>,
    pub locations: std::ops::Range<u32>,
}

pub struct Location {
    pub id: LocationRef,
    pub name: String,
    pub process: u32,
    pub events: u64,
}

pub struct Counter {
    pub name: String,
    pub unit: String,
    pub scale: f64,
}

#[derive(Default)]
pub struct Definitions {
    pub nanoseconds_a_tick: f64,
    pub first_tick: u64,
    /// The length of the run.
    pub ticks: u64,
    pub strings: FxHashMap<u32, String>,
    pub processes: Vec<Process>,
    /// By process.
    pub locations: Vec<Location>,
    /// Those of one name and style are one. The first stands for all that are not defined.
    pub regions: Vec<Region>,
    pub region_numbers: FxHashMap<u32, u32>,
    /// The process that each rank is, for one group or two. A communicator of each process to itself has none.
    comms: FxHashMap<CommRef, Vec<Vec<u32>>>,
    pub counters: Vec<Counter>,
    /// The counters that each metric's values are of.
    pub metrics: FxHashMap<u32, Vec<u32>>,
    pub attributes: FxHashMap<String, u32>,
    pub predecessor: Option<u32>,
}

struct Group {
    paradigm: Paradigm,
    has_global_ranks: bool,
    members: Vec<u64>,
}

/// As they are in the file.
#[derive(Default)]
struct Raw {
    nodes: FxHashMap<u32, StringRef>,
    processes: IndexMap<LocationGroupRef, (StringRef, u32, LocationGroupRef)>,
    locations: IndexMap<LocationRef, (StringRef, u64, LocationGroupRef)>,
    regions: Vec<(u32, StringRef, RegionRole, Paradigm, StringRef, u32)>,
    ranks: FxHashMap<Paradigm, Vec<u64>>,
    groups: FxHashMap<GroupRef, Group>,
    comms: Vec<(CommRef, GroupRef, Option<GroupRef>)>,
    members: IndexMap<u32, (StringRef, StringRef, f64)>,
    metrics: FxHashMap<u32, Vec<u32>>,
    instances: Vec<(u32, u32)>,
    attributes: Vec<(u32, StringRef)>,
    parameters: Vec<(u32, StringRef)>,
}

impl Definitions {
    pub fn read(reader: &Reader) -> Result<Self> {
        let (mut all, mut raw) = (Self { nanoseconds_a_tick: 1.0, ..Self::default() }, Raw::default());
        reader.definitions(|definition| match definition {
            Definition::Clock { ticks_per_second, offset, length } => {
                all.ticks = length;
                (all.nanoseconds_a_tick, all.first_tick) = (1e9 / ticks_per_second.max(1) as f64, offset);
            }
            Definition::String(id, text) => _ = all.strings.insert(id.0, text.to_string_lossy().into()),
            Definition::Attribute(id, name) => raw.attributes.push((id.0, name)),
            Definition::Parameter(id, name) => raw.parameters.push((id.0, name)),
            Definition::Node(id, name) => _ = raw.nodes.insert(id.0, name),
            Definition::Process { id, name, node, creator } => _ = raw.processes.insert(id, (name, node.0, creator)),
            Definition::Location { id, name, events, process } => _ = raw.locations.insert(id, (name, events, process)),
            Definition::Region { id, name, role, paradigm, file, line } => {
                raw.regions.push((id.0, name, role, paradigm, file, line))
            }
            Definition::Group { kind: GroupType::LOCATIONS, paradigm, members, .. } => {
                _ = raw.ranks.insert(paradigm, members.into())
            }
            Definition::Group { id, kind: GroupType::MEMBERS, paradigm, has_global_ranks, members } => {
                raw.groups.insert(id, Group { paradigm, has_global_ranks, members: members.into() });
            }
            Definition::Group { .. } => {}
            Definition::Comm(id, first, second) => raw.comms.push((id, first, second)),
            Definition::MetricMember { id, name, unit, scale } => _ = raw.members.insert(id.0, (name, unit, scale)),
            Definition::Metric(id, members) => _ = raw.metrics.insert(id.0, members.into()),
            Definition::MetricInstance(id, class) => raw.instances.push((id.0, class.0)),
        })?;
        all.add_processes(&mut raw);
        all.add_comms(&raw);
        all.add_regions(&raw);
        all.add_counters(&raw);
        all.attributes = raw.attributes.iter().map(|&(id, name)| (all.text(name), id)).collect();
        all.predecessor = raw.parameters.iter().find(|&&(_, name)| all.text(name) == "Predecessor").map(|&(id, _)| id);
        Ok(all)
    }

    pub fn text(&self, id: StringRef) -> String {
        self.strings.get(&id.0).cloned().unwrap_or_default()
    }

    /// The processes that a member's ranks in this communicator stand for; `None` if it is alone in it.
    pub fn peers(&self, comm: CommRef, process: u32) -> Option<&[u32]> {
        match &self.comms.get(&comm)?[..] {
            [own, other] if own.contains(&process) => Some(other),
            sides => sides.first().map(Vec::as_slice),
        }
    }

    /// As a sentence has it.
    pub fn process_name(&self, process: u32) -> String {
        match &self.processes[process as usize] {
            Process { name, .. } if name.starts_with("MPI Rank") => name.replacen("MPI Rank", "rank", 1),
            Process { is_rank: true, .. } => format!("rank {process}"),
            Process { name, .. } => name.clone(),
        }
    }

    pub fn location_name(&self, location: u32) -> String {
        let Location { name, process, .. } = &self.locations[location as usize];
        let is_first = self.processes[*process as usize].locations.start == location;
        if is_first { self.process_name(*process) } else { format!("{}, {name}", self.process_name(*process)) }
    }

    fn add_processes(&mut self, raw: &mut Raw) {
        let ranks = raw.ranks.get(&Paradigm::MPI).into_iter().flatten();
        let ranks: FxHashMap<_, _> =
            ranks.zip(0..).filter_map(|(&id, rank)| Some((raw.locations.get(&LocationRef(id))?.2, rank))).collect();
        for &(.., process) in raw.locations.values() {
            raw.processes.entry(process).or_insert((StringRef::NONE, NONE, LocationGroupRef::NONE));
        }
        raw.processes.sort_by_key(|id, _| ranks.get(id).copied().unwrap_or(NONE));
        let number = |id: &LocationGroupRef| raw.processes.get_index_of(id).map(|at| at as u32);
        let location = |(&id, &(name, events, process))| Location {
            id,
            name: self.text(name),
            process: number(&process).unwrap_or(0),
            events,
        };
        self.locations = raw.locations.iter().map(location).collect();
        self.locations.sort_by_key(|location| location.process);
        let first = |process: u32| self.locations.partition_point(|location| location.process < process) as u32;
        let process = |(at, (id, &(name, node, creator)))| Process {
            name: self.text(name),
            node: raw.nodes.get(&node).map(|&name| self.text(name)).unwrap_or_default(),
            is_rank: ranks.contains_key(id),
            creator: number(&creator),
            locations: first(at)..first(at + 1),
        };
        self.processes = (0..).zip(&raw.processes).map(process).collect();
    }

    fn add_comms(&mut self, raw: &Raw) {
        let owners: FxHashMap<_, _> = self.locations.iter().map(|location| (location.id.0, location.process)).collect();
        let side = |id: GroupRef| {
            let group = raw.groups.get(&id)?;
            let (all, owner) = (raw.ranks.get(&group.paradigm)?, |id: Option<&u64>| {
                id.and_then(|id| owners.get(id)).copied().unwrap_or(NONE)
            });
            Some(match group.has_global_ranks {
                true => all.iter().map(Some).map(owner).collect(),
                false => group.members.iter().map(|&member| owner(all.get(member as usize))).collect(),
            })
        };
        self.comms = raw
            .comms
            .iter()
            .map(|&(id, first, second)| (id, [first].into_iter().chain(second).filter_map(side).collect()))
            .collect();
    }

    fn add_regions(&mut self, raw: &Raw) {
        let mut numbers = FxHashMap::default();
        self.regions.push(Region {
            name: "undefined region".into(),
            style: Style::Function,
            lifecycle: None,
            file: None,
            line: 0,
        });
        for &(id, name, role, paradigm, file, line) in &raw.regions {
            let name = self.text(name);
            let style = match role {
                _ if paradigm == Paradigm::MPI
                    || name.get(..4).is_some_and(|start| start == "MPI_" || start == "mpi_" && name.ends_with('_')) =>
                {
                    Style::Mpi
                }
                RegionRole::TASK => Style::Task,
                RegionRole::LOOP if paradigm != Paradigm::OPEN_MP => Style::Iteration,
                RegionRole::ARTIFICIAL | RegionRole::BARRIER | RegionRole::IMPLICIT_BARRIER => Style::Overhead,
                _ => Style::Function,
            };
            let file = Some(self.text(file)).filter(|_| line > 0);
            let number = *numbers.entry((name.clone(), style)).or_insert_with(|| {
                let lifecycle = Lifecycle::of(&name).filter(|_| style == Style::Mpi);
                self.regions.push(Region { name, style, lifecycle, file, line });
                self.regions.len() as u32 - 1
            });
            self.region_numbers.insert(id, number);
        }
    }

    fn add_counters(&mut self, raw: &Raw) {
        self.counters = raw
            .members
            .values()
            .map(|&(name, unit, scale)| Counter { name: self.text(name), unit: self.text(unit), scale })
            .collect();
        let counters = |class: &u32| -> Option<Vec<u32>> {
            raw.metrics.get(class)?.iter().map(|member| Some(raw.members.get_index_of(member)? as u32)).collect()
        };
        let all = raw.metrics.keys().map(|&id| (id, id)).chain(raw.instances.iter().copied());
        self.metrics = all.filter_map(|(id, class)| Some((id, counters(&class)?))).collect();
    }
}
