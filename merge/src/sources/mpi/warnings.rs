//! Says which MPI calls and ranks the archive lacks, and what to do about that.

use crate::{job::Job, mpi::replay::Visibility, summary::list};
use rtrace_probes::calls::needs_no_record;
use std::{collections::BTreeSet, time::Duration};

const OPAQUE: &str = "this build of MPI keeps its objects where rtrace cannot find them, so only predefined \
    communicators and datatypes give records";
const COVER: &str = "to cover all hosts, launch them as `mpirun ... rtrace exec -o DIR -- PROGRAM`, or so with srun";
const UNTIED: &str = "no messages tie all hosts' clocks together, so their times agree as well as their wall clocks do";

pub fn all(job: &Job<'_>) -> impl Iterator<Item = String> {
    let (hosts, clocks) = (&job.input.hosts, job.clocks);
    let has_opaque_library = job
        .surveys
        .iter()
        .any(|survey| survey.objects.init.is_some_and(|init| init.visibility == Visibility::Arguments));
    let found = [
        untraced(job).or_else(|| started_elsewhere(job)),
        has_opaque_library.then(|| OPAQUE.into()),
        Some(unknown_calls(job)).filter(|names| !names.is_empty()).map(|names| {
            format!("rtrace does not follow {}, so any messages or collectives of theirs have no records", list(names))
        }),
        (hosts.len() > 1 && clocks.uncertainty.is_none()).then(|| UNTIED.into()),
        (clocks.contradiction > 0).then(|| {
            let most = Duration::from_nanos(clocks.contradiction);
            format!("the hosts' clocks run unevenly, so a message may seem to arrive up to {most:?} before it is sent")
        }),
    ];
    found.into_iter().flatten()
}

/// The MPI functions that may have communicated but have no records. An unknown library has a warning of its own.
pub fn unknown_calls<'a>(Job { input, surveys, .. }: &Job<'a>) -> BTreeSet<&'a str> {
    let known = input.tree.processes.iter().zip(*surveys);
    let known = known.filter(|(_, survey)| survey.objects.init.is_none_or(|init| init.visibility != Visibility::Names));
    let calls = known.flat_map(|(process, survey)| survey.calls.iter().map(|&id| input.host(process).calls.get(id)));
    calls.filter(|call| call.meaning.is_none() && !needs_no_record(&call.name)).map(|call| &*call.name).collect()
}

fn untraced(Job { worlds, input, .. }: &Job<'_>) -> Option<String> {
    let ranks: Vec<u32> =
        worlds.members().filter(|&member| worlds.process(member).is_none()).map(|member| member.0).collect();
    let runs = ranks.chunk_by(|one, next| one + 1 == *next).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let why = match input.tree.is_attached() {
        true => {
            "were not among the processes named, and are empty; `rtrace attach --job ID` covers all of a Slurm job's"
        }
        false => &format!("ran on another host or never finished MPI_Init, and are empty; {COVER}"),
    };
    (!ranks.is_empty()).then(|| format!("{} of {} ranks ({}) {why}", ranks.len(), worlds.members().len(), list(runs)))
}

/// Warns if a launcher started its ranks on other hosts, in which case none of them may be in the spool.
fn started_elsewhere(Job { input, .. }: &Job<'_>) -> Option<String> {
    let is_daemon = |argument: &String| {
        ["orted", "prted", "hydra_pmi_proxy"]
            .iter()
            .any(|name| argument.split([' ', '/', '"']).any(|word| word == *name))
    };
    let mut programs = input.tree.processes.iter().map(|process| input.tree.program(process.index));
    let starter = programs.find(|program| {
        program.name() == "srun" || matches!(program.name(), "ssh" | "rsh") && program.arguments.iter().any(is_daemon)
    })?;
    (!input.tree.is_attached()).then(|| format!("the ranks that {} started are not traced; {COVER}", starter.name()))
}
