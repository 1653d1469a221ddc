//! Opens the spools, one for each host. Ids and times are meaningful only within their own spool.

use crate::{call::CallTable, clock::Clock, functions::Functions};
use anyhow::{Result, ensure};
use rayon::prelude::*;
use rtrace_spool::{DateOffset, Metadata, Spool, checkpoint::Checkpoint};
use std::{collections::BTreeSet, path::PathBuf};

pub struct Host {
    pub spool: Spool,
    pub calls: CallTable,
    pub functions: Functions,
    pub name: String,
    /// The job's id, if the spool is one of several.
    pub job: Option<String>,
    pub started: u64,
    /// Converts the host's times to dates, according to its own wall clock.
    pub wall: Clock,
    /// How far those may be off, where `attach --job` has measured and corrected the clock.
    pub wall_error: u64,
}

impl Host {
    /// What `--last` has kept of the expired events, if any have expired.
    pub fn checkpoint(&self) -> Option<&Checkpoint> {
        self.spool
            .metadata
            .first()
            .and_then(|entry| if let Metadata::Checkpoint(it) = entry { Some(&**it) } else { None })
    }

    /// The events before this time have expired. The few that are still read are written with this time.
    #[inline]
    pub fn since(&self) -> u64 {
        self.checkpoint().map_or(0, |checkpoint| checkpoint.since)
    }

    pub fn new(spool: Spool) -> Self {
        let (mut name, mut job, mut dates, mut offset) = (None, None, vec![], DateOffset { ahead: 0, error: 0 });
        for entry in &spool.metadata {
            match entry {
                Metadata::Started { host, time, date } => {
                    name.get_or_insert_with(|| host.clone());
                    dates.push((*time, *date));
                }
                &Metadata::Date { time, date } => dates.push((time, date)),
                &Metadata::DateOffset(measured) => offset = measured,
                Metadata::Job { id, host, .. } => (job, name) = (Some(id.clone()), Some(host.clone())),
                _ => {}
            }
        }
        dates.iter_mut().for_each(|(_, date)| *date = date.saturating_sub_signed(offset.ahead));
        let [first, last] = [dates.first(), dates.last()].map(|pair| pair.copied().unwrap_or_default());
        let (calls, functions) = (CallTable::new(&spool.metadata), Functions::new(&spool.metadata));
        Self {
            spool,
            calls,
            functions,
            name: name.unwrap_or_default(),
            job,
            started: first.0,
            wall_error: offset.error,
            wall: Clock::from_dates(first, last),
        }
    }
}

/// Returns at least one host, sorted by name.
pub fn open(spools: &[PathBuf]) -> Result<Vec<Host>> {
    let mut hosts =
        spools.par_iter().map(|path| Ok((Host::new(Spool::open(path)?), path))).collect::<Result<Vec<_>>>()?;
    ensure!(!hosts.is_empty(), "there is no spool");
    // A host may have failed before it began to record.
    let has_begun =
        |(host, _): &(Host, _)| host.spool.metadata.iter().any(|metadata| matches!(metadata, Metadata::Started { .. }));
    if hosts.iter().any(has_begun) {
        hosts.retain(has_begun)
    } else {
        hosts.truncate(1)
    }
    hosts.sort_by_key(|(host, _)| (host.name.clone(), host.started));
    for [(one, its), (other, path)] in hosts.array_windows() {
        let (its, path) = (its.display(), path.display());
        ensure!(
            one.job == other.job && one.job.is_some(),
            "{its} and {path} are of different jobs; give each job a folder of its own"
        );
        ensure!(
            (&one.name, one.started) != (&other.name, other.started),
            "{its} and {path} are copies of one spool; remove one"
        );
    }
    // Hosts may have different counters, and the archive has one metric class, so keep the metrics that all hosts have.
    let common = hosts[0].0.functions.metrics.clone();
    let is_in_all =
        |name: &str| hosts.iter().all(|(host, _)| host.functions.metrics.iter().any(|own| own.name == name));
    let common: Vec<_> = common.into_iter().map(|metric| metric.name).filter(|name| is_in_all(name)).collect();
    hosts.iter_mut().for_each(|(host, _)| host.functions.metrics.retain(|metric| common.contains(&metric.name)));
    Ok(hosts.into_iter().map(|(host, _)| host).collect())
}

/// The hosts that some spool names as part of the job, but that have no spool.
pub fn missing(hosts: &[Host]) -> Vec<&str> {
    let named = hosts.iter().flat_map(|host| &host.spool.metadata).flat_map(|metadata| match metadata {
        Metadata::Job { hosts, .. } => hosts.as_slice(),
        _ => &[],
    });
    let mut names: BTreeSet<&str> = named.map(String::as_str).collect();
    hosts.iter().for_each(|host| _ = names.remove(host.name.as_str()));
    names.into_iter().collect()
}
