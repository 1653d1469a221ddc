//! The start of a session: checks the recorder's first message, loads the probes, and hands over the shared maps.

use crate::{
    access::Caller,
    bpf::{ProbeOptions, Probes, has_single_probes},
    cost,
    message_socket::MessageSocket,
    metrics::{Metric, OpenMetrics},
    protocol::{Opened, Opening, Reply, VERSION},
    requirements, validation,
};
use anyhow::{Context, Result, anyhow, ensure};
use nix::unistd::{SysconfVar, sysconf};
use rtrace_probes::layout::MAX_RINGS;
use std::{
    os::{fd::AsFd, unix::net::UnixStream},
    time::Instant,
};
use tracing::info;

/// Lower than for other requests, because a list of names can take 24 times as much memory as its message.
const MAX_OPENING_BYTES: u32 = 64 << 10;

/// Returns the probes and the socket for events, or `None` if the caller has hung up without a message.
pub fn open(requests: &MessageSocket, caller: &Caller) -> Result<Option<(Probes, UnixStream)>> {
    let Some((opening, descriptors)) = requests.receive_at_most::<Opening>(MAX_OPENING_BYTES)? else { return Ok(None) };
    ensure!(opening.version == VERSION, "the daemon is rtrace {VERSION}; use the same release");
    ensure!(
        opening.pid == caller.pid.as_raw().cast_unsigned(),
        "the daemon is in another PID namespace; trace from outside the container"
    );
    validation::check_opening(&opening, descriptors.len())?;
    requirements::check()?;
    requirements::allow_most_files()?;

    let start = Instant::now();
    let (rings, ring_bytes) = ring_sizes(&opening, caller)?;
    let metrics = opening.metrics.as_deref().map(open_metrics).transpose()?.unwrap_or_default();
    let follows_scheduler = opening.sched || opening.metrics.is_some();
    let options = ProbeOptions {
        rings,
        ring_bytes,
        follows_scheduler,
        follows_system_calls: opening.followed != 0,
        counters: &metrics.counters,
        is_restricted: caller.is_restricted(),
    };
    let mut probes = Probes::load(&options).context("cannot load the probes")?;
    probes.control.configure(|settings| {
        (settings.helper, settings.is_restricted) = (std::process::id(), caller.is_restricted().into());
        settings.metrics_bytes = if metrics.slots.is_empty() { 0 } else { metrics.record_bytes() as u32 };
        (settings.counters, settings.has_budget) = (metrics.counters.len() as u32, opening.has_budget.into());
        (settings.paused, settings.records_off_cpu) = (opening.starts_paused.into(), opening.sched.into());
        settings.followed = opening.followed;
    })?;

    let cost = cost::measure(&probes.programs.enter).map_err(|error| format!("{error:#}"));
    probes.control.configure(|settings| settings.probe_ns = cost.as_ref().map_or(0, |it| it.trap + it.step) as u32)?;

    let opened = Opened {
        metrics: metrics.slots,
        missing_metrics: metrics.missing.into_iter().map(Into::into).collect(),
        cost,
        filters_by_process: requirements::filters_by_process(),
        has_single_probes: has_single_probes(),
        is_plain: probes.is_plain,
    };
    info!(
        rings,
        ring_bytes,
        single_uprobes = opened.has_single_probes,
        sleepable = !opened.is_plain,
        cost = ?opened.cost,
        elapsed = ?start.elapsed(),
        "loaded the probes"
    );
    let (ours, theirs) = UnixStream::pair()?;
    requests.send(&Reply::Opened(opened), &[vec![theirs.as_fd()], probes.shared_descriptors()].concat())?;
    Ok(Some((probes, ours)))
}

/// The number of ring buffers and the size of each, within the caller's limit.
fn ring_sizes(opening: &Opening, caller: &Caller) -> Result<(u32, u32)> {
    let rings = u32::try_from(sysconf(SysconfVar::_NPROCESSORS_ONLN)?.unwrap_or(1))?.clamp(1, MAX_RINGS);
    let limit = caller.limits.map_or(u64::MAX, |limits| limits.buffer_bytes);
    let largest_allowed = 1 << (limit / u64::from(rings)).max(1).ilog2().min(30);
    let default: u32 = if rings <= 8 { 16 << 20 } else { 8 << 20 };
    let ring_bytes = opening.ring_bytes.unwrap_or(default.min(largest_allowed));
    ensure!(
        u64::from(rings) * u64::from(ring_bytes) <= limit,
        "a recording may have {limit} bytes of buffers, for {rings} processors; lower --buffer-size"
    );
    Ok((rings, ring_bytes))
}

fn open_metrics(names: &[String]) -> Result<OpenMetrics> {
    let wanted: Result<Vec<Metric>, String> = names.iter().map(|name| name.parse()).collect();
    OpenMetrics::open(&wanted.map_err(|known| anyhow!(known))?)
}
