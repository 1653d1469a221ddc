//! Writes the definitions of MPI's groups, communicators, windows and files.

use super::refs::Refs;
use crate::{
    job::Job,
    mpi::resolve::{CommIndex, Kind, Members},
    output::DefinitionWriter,
};
use rtrace_otf2::*;

/// The group of `MPI_COMM_SELF`.
fn own_group(refs: &Refs) -> GroupRef {
    GroupRef(refs.first_group + 1)
}

pub fn communicators(job: &Job<'_>, refs: &Refs, writer: &mut DefinitionWriter<'_>) -> Result {
    if refs.comms.is_empty() {
        return Ok(());
    }
    let nothing = writer.text("")?;
    let ranks: Vec<u64> = job.worlds.members().map(|member| member.0.into()).collect();
    writer.out.group(GroupRef(refs.first_group), nothing, GroupType::LOCATIONS, Paradigm::MPI, &ranks)?;
    writer.out.group(own_group(refs), nothing, GroupType::SELF, Paradigm::MPI, &[])?;
    for (id, members) in (refs.first_group + Refs::LEADING_GROUPS..).zip(&refs.groups) {
        let members: Vec<u64> = members.iter().map(|member| member.0.into()).collect();
        writer.out.group(GroupRef(id), nothing, GroupType::MEMBERS, Paradigm::MPI, &members)?;
    }
    for (id, &comm) in (refs.first_comm..).map(CommRef).zip(&refs.comms) {
        match comm {
            Some(comm) => communicator(job, refs, writer, id, comm)?,
            None => {
                let name = writer.text("MPI_COMM_SELF")?;
                writer.out.comm(id, name, own_group(refs), CommRef::NONE, CommFlags::NONE)?;
            }
        }
    }
    Ok(())
}

fn communicator(
    job: &Job<'_>,
    refs: &Refs,
    writer: &mut DefinitionWriter<'_>,
    id: CommRef,
    index: CommIndex,
) -> Result {
    let comm = job.comms.get(index);
    let (name, flags) = match comm.kind {
        Kind::World(0) => ("MPI_COMM_WORLD".into(), CommFlags::NONE),
        Kind::World(world) => (format!("MPI_COMM_WORLD {}", world + 1), CommFlags::NONE),
        _ if job.surveys[comm.representative.0.0].objects.comm(comm.representative.1).is_preexisting => {
            (comm.name.clone().unwrap_or_default(), CommFlags::NONE)
        }
        _ => (comm.name.clone().unwrap_or_default(), CommFlags::CREATE_DESTROY_EVENTS),
    };
    let name = writer.text(&name)?;
    let group = |side: &Members| refs.group(side).unwrap_or(own_group(refs));
    match &comm.sides {
        [first, second] if comm.is_inter() => {
            writer.out.intercomm(id, name, group(first), group(second), CommRef::NONE, flags)
        }
        [members, _] => writer.out.comm(
            id,
            name,
            group(members),
            comm.parent.map_or(CommRef::NONE, |parent| refs.comm(parent)),
            flags,
        ),
    }
}

pub fn windows_and_files(refs: &Refs, writer: &mut DefinitionWriter<'_>) -> Result {
    let nothing = writer.text("")?;
    for (id, &window) in (0..).zip(&refs.windows) {
        writer.out.window(WindowRef(id), nothing, refs.comm(window))?;
    }
    for (id, (&comm, &file)) in (0..).zip(&refs.handles) {
        let name = writer.registry.string(&writer.registry.files[file.0 as usize]);
        writer.out.io_handle(IoHandleRef(id), name, file, DefinitionWriter::MPI_IO, refs.comm(comm))?;
    }
    Ok(())
}
