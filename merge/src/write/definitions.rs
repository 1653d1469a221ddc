//! Writes the global definitions, in Score-P's layout.

use crate::{
    job::Job,
    locations::Group,
    output::{DefinitionWriter, ProcessTotals},
    source::Source,
    summary::Summary,
};
use indexmap::IndexSet;
use rtrace_otf2::*;

const MACHINE: NodeRef = DefinitionWriter::MACHINE;

pub fn write(
    job: &Job<'_>,
    sources: &impl Source,
    totals: &[ProcessTotals],
    summary: &Summary,
    mut writer: DefinitionWriter<'_>,
) -> anyhow::Result<()> {
    let start = job.start();
    let date = if job.clocks.of(0).is_some() { start } else { job.input.hosts[0].wall.global(start) };
    writer.out.clock(1_000_000_000, start, summary.duration.as_nanos() as u64, date)?;
    paradigms(&mut writer)?;
    writer.attributes()?;
    system_tree(job, totals, &mut writer)?;
    writer.regions()?;
    writer.parameters()?;
    writer.metrics()?;
    writer.files()?;
    sources.write_definitions(job, &mut writer)?;
    Ok(thread_groups(job, &mut writer)?)
}

fn paradigms(writer: &mut DefinitionWriter<'_>) -> Result {
    let [mpi, comm, window, threads, io] =
        ["MPI", "Comm ${id}", "Win ${id}", "Pthread", "MPI-IO"].map(|text| writer.text(text));
    writer.out.paradigm(Paradigm::MPI, mpi?, ParadigmClass::PROCESS)?;
    writer.out.name_template(Paradigm::MPI, NameTemplate::COMM, comm?)?;
    writer.out.name_template(Paradigm::MPI, NameTemplate::WINDOW, window?)?;
    writer.out.paradigm(Paradigm::PTHREAD, threads?, ParadigmClass::THREAD_CREATE_WAIT)?;
    writer.out.parallel_io_paradigm(DefinitionWriter::MPI_IO, io?)?;
    if writer.registry.regions.iter().any(|region| region.paradigm == Paradigm::OPEN_MP) {
        let name = writer.text("OpenMP")?;
        writer.out.paradigm(Paradigm::OPEN_MP, name, ParadigmClass::THREAD_FORK_JOIN)?;
    }
    Ok(())
}

fn system_tree(job: &Job<'_>, totals: &[ProcessTotals], writer: &mut DefinitionWriter<'_>) -> Result {
    let (tree, locations) = (&job.input.tree, job.locations);
    let hosts: IndexSet<&str> = job.input.hosts.iter().map(|host| &*host.name).collect();
    // A rank that was not traced is on no known host.
    let node = |group: &Group| {
        let host = group.process.and_then(|process| hosts.get_index_of(&*job.input.host(tree.process(process)).name));
        host.map_or(MACHINE, |nth| NodeRef(nth as u32 + 1))
    };
    let nodes = (1..).zip(&hosts).map(|(id, &name)| (NodeRef(id), name, "node", MACHINE, Domain::SHARED_MEMORY));
    let homes: Vec<_> = locations.groups.iter().map(node).collect();
    for (id, name, class, parent, domain) in
        [(MACHINE, "Linux", "machine", NodeRef::NONE, Domain::MACHINE)].into_iter().chain(nodes)
    {
        let (name, class) = (writer.text(name)?, writer.text(class)?);
        writer.out.node(id, name, class, parent)?;
        writer.out.node_domain(id, domain)?;
    }
    for (group, home) in locations.groups.iter().zip(homes) {
        let parent = group.process.and_then(|process| tree.process(process).parent);
        // A definition may refer only to earlier ones, and a rank comes before its launcher.
        let creator =
            group.master.or(parent.and_then(|parent| locations.of(parent))).filter(|&creator| creator < group.id);
        let name = writer.text(&group.name)?;
        writer.out.process(group.id, name, home, creator.unwrap_or(LocationGroupRef::NONE))?;
        if let Some(parent) = parent {
            let name = writer.text("ParentProcessId")?;
            writer.out.process_property(group.id, name, tree.process(parent).pid.into())?;
        }
    }
    for (group, process) in locations.groups.iter().zip(totals) {
        for (nth, totals) in process.locations.iter().enumerate() {
            let name = writer.text(&thread_name(job, group, nth))?;
            writer.out.thread(group.location(nth), name, totals.events, group.id)?;
            if totals.lost > 0 {
                let name = writer.text("LostEvents")?;
                writer.out.thread_property(group.location(nth), name, totals.lost)?;
            }
        }
    }
    Ok(())
}

fn thread_name(job: &Job<'_>, group: &Group, nth: usize) -> String {
    let Some(process) = group.process.filter(|_| nth > 0) else { return "Master thread".into() };
    let (place, given) = (group.threads[nth], &job.overviews[process.0].thread_names);
    match given.get(&place).unwrap_or(&job.input.tree.process(process).threads[place].name) {
        name if name.is_empty() => format!("Thread {nth}"),
        name => format!("{name} (thread {nth})"),
    }
}

/// Defines a communicator of each process's threads, since thread records must name one.
fn thread_groups(job: &Job<'_>, writer: &mut DefinitionWriter<'_>) -> Result {
    let groups = &job.locations.groups;
    let threaded: Vec<_> = writer.registry.threaded.iter().map(|id| &groups[id.0 as usize]).collect();
    let all: Vec<u64> =
        threaded.iter().flat_map(|group| (0..group.threads.len()).map(|nth| group.location(nth).0)).collect();
    let first = writer.registry.next_group;
    let (nothing, mut start) = (writer.text("")?, 0);
    if !all.is_empty() {
        writer.out.group(GroupRef(first), nothing, GroupType::LOCATIONS, Paradigm::PTHREAD, &all)?;
    }
    for (id, group) in (first + 1..).map(GroupRef).zip(threaded) {
        let members: Vec<u64> = (start..).take(group.threads.len()).collect();
        start += members.len() as u64;
        let name = writer.text(&format!("Threads of {}", group.name))?;
        writer.out.group(id, nothing, GroupType::MEMBERS, Paradigm::PTHREAD, &members)?;
        writer.out.comm(writer.registry.thread_comm(group.id), name, id, CommRef::NONE, CommFlags::NONE)?;
    }
    Ok(())
}
