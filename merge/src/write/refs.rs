//! Numbers everything that events refer to, densely, before any event is written.

use super::{
    Job,
    code::CodeRefs,
    names::{self, Region},
    scripts::ScriptRefs,
};
use crate::{
    call::CallId,
    replay::Purpose,
    resolve::{CommIndex, Kind, Members},
    tree::ProcessIndex,
};
use indexmap::{IndexMap, IndexSet};
use rtrace_otf2::{CommRef, FileRef, GroupRef, IoHandleRef, LocationGroupRef, RegionRef, StringRef, WindowRef};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::{collections::BTreeSet, hash::Hash};

/// A thing's place in the list is its reference.
pub type Table<T> = IndexSet<T, FxBuildHasher>;

fn find<T, Q: Hash + indexmap::Equivalent<T> + ?Sized>(table: &Table<T>, thing: &Q) -> Option<u32> {
    table.get_index_of(thing).map(|at| at as u32)
}

#[derive(Default)]
pub struct Refs {
    pub strings: Table<String>,
    pub regions: Table<Region>,
    pub code: CodeRefs,
    pub scripts: ScriptRefs,
    /// By host.
    call_regions: FxHashMap<(usize, CallId), RegionRef>,
    poll_regions: FxHashMap<u32, RegionRef>,
    /// Of MPI. The group of all ranks' locations, and that of `MPI_COMM_SELF`, come before them.
    pub groups: Table<Members>,
    /// `None` stands for all processes' `MPI_COMM_SELF`.
    pub comms: Table<Option<CommIndex>>,
    /// For every shared communicator; a window, a file or a persistent collective has that of its parent.
    comm_refs: Vec<CommRef>,
    pub windows: Table<CommIndex>,
    pub handles: IndexMap<CommIndex, FileRef>,
    pub files: Table<String>,
    /// The processes with several threads, each of which has a communicator for them after MPI's.
    pub threaded: Table<LocationGroupRef>,
}

impl Refs {
    pub const LEADING_GROUPS: u32 = 2;

    pub fn assign(job: &Job<'_>) -> Self {
        let mut refs = Self::default();
        refs.intern("");
        refs.assign_regions(job);
        refs.code = CodeRefs::assign(job, &mut refs);
        refs.scripts = ScriptRefs::assign(job, &mut refs);
        refs.strings
            .extend(job.message_kinds.iter().flat_map(|kind| [&kind.name].into_iter().chain(&kind.role)).cloned());
        for group in &job.locations.groups {
            refs.threaded.extend((group.threads.len() > 1).then_some(group.id));
            let Some(process) = group.process else { continue };
            let (program, objects) = (job.source.tree.program(process), &job.surveys[process.0].objects);
            refs.strings.extend([&program.path].into_iter().chain(program.arguments.iter().skip(1)).cloned());
            refs.files.extend(objects.file_names.iter().cloned());
        }
        (0..job.comms.all.len()).for_each(|at| refs.assign_comm(job, CommIndex(at)));
        for (process, survey) in (0..).map(ProcessIndex).zip(job.surveys) {
            let synchronised = survey.objects.synchronised.iter();
            refs.groups.extend(synchronised.filter_map(|&group| job.comms.group(process, group)).cloned());
        }
        refs
    }

    fn assign_regions(&mut self, job: &Job<'_>) {
        let all = job.source.tree.processes.iter().zip(job.surveys);
        let calls: BTreeSet<_> =
            all.flat_map(|(process, survey)| survey.calls.iter().map(|&id| (process.host, id))).collect();
        let polls: BTreeSet<u32> = job.surveys.iter().flat_map(|survey| &survey.polls).copied().collect();
        let of_call = |(host, id): (usize, CallId)| Region::of_call(&job.source.hosts[host].calls.get(id).name);
        let of_polls = |functions| Region::of_call(&names::poll_region(functions));
        self.regions = calls.iter().copied().map(of_call).chain(polls.iter().copied().map(of_polls)).collect();
        let threads = job.source.tree.processes.iter().flat_map(|process| &process.threads);
        self.regions.extend(threads.filter_map(|thread| Some(Region::of_call(&thread.blocked.as_ref()?.call))));
        self.regions.sort();
        self.regions.extend(job.surveys.iter().any(|survey| survey.has_gaps).then(Region::of_loss));
        self.call_regions = calls.into_iter().map(|id| (id, self.region(&of_call(id)))).collect();
        self.poll_regions = polls.into_iter().map(|functions| (functions, self.region(&of_polls(functions)))).collect();
    }

    fn assign_comm(&mut self, job: &Job<'_>, index: CommIndex) {
        let comm = job.comms.get(index);
        let inherited = comm.parent.map_or(CommRef::NONE, |parent| self.comm(parent));
        let own = match (comm.purpose, comm.kind) {
            (Purpose::Comm, Kind::Own) => CommRef(self.comms.insert_full(None).0 as u32),
            (Purpose::Comm, _) => {
                self.groups.extend(comm.sides.iter().filter(|side| !side.is_empty()).cloned());
                CommRef(self.comms.insert_full(Some(index)).0 as u32)
            }
            (Purpose::Window { .. }, _) => {
                self.windows.insert(index);
                inherited
            }
            (Purpose::File(name), _) => {
                self.handles.insert(index, self.file(&job.surveys[comm.witness.0.0].objects.file_names[name]));
                inherited
            }
            (Purpose::Schedule, _) => inherited,
        };
        self.comm_refs.push(own);
    }

    pub fn intern(&mut self, text: &str) -> StringRef {
        StringRef(self.strings.insert_full(text.into()).0 as u32)
    }

    pub fn string(&self, text: &str) -> StringRef {
        find(&self.strings, text).map_or(StringRef::NONE, StringRef)
    }

    pub fn add_region(&mut self, region: Region) -> RegionRef {
        RegionRef(self.regions.insert_full(region).0 as u32)
    }

    pub fn region(&self, region: &Region) -> RegionRef {
        RegionRef(find(&self.regions, region).unwrap_or_default())
    }

    /// The survey has seen every call that is written.
    pub fn call_region(&self, host: usize, call: CallId) -> RegionRef {
        self.call_regions[&(host, call)]
    }

    pub fn poll_region(&self, functions: u32) -> RegionRef {
        self.poll_regions[&functions]
    }

    pub fn group(&self, members: &Members) -> Option<GroupRef> {
        find(&self.groups, members).map(|at| GroupRef(Self::LEADING_GROUPS + at))
    }

    pub fn comm(&self, comm: CommIndex) -> CommRef {
        self.comm_refs[comm.0]
    }

    pub fn thread_comm(&self, process: LocationGroupRef) -> CommRef {
        find(&self.threaded, &process).map_or(CommRef::NONE, |at| CommRef(self.comms.len() as u32 + at))
    }

    pub fn window(&self, comm: CommIndex) -> Option<WindowRef> {
        find(&self.windows, &comm).map(WindowRef)
    }

    pub fn handle(&self, comm: CommIndex) -> Option<IoHandleRef> {
        self.handles.get_index_of(&comm).map(|at| IoHandleRef(at as u32))
    }

    pub fn file(&self, name: &str) -> FileRef {
        FileRef(find(&self.files, name).unwrap_or_default())
    }
}
