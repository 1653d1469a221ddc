//! Reports where the ranks of a hanging job are stuck, and which ranks of a failed job died first.

use crate::{job::Job, summary::Stuck, tree::Process};
use rtrace_otf2::LocationRef;
use rtrace_spool::Blocked;
use rustc_hash::FxHashMap;
use std::os::unix::process::ExitStatusExt;

/// The locations that never left the call that they were in at the attach, each with its call site if that is known.
pub type StuckCalls = FxHashMap<LocationRef, Option<usize>>;

/// If any thread is stuck, lists all of those and every rank that is not.
pub fn stuck(job: &Job<'_>, calls: &StuckCalls) -> Vec<Stuck> {
    let mut all = vec![];
    for group in &job.locations.groups {
        let Some(process) = group.process.map(|index| job.input.tree.process(index)) else { continue };
        let before = all.len();
        for (nth, &thread) in group.threads.iter().enumerate() {
            let Some((site, call)) = calls.get(&group.location(nth)).zip(process.threads[thread].blocked.as_ref())
            else {
                continue;
            };
            let site = site.map(|at| job.input.host(process).functions.call_sites[at].clone());
            all.push(Stuck {
                location: group.location_name(nth),
                call: Some(call.clone()),
                comm: comm_name(process, call),
                site,
            });
        }
        let is_free = all.len() == before && job.worlds.member(process.index).is_some();
        all.extend(is_free.then(|| Stuck { location: group.name.clone(), call: None, comm: None, site: None }));
    }
    if all.iter().any(|stuck| stuck.call.is_some()) { all } else { vec![] }
}

fn comm_name(process: &Process, call: &Blocked) -> Option<String> {
    let (found, handle) = (process.attach.as_ref()?.world.as_ref()?, call.comm?);
    if handle == found.world.handle {
        return Some("MPI_COMM_WORLD".into());
    }
    let comm = found.others.iter().find(|comm| comm.handle == handle)?;
    Some(comm.name.clone().unwrap_or_else(|| format!("a communicator of {}", comm.size)))
}

/// The ranks that aborted or were killed, earliest first. A launcher kills the other ranks after the first one dies, so
/// the order shows which was the cause.
pub fn deaths(job: &Job<'_>) -> Vec<(String, Option<i32>)> {
    let deaths = job.locations.groups.iter().filter_map(|group| {
        let process = job.input.tree.process(group.process?);
        job.worlds.member(process.index)?;
        let has_aborted = job.surveys[process.index.0]
            .calls
            .iter()
            .any(|&id| job.input.host(process).calls.get(id).name == "MPI_Abort");
        let killed = || {
            process
                .ended
                .and_then(|(time, status)| Some((job.clocks.global(process.host, time), Some(status.signal()?))))
        };
        let (time, signal) = if has_aborted { (0, None) } else { killed()? };
        Some((time, group.name.clone(), signal))
    });
    let mut deaths: Vec<_> = deaths.collect();
    deaths.sort();
    deaths.into_iter().map(|(_, name, signal)| (name, signal)).collect()
}
