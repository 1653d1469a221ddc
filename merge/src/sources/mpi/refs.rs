//! Numbers MPI's regions, call sites, groups, communicators, windows and files.

use super::kinds;
use crate::{
    call::{CallId, poll_region},
    job::Job,
    mpi::{
        replay::Purpose,
        resolve::{CommIndex, Kind, Members},
    },
    output::{Region, Registry, Table, find},
    tree::ProcessIndex,
};
use indexmap::IndexMap;
use rtrace_otf2::{CommRef, FileRef, GroupRef, IoHandleRef, Paradigm, RegionRef, RegionRole, StringRef, WindowRef};
use rtrace_probes::calls::{Operation::*, Role, Signature};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

#[derive(Default)]
pub struct Refs {
    pub named_regions: FxHashMap<String, RegionRef>,
    /// By host and id. The first pass has seen every call that is written.
    pub call_regions: FxHashMap<(usize, CallId), RegionRef>,
    /// By the set of polling functions.
    pub poll_regions: FxHashMap<u32, RegionRef>,
    /// By host, in the order of `Functions::call_sites`.
    pub call_sites: Vec<Vec<StringRef>>,
    /// The reference of the group of all ranks' locations. The group of `MPI_COMM_SELF` follows, and then `groups`.
    pub first_group: u32,
    pub groups: Table<Members>,
    /// The reference of the first of `comms`.
    pub first_comm: u32,
    /// `None` stands for all processes' `MPI_COMM_SELF`.
    pub comms: Table<Option<CommIndex>>,
    /// Indexed by `CommIndex`. A window, a file or a persistent collective has the reference of its parent.
    comm_refs: Vec<CommRef>,
    pub windows: Table<CommIndex>,
    /// MPI's handles come first.
    pub handles: IndexMap<CommIndex, FileRef>,
}

impl Refs {
    pub const LEADING_GROUPS: u32 = 2;

    pub fn assign(job: &Job<'_>, registry: &mut Registry) -> Self {
        let mut refs = Self { first_group: registry.next_group, first_comm: registry.next_comm, ..Self::default() };
        refs.assign_regions(job, registry);
        let sites = job.input.hosts.iter().map(|host| &host.functions.call_sites);
        refs.call_sites = sites.map(|own| own.iter().map(|site| registry.intern(site)).collect()).collect();
        let rules = kinds::rules(&job.input.hosts[0].spool.metadata);
        registry.strings.extend(rules.iter().flat_map(|kind| [&kind.name].into_iter().chain(&kind.role)).cloned());
        for process in job.locations.groups.iter().filter_map(|group| group.process) {
            registry.files.extend(job.surveys[process.0].objects.file_names.iter().cloned());
        }
        (0..job.comms.all.len()).for_each(|at| refs.assign_comm(job, registry, CommIndex(at)));
        registry.next_handle += refs.handles.len() as u32;
        for (process, survey) in (0..).map(ProcessIndex).zip(job.surveys) {
            let synchronised = survey.objects.synchronised.iter();
            refs.groups.extend(synchronised.filter_map(|&group| job.comms.group(process, group)).cloned());
        }
        if !refs.comms.is_empty() {
            registry.next_group += Self::LEADING_GROUPS + refs.groups.len() as u32;
            registry.next_comm += refs.comms.len() as u32;
        }
        refs
    }

    /// The regions are numbered in the order of their names.
    fn assign_regions(&mut self, job: &Job<'_>, registry: &mut Registry) {
        let all = job.input.tree.processes.iter().zip(job.surveys);
        let calls: BTreeSet<_> =
            all.flat_map(|(process, survey)| survey.calls.iter().map(|&id| (process.host, id))).collect();
        let polls: BTreeSet<u32> = job.surveys.iter().flat_map(|survey| &survey.polls).copied().collect();
        let call_name = |(host, id): (usize, CallId)| &job.input.hosts[host].calls.get(id).name;
        let threads = job.input.tree.processes.iter().flat_map(|process| &process.threads);
        let blocked = threads.filter_map(|thread| Some(&thread.blocked.as_ref()?.call));
        let mut names: BTreeSet<String> = calls.iter().copied().map(call_name).chain(blocked).cloned().collect();
        names.extend(polls.iter().copied().map(poll_region));
        for name in names {
            let region = registry.add_region(Region::new(&name, Paradigm::MPI, role(&name)));
            self.named_regions.insert(name, region);
        }
        self.call_regions = calls.into_iter().map(|id| (id, self.named_regions[call_name(id)])).collect();
        self.poll_regions =
            polls.into_iter().map(|functions| (functions, self.named_regions[&poll_region(functions)])).collect();
    }

    fn assign_comm(&mut self, job: &Job<'_>, registry: &Registry, index: CommIndex) {
        let comm = job.comms.get(index);
        let inherited = comm.parent.map_or(CommRef::NONE, |parent| self.comm(parent));
        let own = match (comm.purpose, comm.kind) {
            (Purpose::Comm, Kind::Own) => CommRef(self.first_comm + self.comms.insert_full(None).0 as u32),
            (Purpose::Comm, _) => {
                self.groups.extend(comm.sides.iter().filter(|side| !side.is_empty()).cloned());
                CommRef(self.first_comm + self.comms.insert_full(Some(index)).0 as u32)
            }
            (Purpose::Window { .. }, _) => {
                self.windows.insert(index);
                inherited
            }
            (Purpose::File(name), _) => {
                self.handles
                    .insert(index, registry.file(&job.surveys[comm.representative.0.0].objects.file_names[name]));
                inherited
            }
            (Purpose::Schedule, _) => inherited,
        };
        self.comm_refs.push(own);
    }

    pub fn group(&self, members: &Members) -> Option<GroupRef> {
        find(&self.groups, members).map(|at| GroupRef(self.first_group + Self::LEADING_GROUPS + at))
    }

    pub fn comm(&self, comm: CommIndex) -> CommRef {
        self.comm_refs[comm.0]
    }

    pub fn window(&self, comm: CommIndex) -> Option<WindowRef> {
        find(&self.windows, &comm).map(WindowRef)
    }

    pub fn handle(&self, comm: CommIndex) -> Option<IoHandleRef> {
        self.handles.get_index_of(&comm).map(|at| IoHandleRef(at as u32))
    }
}

/// The OTF2 role of the MPI region with this name.
fn role(region: &str) -> RegionRole {
    let first = region.split(' ').next().unwrap_or(region);
    match Signature::of(first).map(|signature| signature.role) {
        Some(Role::Collective(operation) | Role::Neighbourhood(operation)) => match operation {
            Barrier => RegionRole::BARRIER,
            Bcast | Scatter | Scatterv => RegionRole::ONE_TO_ALL,
            Gather | Gatherv | Reduce => RegionRole::ALL_TO_ONE,
            Scan | Exscan => RegionRole::OTHER_COLLECTIVE,
            _ => RegionRole::ALL_TO_ALL,
        },
        Some(Role::Message | Role::Probe | Role::MatchedProbe | Role::MatchedReceive) => RegionRole::POINT_TO_POINT,
        Some(Role::Start | Role::Complete(_) | Role::Cancel | Role::FreeRequest) => RegionRole::POINT_TO_POINT,
        Some(Role::Rma(_)) => RegionRole::RMA,
        Some(Role::Io(_)) => RegionRole::FILE_IO,
        _ => RegionRole::FUNCTION,
    }
}
