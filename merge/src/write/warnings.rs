//! What the archive lacks, and what to do about that.

use super::Job;
use crate::{hosts, list, replay::Insight};
use indexmap::IndexSet;
use rtrace_probes::calls::needs_no_record;
use rtrace_spool::Metadata;
use std::{collections::BTreeSet, time::Duration};

const OPAQUE: &str = "this build of MPI keeps its objects where rtrace cannot find them, so only predefined \
    communicators and datatypes give records";
const COVER: &str = "to cover all hosts, launch them as `mpirun ... rtrace exec -o DIR -- PROGRAM`, or so with srun";
const UNTIED: &str = "no messages tie all hosts' clocks together, so their times agree as well as their wall clocks do";

pub fn all(job: &Job<'_>) -> Vec<String> {
    let (hosts, clocks) = (&job.source.hosts, job.clocks);
    let recorded = job.source.metadata().filter_map(|metadata| match metadata {
        Metadata::Warning { text } => Some(text.clone()),
        _ => None,
    });
    let cut: Vec<_> = hosts
        .iter()
        .zip(&job.source.tree.recordings)
        .filter(|(_, own)| !own.is_whole)
        .map(|(host, _)| &host.name)
        .collect();
    let place = if hosts.len() > 1 { format!(" on {}", list(&cut)) } else { String::new() };
    let has_opaque_library =
        job.surveys.iter().any(|survey| survey.objects.init.is_some_and(|init| init.insight == Insight::Arguments));
    let missing = hosts::missing(hosts);
    let found = [
        (!cut.is_empty())
            .then(|| format!("the recording{place} was cut short, so the archive ends before the job did")),
        (!missing.is_empty()).then(|| format!("the archive is partial: there is no spool from {}", list(missing))),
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
    recorded.chain(found.into_iter().flatten()).collect::<IndexSet<_>>().into_iter().collect()
}

/// The calls that may have communicated, and are regions alone. A library that is unknown has a warning of its own.
pub fn unknown_calls<'a>(Job { source, surveys, .. }: &Job<'a>) -> BTreeSet<&'a str> {
    let known = source.tree.processes.iter().zip(*surveys);
    let known = known.filter(|(_, survey)| survey.objects.init.is_none_or(|init| init.insight != Insight::Names));
    let calls = known.flat_map(|(process, survey)| survey.calls.iter().map(|&id| source.host(process).calls.get(id)));
    calls.filter(|call| call.meaning.is_none() && !needs_no_record(&call.name)).map(|call| &*call.name).collect()
}

fn untraced(Job { worlds, source, .. }: &Job<'_>) -> Option<String> {
    let ranks: Vec<u32> =
        worlds.members().filter(|&member| worlds.process(member).is_none()).map(|member| member.0).collect();
    let runs = ranks.chunk_by(|one, next| one + 1 == *next).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let why = match source.tree.is_attached() {
        true => {
            "were not among the processes named, and are empty; `rtrace attach --job ID` covers all of a Slurm job's"
        }
        false => &format!("ran on another host or never finished MPI_Init, and are empty; {COVER}"),
    };
    (!ranks.is_empty()).then(|| format!("{} of {} ranks ({}) {why}", ranks.len(), worlds.members().len(), list(runs)))
}

/// A launcher's ranks may all be out of sight.
fn started_elsewhere(Job { source, .. }: &Job<'_>) -> Option<String> {
    let is_daemon = |argument: &String| {
        ["orted", "prted", "hydra_pmi_proxy"]
            .iter()
            .any(|name| argument.split([' ', '/', '"']).any(|word| word == *name))
    };
    let mut programs = source.tree.processes.iter().map(|process| source.tree.program(process.index));
    let starter = programs.find(|program| {
        program.name() == "srun" || matches!(program.name(), "ssh" | "rsh") && program.arguments.iter().any(is_daemon)
    })?;
    (!source.tree.is_attached()).then(|| format!("the ranks that {} started are not traced; {COVER}", starter.name()))
}
