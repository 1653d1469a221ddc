//! The global definitions, in Score-P's layout.

use super::{Job, names::ATTRIBUTES, process::Written, records::MPI_IO, refs::Refs};
use crate::{
    Summary,
    locations::Group,
    resolve::{CommIndex, Kind, Members},
};
use indexmap::IndexSet;
use rtrace_otf2::*;

const MACHINE: NodeRef = NodeRef(0);
const RANKS: GroupRef = GroupRef(0);
const OWN_GROUP: GroupRef = GroupRef(1);

pub(super) struct Writer<'a> {
    pub job: &'a Job<'a>,
    pub refs: Refs,
    pub out: Definitions<'a>,
    strings_written: usize,
}

pub fn write(job: &Job<'_>, refs: Refs, written: &[Written], summary: &Summary, out: Definitions<'_>) -> Result {
    let mut writer = Writer { job, refs, out, strings_written: 0 };
    let start = job.start();
    let date = if job.clocks.of(0).is_some() { start } else { job.source.hosts[0].wall.global(start) };
    writer.out.clock(1_000_000_000, start, summary.duration.as_nanos() as u64, date)?;
    writer.paradigms()?;
    writer.system_tree(written)?;
    writer.regions()?;
    writer.parameters()?;
    writer.metrics()?;
    writer.communicators()?;
    writer.thread_groups()?;
    writer.windows_and_files()
}

impl Writer<'_> {
    /// A string is defined before its first use.
    pub fn text(&mut self, text: &str) -> Result<StringRef> {
        let id = self.refs.intern(text);
        for at in self.strings_written..self.refs.strings.len() {
            self.out.string(StringRef(at as u32), &self.refs.strings[at])?;
        }
        self.strings_written = self.refs.strings.len();
        Ok(id)
    }

    fn paradigms(&mut self) -> Result {
        let [mpi, comm, window, threads, io] =
            ["MPI", "Comm ${id}", "Win ${id}", "Pthread", "MPI-IO"].map(|text| self.text(text));
        self.out.paradigm(Paradigm::MPI, mpi?, ParadigmClass::PROCESS)?;
        self.out.name_template(Paradigm::MPI, NameTemplate::COMM, comm?)?;
        self.out.name_template(Paradigm::MPI, NameTemplate::WINDOW, window?)?;
        self.out.paradigm(Paradigm::PTHREAD, threads?, ParadigmClass::THREAD_CREATE_WAIT)?;
        self.out.parallel_io_paradigm(MPI_IO, io?)?;
        if self.refs.regions.iter().any(|region| region.paradigm == Paradigm::OPEN_MP) {
            let name = self.text("OpenMP")?;
            self.out.paradigm(Paradigm::OPEN_MP, name, ParadigmClass::THREAD_FORK_JOIN)?;
        }
        for (id, (name, description, kind)) in (0..).zip(ATTRIBUTES) {
            let (name, description) = (self.text(name)?, self.text(description)?);
            self.out.attribute(AttributeRef(id), name, description, kind)?;
        }
        Ok(())
    }

    fn system_tree(&mut self, written: &[Written]) -> Result {
        let (tree, locations) = (&self.job.source.tree, self.job.locations);
        let hosts: IndexSet<&str> = self.job.source.hosts.iter().map(|host| &*host.name).collect();
        // A rank that was not traced is on no known host.
        let node = |group: &Group| {
            let host = group
                .process
                .and_then(|process| hosts.get_index_of(&*self.job.source.host(tree.process(process)).name));
            host.map_or(MACHINE, |nth| NodeRef(nth as u32 + 1))
        };
        let nodes = (1..).zip(&hosts).map(|(id, &name)| (NodeRef(id), name, "node", MACHINE, Domain::SHARED_MEMORY));
        let homes: Vec<_> = locations.groups.iter().map(node).collect();
        for (id, name, class, parent, domain) in
            [(MACHINE, "Linux", "machine", NodeRef::NONE, Domain::MACHINE)].into_iter().chain(nodes)
        {
            let (name, class) = (self.text(name)?, self.text(class)?);
            self.out.node(id, name, class, parent)?;
            self.out.node_domain(id, domain)?;
        }
        for (group, home) in locations.groups.iter().zip(homes) {
            let parent = group.process.and_then(|process| tree.process(process).parent);
            // A definition may refer only to earlier ones, and a rank comes before its launcher.
            let creator =
                group.master.or(parent.and_then(|parent| locations.of(parent))).filter(|&creator| creator < group.id);
            let name = self.text(&group.name)?;
            self.out.process(group.id, name, home, creator.unwrap_or(LocationGroupRef::NONE))?;
            if let Some(parent) = parent {
                let name = self.text("ParentProcessId")?;
                self.out.process_property(group.id, name, tree.process(parent).pid.into())?;
            }
        }
        for (group, written) in locations.groups.iter().zip(written) {
            for (nth, totals) in written.locations.iter().enumerate() {
                let name = self.text(&self.thread_name(group, nth))?;
                self.out.thread(group.location(nth), name, totals.events, group.id)?;
                if totals.lost > 0 {
                    let name = self.text("LostEvents")?;
                    self.out.thread_property(group.location(nth), name, totals.lost)?;
                }
            }
        }
        Ok(())
    }

    fn thread_name(&self, group: &Group, nth: usize) -> String {
        let Some(process) = group.process.filter(|_| nth > 0) else { return "Master thread".into() };
        let (place, given) = (group.threads[nth], &self.job.surveys[process.0].thread_names);
        match given.get(&place).unwrap_or(&self.job.source.tree.process(process).threads[place].name) {
            name if name.is_empty() => format!("Thread {nth}"),
            name => format!("{name} (thread {nth})"),
        }
    }

    fn communicators(&mut self) -> Result {
        if self.refs.comms.is_empty() {
            return Ok(());
        }
        let nothing = self.text("")?;
        let ranks: Vec<u64> = self.job.worlds.members().map(|member| member.0.into()).collect();
        self.out.group(RANKS, nothing, GroupType::LOCATIONS, Paradigm::MPI, &ranks)?;
        self.out.group(OWN_GROUP, nothing, GroupType::SELF, Paradigm::MPI, &[])?;
        for (id, members) in (Refs::LEADING_GROUPS..).zip(&self.refs.groups) {
            let members: Vec<u64> = members.iter().map(|member| member.0.into()).collect();
            self.out.group(GroupRef(id), nothing, GroupType::MEMBERS, Paradigm::MPI, &members)?;
        }
        for (id, comm) in (0..).map(CommRef).zip(self.refs.comms.clone()) {
            match comm {
                Some(comm) => self.communicator(id, comm)?,
                None => {
                    let name = self.text("MPI_COMM_SELF")?;
                    self.out.comm(id, name, OWN_GROUP, CommRef::NONE, CommFlags::NONE)?;
                }
            }
        }
        Ok(())
    }

    fn communicator(&mut self, id: CommRef, index: CommIndex) -> Result {
        let comm = self.job.comms.get(index);
        let (name, flags) = match comm.kind {
            Kind::World(0) => ("MPI_COMM_WORLD".into(), CommFlags::NONE),
            Kind::World(world) => (format!("MPI_COMM_WORLD {}", world + 1), CommFlags::NONE),
            _ if self.job.surveys[comm.witness.0.0].objects.comm(comm.witness.1).was_found => {
                (comm.name.clone().unwrap_or_default(), CommFlags::NONE)
            }
            _ => (comm.name.clone().unwrap_or_default(), CommFlags::CREATE_DESTROY_EVENTS),
        };
        let name = self.text(&name)?;
        let group = |side: &Members| self.refs.group(side).unwrap_or(OWN_GROUP);
        match &comm.sides {
            [first, second] if comm.is_inter() => {
                self.out.intercomm(id, name, group(first), group(second), CommRef::NONE, flags)
            }
            [members, _] => self.out.comm(
                id,
                name,
                group(members),
                comm.parent.map_or(CommRef::NONE, |parent| self.refs.comm(parent)),
                flags,
            ),
        }
    }

    /// Thread records name a communicator of the process's threads.
    fn thread_groups(&mut self) -> Result {
        let groups = &self.job.locations.groups;
        let threaded: Vec<_> = self.refs.threaded.iter().map(|id| &groups[id.0 as usize]).collect();
        let all: Vec<u64> =
            threaded.iter().flat_map(|group| (0..group.threads.len()).map(|nth| group.location(nth).0)).collect();
        let first = if self.refs.comms.is_empty() { 0 } else { Refs::LEADING_GROUPS + self.refs.groups.len() as u32 };
        let (nothing, mut start) = (self.text("")?, 0);
        if !all.is_empty() {
            self.out.group(GroupRef(first), nothing, GroupType::LOCATIONS, Paradigm::PTHREAD, &all)?;
        }
        for (id, group) in (first + 1..).map(GroupRef).zip(threaded) {
            let members: Vec<u64> = (start..).take(group.threads.len()).collect();
            start += members.len() as u64;
            let name = self.text(&format!("Threads of {}", group.name))?;
            self.out.group(id, nothing, GroupType::MEMBERS, Paradigm::PTHREAD, &members)?;
            self.out.comm(self.refs.thread_comm(group.id), name, id, CommRef::NONE, CommFlags::NONE)?;
        }
        Ok(())
    }

    fn windows_and_files(&mut self) -> Result {
        let nothing = self.text("")?;
        for (id, &window) in (0..).zip(&self.refs.windows) {
            self.out.window(WindowRef(id), nothing, self.refs.comm(window))?;
        }
        for (id, name) in (0..).zip(self.refs.files.clone()) {
            let name = self.text(&name)?;
            self.out.file(FileRef(id), name, MACHINE)?;
        }
        for (id, (&comm, &file)) in (0..).zip(&self.refs.handles) {
            let name = self.refs.string(&self.refs.files[file.0 as usize]);
            self.out.io_handle(IoHandleRef(id), name, file, MPI_IO, self.refs.comm(comm))?;
        }
        Ok(())
    }
}
