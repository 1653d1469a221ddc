//! The scheduler: the counters of `--metrics` on each Enter and Leave, and the off-CPU intervals of `--sched`, which
//! are written as regions inside whatever the thread was doing.

use crate::{
    job::Job,
    output::{Attribute, Interleaved, MetricMember, ProcessContext, Region, Registry, Timeline},
    source::Source,
    summary::{Preemption, Summary},
};
use anyhow::Result;
use parking_lot::Mutex;
use rtrace_otf2::{Events, LocationRef, MetricMode, MetricRef, Occurrence, Paradigm, RegionRef, RegionRole, Type};
use rtrace_parallel::World;
use rtrace_probes::layout::OffCpuInterval;
use rtrace_spool::{Event, EventBuffer, Frame, Metric, Spool, Stamped};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::{collections::VecDeque, time::Duration};

pub struct Scheduler {
    /// The metric of `--metrics`, and for each host the words of its members in `Metrics`.
    counters: Option<(MetricRef, Vec<Vec<usize>>)>,
    off_cpu: Option<OffCpu>,
}

struct OffCpu {
    /// Indexed by `State`.
    regions: [RegionRef; 3],
    /// The metric for the processor that a thread runs on.
    cpu: MetricRef,
    totals: Mutex<FxHashMap<LocationRef, Totals>>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Totals {
    pub preempted: u64,
    pub migrations: u64,
}

impl Source for Scheduler {
    type Survey = ();
    type State<'a> = ();

    fn define(job: &Job<'_>, _: Vec<()>, registry: &mut Registry) -> Self {
        let hosts = &job.input.hosts;
        let counters = Some(&hosts[0].functions.metrics).filter(|metrics| !metrics.is_empty()).map(|metrics| {
            let slots = hosts.iter().map(|host| host.functions.metrics.iter().map(|metric| metric.slot).collect());
            (registry.add_metric(metrics.iter().map(counter).collect(), Occurrence::WITH_REGIONS), slots.collect())
        });
        let off_cpu = hosts.iter().any(|host| host.spool.has_off_cpu()).then(|| {
            let names = ["off CPU: blocked", "off CPU: woken", "off CPU: preempted"];
            let regions =
                names.map(|name| registry.add_region(Region::new(name, Paradigm::TRACER, RegionRole::ARTIFICIAL)));
            let cpu = MetricMember::new("CPU", "The processor that the thread runs on");
            OffCpu { regions, cpu: registry.add_metric(vec![cpu], Occurrence::ANY_TIME), totals: Mutex::default() }
        });
        Self { counters, off_cpu }
    }

    fn begin_process(&self, _: ProcessContext<'_>) {}

    fn begin_thread<'a>(&'a self, _: &mut (), timeline: &mut Timeline<'a>) -> Result<()> {
        let (context, nth) = (timeline.context, timeline.location.nth);
        timeline.synchronous_metric =
            self.counters.as_ref().map(|(metric, slots)| (*metric, &slots[context.process.host][..]));
        if let Some(shared) = &self.off_cpu {
            let (spool, location) = (&context.host.spool, context.group.location(nth));
            let frames = spool.off_cpu_intervals(context.thread(nth).id).iter();
            let (stretches, is_open, cpu, totals) = Default::default();
            timeline.location.interleave(Intervals {
                shared,
                location,
                spool,
                frames,
                since: context.host.since(),
                stretches,
                is_open,
                cpu,
                totals,
            });
        }
        Ok(())
    }

    fn gather(&mut self, world: &World) -> Result<()> {
        if let Some(totals) = self.off_cpu.as_mut().map(|off_cpu| off_cpu.totals.get_mut()) {
            *totals = world.gather(totals.drain())?.into_iter().collect();
        }
        Ok(())
    }

    fn report(&self, job: &Job<'_>, summary: &mut Summary) {
        let Some(all) = self.off_cpu.as_ref().map(|off_cpu| off_cpu.totals.lock()) else { return };
        for group in &job.locations.groups {
            for nth in 0..group.threads.len() {
                let totals = all.get(&group.location(nth)).copied().unwrap_or_default();
                summary.migrations += totals.migrations;
                let time = Duration::from_nanos(totals.preempted);
                if summary.preemption.as_ref().is_none_or(|longest| longest.time < time) {
                    summary.preemption = Some(Preemption { location: group.location_name(nth), time });
                }
            }
        }
    }
}

fn counter(metric: &Metric) -> MetricMember {
    let (unit, exponent) = if metric.is_nanoseconds { ("s", -9) } else { ("#", 0) };
    MetricMember {
        mode: MetricMode::SINCE_START,
        unit,
        exponent,
        ..MetricMember::new(&metric.name, &metric.description)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Blocked,
    Woken,
    Preempted,
}

/// A part of an off-CPU interval with one state.
#[derive(Clone, Copy)]
struct Stretch {
    start: u64,
    end: u64,
    state: State,
    /// The processors before and after, if the thread runs when the stretch ends.
    cpus: Option<(u32, u32)>,
}

/// One thread's off-CPU intervals.
struct Intervals<'a> {
    shared: &'a OffCpu,
    location: LocationRef,
    spool: &'a Spool,
    frames: std::slice::Iter<'a, Frame>,
    /// What `Host::since` returns.
    since: u64,
    stretches: VecDeque<Stretch>,
    /// The first stretch has been entered.
    is_open: bool,
    cpu: Option<u32>,
    totals: Totals,
}

impl Interleaved for Intervals<'_> {
    fn due(&mut self) -> Result<Option<u64>> {
        while self.stretches.is_empty() {
            let (Some(&frame), mut events) = (self.frames.next(), EventBuffer::default()) else { return Ok(None) };
            events.load(self.spool, frame)?;
            for Stamped { time: end, event, .. } in events.iter() {
                let Event::OffCpu(interval) = event else { continue };
                let OffCpuInterval { since, runnable, from_cpu, to_cpu } = interval.get();
                let state = if runnable == since { State::Preempted } else { State::Woken };
                let blocked = Stretch { start: since, end: runnable.min(end), state: State::Blocked, cpus: None };
                self.stretches.extend((state == State::Woken).then_some(blocked));
                self.stretches.push_back(Stretch {
                    start: runnable.min(end),
                    end,
                    state,
                    cpus: Some((from_cpu, to_cpu)),
                });
            }
            self.stretches.retain_mut(|stretch| {
                stretch.start = stretch.start.max(self.since);
                stretch.end >= self.since
            });
        }
        Ok(self.stretches.front().map(|next| if self.is_open { next.end } else { next.start }))
    }

    fn write(&mut self, events: &mut Events<'_>, time: u64) -> Result<()> {
        let Some(&Stretch { start, end, state, cpus }) = self.stretches.front() else { return Ok(()) };
        if !self.is_open && start < end {
            self.is_open = true;
            return Ok(events.enter(time, self.shared.regions[state as usize])?);
        }
        let origin = cpus.filter(|(from, to)| from != to).map(|(from, _)| from);
        self.totals.migrations += u64::from(origin.is_some());

        if let Some(origin) = origin.filter(|_| self.is_open) {
            events.attribute(Attribute::MigratedFrom.into(), origin.into())?;
        }
        self.interrupt(events, time)?;
        self.stretches.pop_front();
        if let Some((_, cpu)) = cpus.filter(|&(_, cpu)| self.cpu.replace(cpu) != Some(cpu)) {
            events.metric(time, self.shared.cpu, Type::UINT64, [cpu.into()].into_iter())?;
        }
        Ok(())
    }

    /// A thread that is off its processor can still get an event from another thread, such as the end of its team.
    fn interrupt(&mut self, events: &mut Events<'_>, time: u64) -> Result<bool> {
        let Some(stretch) = self.stretches.front_mut().filter(|_| std::mem::take(&mut self.is_open)) else {
            return Ok(false);
        };
        let length = time.saturating_sub(std::mem::replace(&mut stretch.start, time));
        self.totals.preempted += if stretch.state == State::Preempted { length } else { 0 };
        events.leave(time, self.shared.regions[stretch.state as usize])?;
        Ok(true)
    }

    fn finish(&mut self) {
        self.shared.totals.lock().insert(self.location, self.totals);
    }
}
