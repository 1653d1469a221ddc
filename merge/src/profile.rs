//! Reads the totals that `--profile` or `--last` has recorded, and predicts the size of a full trace.

use crate::{
    call::{CallId, poll_region},
    expiry,
    hosts::{self, Host},
    input::Input,
    sources::HostStacks,
};
use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use rtrace_spool::{Metadata, Role, Subject, Total};
use std::{cmp::Reverse, path::PathBuf, time::Duration};

/// The archive bytes of a region's Enter and Leave, with their timestamps.
const REGION_BYTES: u64 = 24;
const TIME_BYTES: u64 = 9;
/// The archive bytes of a call site and of a message or collective record.
const MPI_BYTES: u64 = 24;
const METRIC_BYTES: u64 = 6;

#[derive(Clone, Debug, Default)]
pub struct Line {
    pub name: String,
    /// Whether this is a function, which `-x` can exclude.
    pub is_function: bool,
    pub calls: u64,
    pub inclusive: Duration,
    pub exclusive: Duration,
    /// The predicted bytes in the archive of a full trace.
    pub bytes: u64,
}

/// A function's time according to the samples.
#[derive(Clone, Debug, Default)]
pub struct Sampled {
    pub name: String,
    pub inclusive: Duration,
    pub exclusive: Duration,
}

#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// Sorted by exclusive time, longest first.
    pub lines: Vec<Line>,
    /// Only with `--last`. Sorted like `lines`.
    pub sampled: Vec<Sampled>,
    pub lost: u64,
    pub warnings: Vec<String>,
    /// The functions whose probes `--budget` removed.
    pub over_budget: Vec<String>,
}

/// Returns `None` if the spools are of a trace, not of a profile.
pub fn profile(spools: &[PathBuf]) -> Result<Option<Profile>> {
    let hosts = hosts::open(spools)?;
    let metadata = || hosts.iter().flat_map(|host| host.spool.metadata.iter().map(move |metadata| (host, metadata)));
    if !metadata().any(|(_, metadata)| matches!(metadata, Metadata::Totals { .. })) {
        return Ok(None);
    }
    let (mut profile, mut lines) = (Profile::default(), IndexMap::new());
    for (host, metadata) in metadata() {
        match metadata {
            Metadata::Warning { text } => profile.warnings.push(text.clone()),
            Metadata::Dropped { function, .. } => profile.over_budget.push(host.functions.name(*function)),
            Metadata::Totals { totals, lost } => {
                profile.lost = profile.lost.saturating_add(*lost);
                add_lines(&mut lines, host, totals);
            }
            _ => {}
        }
    }
    Ok(Some(Profile { lines: sorted(lines, |line| line.exclusive), ..profile }))
}

/// The profile of all that `--last` has recorded, also of what has expired.
pub fn whole_run(spools: &[PathBuf]) -> Result<Profile> {
    let input = Input::open(spools, &|_| {})?;
    let (mut lost, mut lines, mut sampled) = (0u64, IndexMap::new(), IndexMap::new());
    for (nth, host) in input.hosts.iter().enumerate() {
        let run = expiry::whole_run(&input, nth)?;
        lost = lost.saturating_add(run.lost);
        add_lines(&mut lines, host, &run.totals);
        add_samples(&mut sampled, &HostStacks::new(&host.spool.metadata), &run.samples);
    }
    let (lines, sampled) = (sorted(lines, |line| line.exclusive), sorted(sampled, |function| function.exclusive));
    Ok(Profile { lines, sampled, lost, ..Profile::default() })
}

fn sorted<T>(all: IndexMap<String, T>, time: fn(&T) -> Duration) -> Vec<T> {
    let mut all: Vec<_> = all.into_values().collect();
    all.sort_by_key(|entry| Reverse(time(entry)));
    all
}

fn add_samples(all: &mut IndexMap<String, Sampled>, stacks: &HostStacks<'_>, samples: &[(u32, u64)]) {
    for &(stack, nanoseconds) in samples {
        let (time, names) = (Duration::from_nanos(nanoseconds), IndexSet::<_>::from_iter(stacks.functions_in(stack)));
        for (depth, name) in names.into_iter().enumerate() {
            let function =
                all.entry(name).or_insert_with_key(|name| Sampled { name: name.clone(), ..Sampled::default() });
            function.inclusive += time;
            function.exclusive += if depth == 0 { time } else { Duration::ZERO };
        }
    }
}

fn add_lines(lines: &mut IndexMap<String, Line>, Host { calls, functions, .. }: &Host, totals: &[Total]) {
    let metrics = functions.metrics.len() as u64;
    let metric_bytes = if metrics == 0 { 0 } else { 2 * METRIC_BYTES * (1 + metrics) };
    for total in totals {
        let role = if let Subject::Function(id) = total.subject { Some(functions.get(id).role) } else { None };
        let (name, more_bytes) = match &total.subject {
            _ if role.is_some_and(Role::is_fork) => continue,
            Subject::Call(id) => (calls.get(CallId(*id)).name.clone(), MPI_BYTES),
            Subject::Polls(all) => (poll_region(*all), MPI_BYTES),
            // A parallel region also has an implicit barrier, which is a second region.
            Subject::Function(id) if matches!(role, Some(Role::Parallel | Role::Task)) => {
                (functions.name(*id), REGION_BYTES)
            }
            Subject::Function(id) => (functions.name(*id), 0),
            Subject::Region(name) => (name.clone(), 0),
        };
        let line = lines.entry(name.clone()).or_insert(Line { name, ..Line::default() });
        line.is_function = role == Some(Role::Function);
        line.calls = line.calls.saturating_add(total.calls);
        line.inclusive += Duration::from_nanos(total.inclusive);
        line.exclusive += Duration::from_nanos(total.exclusive);
        let bytes = total.regions.saturating_mul(REGION_BYTES + more_bytes + metric_bytes);
        line.bytes = line.bytes.saturating_add(bytes).saturating_sub(total.instants.saturating_mul(TIME_BYTES));
    }
}
