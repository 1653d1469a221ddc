//! The metrics that `--metrics` can record, and the perf counters behind some of them.

#![allow(unsafe_code)]

use crate::protocol::MetricSlot;
use anyhow::{Result, anyhow, ensure};
use perf_event_open_sys::bindings::*;
use rtrace_probes::layout::{MAX_COUNTERS, Metrics};
use std::{
    io,
    mem::offset_of,
    os::fd::{FromRawFd, OwnedFd},
    str::FromStr,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Origin {
    /// The probes read the value from the kernel, and put it at this offset in every METRICS record.
    Kernel(usize),
    /// A perf event, by type and number.
    Counter(u32, u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Metric {
    name: &'static str,
    description: &'static str,
    origin: Origin,
}

const fn metric(name: &'static str, description: &'static str, origin: Origin) -> Metric {
    Metric { name, description, origin }
}

const fn hardware(number: u32) -> Origin {
    Origin::Counter(PERF_TYPE_HARDWARE, number)
}

/// The first `DEFAULTS` are what `--metrics` without a list records.
const METRICS: [Metric; 11] = [
    metric("cpu-time", "Time on a processor", Origin::Kernel(offset_of!(Metrics, cpu_time))),
    metric("page-faults", "Page faults", Origin::Kernel(offset_of!(Metrics, page_faults))),
    metric("context-switches", "Context switches", Origin::Kernel(offset_of!(Metrics, context_switches))),
    metric("cycles", "Processor cycles", hardware(PERF_COUNT_HW_CPU_CYCLES)),
    metric("instructions", "Instructions retired", hardware(PERF_COUNT_HW_INSTRUCTIONS)),
    metric("cache-references", "Accesses to the last cache", hardware(PERF_COUNT_HW_CACHE_REFERENCES)),
    metric("cache-misses", "Misses in the last cache", hardware(PERF_COUNT_HW_CACHE_MISSES)),
    metric("branches", "Branches retired", hardware(PERF_COUNT_HW_BRANCH_INSTRUCTIONS)),
    metric("branch-misses", "Branches mispredicted", hardware(PERF_COUNT_HW_BRANCH_MISSES)),
    metric(
        "minor-faults",
        "Page faults without I/O",
        Origin::Counter(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MIN),
    ),
    metric("major-faults", "Page faults with I/O", Origin::Counter(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS_MAJ)),
];
const DEFAULTS: usize = 5;

impl Metric {
    pub fn names() -> impl Iterator<Item = &'static str> {
        METRICS.into_iter().map(|metric| metric.name)
    }
}

impl FromStr for Metric {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = || Self::names().collect::<Vec<_>>().join(", ");
        METRICS.into_iter().find(|metric| metric.name == name).ok_or_else(|| format!("the metrics are {}", known()))
    }
}

/// One perf event for each processor, by its number.
pub type Counter = Vec<(u32, OwnedFd)>;

/// The metrics of one recording.
#[derive(Default)]
pub struct OpenMetrics {
    pub slots: Vec<MetricSlot>,
    pub counters: Vec<Counter>,
    /// Defaults that the machine lacks.
    pub missing: Vec<&'static str>,
}

impl OpenMetrics {
    /// If `wanted` is empty, opens the defaults that the machine has.
    pub fn open(wanted: &[Metric]) -> Result<Self> {
        let mut opened = Self::default();
        for metric in METRICS[..if wanted.is_empty() { DEFAULTS } else { METRICS.len() }].iter() {
            let offset = match metric.origin {
                _ if !wanted.is_empty() && !wanted.contains(metric) => continue,
                Origin::Kernel(offset) => offset,
                Origin::Counter(kind, number) => match open_counter(kind, number) {
                    Ok(counter) => {
                        opened.counters.push(counter);
                        opened.record_bytes() - size_of::<u64>()
                    }
                    Err(cause) if wanted.is_empty() => {
                        tracing::debug!(metric = metric.name, %cause, "cannot open a perf counter");
                        opened.missing.push(metric.name);
                        continue;
                    }
                    Err(cause) => {
                        let name = metric.name;
                        return Err(anyhow!("this machine cannot count {name} ({cause}); leave it out of --metrics"));
                    }
                },
            };
            let (name, description) = (metric.name.into(), metric.description.into());
            opened.slots.push(MetricSlot { name, description, is_nanoseconds: offset == 0, slot: offset / 8 });
        }
        ensure!(opened.counters.len() <= MAX_COUNTERS as usize, "--metrics takes at most {MAX_COUNTERS} perf counters");
        Ok(opened)
    }

    pub fn record_bytes(&self) -> usize {
        offset_of!(Metrics, counters) + self.counters.len() * size_of::<u64>()
    }
}

fn open_counter(kind: u32, number: u32) -> io::Result<Counter> {
    let size = size_of::<perf_event_attr>() as u32;
    let mut event = perf_event_attr { type_: kind, size, config: number.into(), ..perf_event_attr::default() };
    // A counter that was multiplexed with others would miss events.
    event.set_pinned(1);
    // The probes' own work is in the kernel, and is not to be counted.
    event.set_exclude_kernel((kind == PERF_TYPE_HARDWARE).into());
    let open = |cpu: u32| {
        // SAFETY: the kernel only reads the attributes, and a new descriptor has no other owner.
        unsafe {
            match perf_event_open_sys::perf_event_open(&raw mut event, -1, cpu as i32, -1, PERF_FLAG_FD_CLOEXEC.into())
            {
                ..0 => Err(io::Error::last_os_error()),
                descriptor => Ok((cpu, OwnedFd::from_raw_fd(descriptor))),
            }
        }
    };
    aya::util::online_cpus().map_err(|(_, error)| error)?.into_iter().map(open).collect()
}
