//! The definitions that system calls refer to: regions, files, handles, and the communicator of pipes and sockets.

use super::{
    calls::{Effect, meaning},
    channels::Messages,
    records::Target,
    survey::Survey,
};
use crate::{
    job::Job,
    output::{DefinitionWriter, Region, Registry},
    tree::ProcessIndex,
};
use anyhow::Result;
use indexmap::IndexMap;
use rtrace_otf2::*;
use rtrace_probes::layout::IoCall;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::collections::BTreeSet;

pub struct Refs {
    /// For each call: its regions on a file and between the job's processes. Only those that can occur are defined.
    regions: FxHashMap<IoCall::Type, [RegionRef; 2]>,
    /// By process, file and descriptor, in the order of their handles.
    targets: IndexMap<(ProcessIndex, (u32, i32)), Target, FxBuildHasher>,
    pub file_attribute: AttributeRef,
    pub error_attribute: AttributeRef,
    pub comm: CommRef,
    /// The group of the members' locations. That of the communicator follows it.
    group: u32,
}

fn regions(call: IoCall::Type, has_channels: bool, registry: &mut Registry) -> Option<[RegionRef; 2]> {
    let (name, effect) = meaning(call)?;
    let mut add = |name: &str, role| registry.add_region(Region::new(name, Paradigm::NONE, role));
    let on_file = match effect {
        Effect::Poll => None,
        Effect::Read | Effect::Write | Effect::Sync => Some(add(name, RegionRole::FILE_IO)),
        _ => Some(add(name, RegionRole::FILE_METADATA)),
    };
    let on_channel = match effect {
        Effect::Poll if has_channels => Some(add("wait for message", RegionRole::POINT_TO_POINT)),
        Effect::Read if has_channels => Some(add("read message", RegionRole::POINT_TO_POINT)),
        Effect::Write if has_channels => Some(add("write message", RegionRole::POINT_TO_POINT)),
        _ => None,
    };
    Some([on_file.or(on_channel)?, on_channel.or(on_file)?])
}

impl Refs {
    pub fn assign(job: &Job<'_>, surveys: &[Survey], messages: &Messages, registry: &mut Registry) -> Self {
        let shown = || job.locations.groups.iter().filter_map(|group| group.process);
        let calls: BTreeSet<_> = shown().flat_map(|process| &surveys[process.0].calls).collect();
        let has_channels = messages.outcomes.iter().flatten().any(|outcome| outcome.is_internal);
        let regions =
            calls.into_iter().filter_map(|&call| Some((call, regions(call, has_channels, registry)?))).collect();
        let mut targets = IndexMap::default();
        for process in shown() {
            let survey = &surveys[process.0];
            for &(file, descriptor) in &survey.handles {
                let name = survey.resolved(file).name(descriptor);
                let handle = if descriptor < 0 { IoHandleRef::NONE } else { IoHandleRef(registry.next_handle) };
                registry.next_handle += u32::from(descriptor >= 0);
                let target = Target { name: registry.intern(name), file: registry.add_file(name), handle };
                targets.insert((process, (file, descriptor)), target);
            }
        }
        let (comm, group) = (CommRef(registry.next_comm), registry.next_group);
        if !messages.members.is_empty() {
            (registry.next_comm, registry.next_group) = (comm.0 + 1, group + 2);
        }
        let file_attribute = registry.add_attribute("File", "The file that the call is about", Type::STRING);
        let error_attribute = registry.add_attribute("Error", "The errno with which the call has failed", Type::UINT64);
        Self { regions, targets, file_attribute, error_attribute, comm, group }
    }

    pub fn file_region(&self, call: IoCall::Type) -> RegionRef {
        self.regions[&call][0]
    }

    pub fn message_region(&self, call: IoCall::Type) -> RegionRef {
        self.regions[&call][1]
    }

    pub fn target(&self, process: ProcessIndex, handle: (u32, i32)) -> Option<Target> {
        self.targets.get(&(process, handle)).copied()
    }

    pub fn write(&self, messages: &Messages, writer: &mut DefinitionWriter<'_>) -> Result<()> {
        let (key, name) = (writer.text("POSIX")?, writer.text("POSIX I/O")?);
        writer.out.system_io_paradigm(DefinitionWriter::POSIX_IO, key, name)?;
        for &Target { name, file, handle } in self.targets.values().filter(|it| it.handle != IoHandleRef::NONE) {
            writer.out.io_handle(handle, name, file, DefinitionWriter::POSIX_IO, CommRef::NONE)?;
        }
        if messages.members.is_empty() {
            return Ok(());
        }
        // The first location of a process has the id of its group.
        let locations: Vec<u64> = messages.members.iter().map(|group| group.0.into()).collect();
        let (nothing, name) = (writer.text("")?, writer.text("Pipes and sockets")?);
        writer.out.group(GroupRef(self.group), nothing, GroupType::LOCATIONS, Paradigm::NONE, &locations)?;
        let (members, ranks) = (GroupRef(self.group + 1), Vec::from_iter(0..locations.len() as u64));
        writer.out.group(members, nothing, GroupType::MEMBERS, Paradigm::NONE, &ranks)?;
        Ok(writer.out.comm(self.comm, name, members, CommRef::NONE, CommFlags::NONE)?)
    }
}
