//! What became of the ranks of a job that hung or died.

use super::{Job, process::Written};
use crate::{Stuck, tree::Process};
use rtrace_spool::Blocked;
use std::os::unix::process::ExitStatusExt;

pub fn stuck(job: &Job<'_>, written: &[Written]) -> Vec<Stuck> {
    let mut all = vec![];
    for (group, written) in job.locations.groups.iter().zip(written) {
        let Some(process) = group.process.map(|index| job.source.tree.process(index)) else { continue };
        let before = all.len();
        for (nth, totals) in written.locations.iter().enumerate() {
            let Some((site, call)) = totals.stuck.zip(process.threads[group.threads[nth]].blocked.as_ref()) else {
                continue;
            };
            let site = site.map(|at| job.source.host(process).functions.call_sites[at].clone());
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

/// A launcher kills the other ranks after the first, so the order says which was the cause.
pub fn deaths(job: &Job<'_>) -> Vec<(String, Option<i32>)> {
    let deaths = job.locations.groups.iter().filter_map(|group| {
        let process = job.source.tree.process(group.process?);
        job.worlds.member(process.index)?;
        let has_aborted = job.surveys[process.index.0]
            .calls
            .iter()
            .any(|&id| job.source.host(process).calls.get(id).name == "MPI_Abort");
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
