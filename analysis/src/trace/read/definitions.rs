//! Builds [`Definitions`] from an archive's global definitions. Other tracers may write them with sparse ids, out of
//! order, or once for each process, so references are resolved only after all have been read.

use super::stacks::{RawRegion, RawStacks};
use crate::trace::{
    definitions::{Counter, Definitions, Lifecycle, Location, Process, Region, RegionKind, Scheduling},
    files::File,
    gpu::{Device, Direction},
    index::NONE,
    role::Role,
    sample::SampleKind,
};
use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use rtrace_otf2::{
    CommRef, FileRef, GroupRef, GroupType, IoHandleRef, IoParadigmRef, LocationGroupRef, LocationRef, Paradigm,
    RegionRole, StringRef,
    read::{Definition, Reader},
};
use rustc_hash::FxHashMap;

struct Group {
    paradigm: Paradigm,
    has_global_ranks: bool,
    members: Vec<u64>,
}

/// The definitions as they are in the file, before references are resolved.
#[derive(Default)]
struct Raw {
    nodes: FxHashMap<u32, StringRef>,
    processes: IndexMap<LocationGroupRef, (StringRef, u32, LocationGroupRef)>,
    locations: IndexMap<LocationRef, (StringRef, u64, LocationGroupRef)>,
    /// Each with its name and its creator.
    accelerators: IndexMap<LocationGroupRef, (StringRef, LocationGroupRef)>,
    /// Each with the group that the archive puts it in.
    streams: FxHashMap<LocationRef, LocationGroupRef>,
    regions: Vec<(u32, StringRef, RegionRole, Paradigm, StringRef, u32)>,
    ranks: FxHashMap<Paradigm, Vec<u64>>,
    groups: FxHashMap<GroupRef, Group>,
    comms: Vec<(CommRef, GroupRef, Option<GroupRef>)>,
    members: IndexMap<u32, (StringRef, StringRef, f64, bool)>,
    metrics: FxHashMap<u32, Vec<u32>>,
    instances: Vec<(u32, u32)>,
    attributes: Vec<(u32, StringRef)>,
    parameters: Vec<(u32, StringRef)>,
    properties: Vec<(LocationRef, StringRef, u64)>,
    stacks: RawStacks,
    files: FxHashMap<FileRef, StringRef>,
    interfaces: FxHashMap<IoParadigmRef, StringRef>,
    handles: Vec<(IoHandleRef, FileRef, IoParadigmRef)>,
}

pub fn read(reader: &Reader) -> Result<Definitions> {
    let mut all = Definitions { nanoseconds_per_tick: 1.0, ..Definitions::default() };
    let mut raw = Raw::default();
    reader.definitions(|definition| match definition {
        Definition::Clock { ticks_per_second, offset, length } => {
            all.ticks = length;
            (all.nanoseconds_per_tick, all.first_tick) = (1e9 / ticks_per_second.max(1) as f64, offset);
        }
        Definition::String(id, text) => _ = all.strings.insert(id.0, text.to_string_lossy().into()),
        Definition::Attribute(id, name) => raw.attributes.push((id.0, name)),
        Definition::Parameter(id, name) => raw.parameters.push((id.0, name)),
        Definition::Node(id, name) => _ = raw.nodes.insert(id.0, name),
        Definition::Process { id, name, node, creator } => _ = raw.processes.insert(id, (name, node.0, creator)),
        Definition::Accelerator(id, name, creator) => _ = raw.accelerators.insert(id, (name, creator)),
        Definition::Location { id, name, events, process, is_stream } => {
            raw.locations.insert(id, (name, events, process));
            raw.streams.extend(is_stream.then_some((id, process)));
        }
        Definition::LocationProperty(location, name, value) => raw.properties.push((location, name, value)),
        Definition::Region { id, name, description, role, paradigm, file, line } => {
            raw.regions.push((id.0, name, role, paradigm, file, line));
            if paradigm == Paradigm::SAMPLING {
                raw.stacks.regions.insert(id, RawRegion { name, description, role, file, line });
            }
        }
        Definition::SourceLine(id, file, line) => raw.stacks.lines.push((id, file, line)),
        Definition::CallingContext { id, region, line, parent } => raw.stacks.contexts.push((id, region, line, parent)),
        Definition::Group { kind: GroupType::LOCATIONS, paradigm, members, .. } => {
            _ = raw.ranks.insert(paradigm, members.into())
        }
        Definition::Group { id, kind: GroupType::MEMBERS, paradigm, has_global_ranks, members } => {
            raw.groups.insert(id, Group { paradigm, has_global_ranks, members: members.into() });
        }
        Definition::Group { .. } => {}
        Definition::Comm(id, first, second) => raw.comms.push((id, first, second)),
        Definition::File(id, name) => _ = raw.files.insert(id, name),
        Definition::IoParadigm(id, name) => _ = raw.interfaces.insert(id, name),
        Definition::IoHandle(id, file, interface, comm) => {
            raw.handles.push((id, file, interface));
            all.shared_files.extend((comm != CommRef::NONE).then_some((id, (file, comm))));
        }
        Definition::MetricMember { id, name, unit, scale, is_total } => {
            _ = raw.members.insert(id.0, (name, unit, scale, is_total))
        }
        Definition::Metric(id, members) => _ = raw.metrics.insert(id.0, members.into()),
        Definition::MetricInstance(id, class) => raw.instances.push((id.0, class.0)),
    })?;
    raw.move_streams_to_their_processes();
    all.add_processes(&mut raw);
    all.add_devices(&raw);
    all.add_comms(&raw);
    all.add_samples(&mut raw);
    all.add_regions(&raw);
    all.add_counters(&raw);
    all.add_files(&raw);
    all.attributes = raw.attributes.iter().map(|&(id, name)| (all.text(name), id)).collect();
    let parameter = |wanted| raw.parameters.iter().find(|&&(_, name)| all.text(name) == wanted).map(|&(id, _)| id);
    [all.predecessor, all.launch_site] = ["Predecessor", "callsite id"].map(parameter);
    Ok(all)
}

/// Other tracers may name a C++ function by its symbol.
fn demangled(name: String) -> String {
    let symbol = name.starts_with("_Z").then(|| cpp_demangle::Symbol::new(&name).ok()).flatten();
    symbol.and_then(|symbol| symbol.demangle(&cpp_demangle::DemangleOptions::new()).ok()).unwrap_or(name)
}

impl Raw {
    /// A context whose creator is unknown becomes a process.
    fn move_streams_to_their_processes(&mut self) {
        for (.., group) in self.locations.values_mut() {
            match self.accelerators.get(group) {
                Some((_, creator)) if self.processes.contains_key(creator) => *group = *creator,
                Some(&(name, _)) => _ = self.processes.insert(*group, (name, NONE, LocationGroupRef::NONE)),
                None => {}
            }
        }
    }
}

impl Definitions {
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
            scheduling: Scheduling::default(),
            device: None,
        };
        self.locations = raw.locations.iter().map(location).collect();
        self.locations.sort_by_key(|location| (location.process, raw.streams.contains_key(&location.id)));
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

    /// Score-P's name of a stream, such as `CUDA[0:7]`, has the device. Otherwise each context counts as one.
    fn add_devices(&mut self, raw: &Raw) {
        let mut devices = IndexSet::new();
        for location in &mut self.locations {
            let Some(group) = raw.streams.get(&location.id) else { continue };
            let named = location.name.split_once(':').filter(|(device, _)| device.contains('['));
            let context = raw.accelerators.get(group).and_then(|(name, _)| self.strings.get(&name.0));
            let name = named.map(|(device, _)| format!("{device}]")).or(context.cloned()).unwrap_or("GPU".into());
            location.device = Some(devices.insert_full(Device { process: location.process, name }).0 as u32);
        }
        self.devices = devices.into_iter().collect();
    }

    fn add_comms(&mut self, raw: &Raw) {
        let owners: FxHashMap<_, _> = self.locations.iter().map(|location| (location.id.0, location.process)).collect();
        let side = |id: GroupRef| {
            let group = raw.groups.get(&id)?;
            let all = raw.ranks.get(&group.paradigm)?;
            let owner = |id: Option<&u64>| id.and_then(|id| owners.get(id)).copied().unwrap_or(NONE);
            Some(match group.has_global_ranks {
                true => all.iter().map(Some).map(owner).collect(),
                false => group.members.iter().map(|&member| owner(all.get(member as usize))).collect(),
            })
        };
        self.groups = raw.groups.keys().filter_map(|&id| Some((id, side(id)?))).collect();
        self.comms = raw
            .comms
            .iter()
            .map(|&(id, first, second)| (id, [first].into_iter().chain(second).filter_map(side).collect()))
            .collect();
    }

    /// Other tracers may write Enter and Leave for sampled functions, so those are regions unless rtrace's samples
    /// refer to them.
    fn add_samples(&mut self, raw: &mut Raw) {
        let kind_of =
            |name: String| SampleKind::ALL.into_iter().find(|kind| name.strip_prefix("Sample: ") == Some(kind.name()));
        self.sample_kinds =
            raw.parameters.iter().filter_map(|&(id, name)| Some((id, kind_of(self.text(name))?))).collect();
        if self.sample_kinds.is_empty() {
            return;
        }
        (self.stacks, self.context_numbers) = raw.stacks.resolve(self);
        raw.regions.retain(|&(_, _, _, paradigm, ..)| paradigm != Paradigm::SAMPLING);
        let numbers: FxHashMap<_, _> = self.locations.iter().map(|location| location.id).zip(0..).collect();
        for &(location, name, value) in &raw.properties {
            let (name, text) = (self.text(name), self.text(StringRef(value as u32)));
            let Some(Location { scheduling, .. }) = numbers.get(&location).map(|&at: &usize| &mut self.locations[at])
            else {
                continue;
            };
            match &*name {
                "RunningTime" => scheduling.running = value,
                "RunQueueTime" => scheduling.run_queue = value,
                "HostProcessors" => scheduling.host_processors = value,
                "Processors" => scheduling.processors = text,
                _ => {}
            }
        }
    }

    fn add_regions(&mut self, raw: &Raw) {
        let mut numbers = FxHashMap::default();
        let plain = |name: &str, role| Region {
            name: name.into(),
            kind: RegionKind::Function,
            lifecycle: None,
            role,
            file: None,
            line: 0,
        };
        self.regions.push(plain("undefined region", Role::Other));
        for direction in Direction::ALL.into_iter().filter(|_| !self.devices.is_empty()) {
            self.region_numbers.insert(direction.region().0, self.regions.len() as u32);
            self.regions.push(plain(direction.name(), Role::Copy));
        }
        for &(id, name, role, paradigm, file, line) in &raw.regions {
            let name = demangled(self.text(name));
            let kind = match role {
                _ if paradigm == Paradigm::MPI
                    || name.get(..4).is_some_and(|start| start == "MPI_" || start == "mpi_" && name.ends_with('_')) =>
                {
                    RegionKind::Mpi
                }
                RegionRole::TASK => RegionKind::Task,
                RegionRole::FILE_IO | RegionRole::FILE_METADATA => RegionKind::Io,
                RegionRole::POINT_TO_POINT if paradigm == Paradigm::NONE => RegionKind::Message,
                _ if matches!(Role::of_region(&name, role, paradigm), Role::LockWait | Role::TaskWait) => {
                    RegionKind::Overhead
                }
                _ if Role::of_region(&name, role, paradigm).waits_for_gpu() => RegionKind::Overhead,
                RegionRole::LOOP if paradigm != Paradigm::OPEN_MP => RegionKind::Iteration,
                RegionRole::ARTIFICIAL | RegionRole::BARRIER | RegionRole::IMPLICIT_BARRIER => RegionKind::Overhead,
                _ => RegionKind::Function,
            };
            let file = Some(self.text(file)).filter(|_| line > 0);
            let number = *numbers.entry((name.clone(), kind)).or_insert_with(|| {
                let lifecycle = Lifecycle::of(&name).filter(|_| kind == RegionKind::Mpi);
                let role = match kind {
                    RegionKind::Mpi => Role::of_mpi_call(&name),
                    _ => Role::of_region(&name, role, paradigm),
                };
                self.regions.push(Region { name, kind, lifecycle, role, file, line });
                self.regions.len() as u32 - 1
            });
            self.region_numbers.insert(id, number);
        }
    }

    fn add_files(&mut self, raw: &Raw) {
        let id = |name: Option<&StringRef>| name.map_or(NONE, |name| name.0);
        let file = |&(handle, file, interface): &(IoHandleRef, FileRef, IoParadigmRef)| {
            (handle, File { name: id(raw.files.get(&file)), interface: id(raw.interfaces.get(&interface)) })
        };
        self.files = raw.handles.iter().map(file).collect();
        self.system_interface = id(raw.interfaces.values().find(|&&name| self.text(name) == "POSIX"));
    }

    fn add_counters(&mut self, raw: &Raw) {
        self.counters = raw
            .members
            .values()
            .map(|&(name, unit, scale, is_total)| Counter {
                name: self.text(name),
                unit: self.text(unit),
                scale,
                is_total,
            })
            .collect();
        let counters = |class: &u32| -> Option<Vec<u32>> {
            raw.metrics.get(class)?.iter().map(|member| Some(raw.members.get_index_of(member)? as u32)).collect()
        };
        let all = raw.metrics.keys().map(|&id| (id, id)).chain(raw.instances.iter().copied());
        self.metrics = all.filter_map(|(id, class)| Some((id, counters(&class)?))).collect();
    }
}
