//! The resident memory of each process, which the recorder samples. It is the metric `rss` of the first thread.

use crate::{
    job::Job,
    output::{Interleaved, MetricMember, ProcessContext, Registry, Timeline},
    source::Source,
    tree::{ProcessIndex, pids::Pids},
};
use anyhow::Result;
use rtrace_otf2::{Events, MetricRef, Occurrence, Type};
use rtrace_spool::Metadata;
use rustc_hash::FxHashMap;

pub struct Rss {
    /// `None` if no process in the archive has a sample.
    metric: Option<MetricRef>,
    /// Times and bytes, sorted by time.
    samples: FxHashMap<ProcessIndex, Vec<(u64, u64)>>,
}

impl Source for Rss {
    type Survey = ();
    type State<'a> = ();

    fn define(job: &Job<'_>, _: Vec<()>, registry: &mut Registry) -> Self {
        let (pids, mut samples) = (Pids::new(&job.input.tree.processes), FxHashMap::<_, Vec<_>>::default());
        for (nth, host) in job.input.hosts.iter().enumerate() {
            for entry in &host.spool.metadata {
                let Metadata::Readings { source, pid, values } = entry else { continue };
                for &(time, bytes) in values.iter().filter(|&&(time, _)| source == "rss" && time >= host.since()) {
                    let process = pids.find(nth, *pid, time).filter(|&process| job.locations.of(process).is_some());
                    if let Some(process) = process {
                        samples.entry(process).or_default().push((time, bytes));
                    }
                }
            }
        }
        samples.values_mut().for_each(|own| own.sort_by_key(|&(time, _)| time));
        let member = MetricMember { unit: "bytes", ..MetricMember::new("rss", "Resident memory of the process") };
        Self { metric: (!samples.is_empty()).then(|| registry.add_metric(vec![member], Occurrence::ANY_TIME)), samples }
    }

    fn begin_process(&self, _: ProcessContext<'_>) {}

    fn begin_thread<'a>(&'a self, _: &mut (), timeline: &mut Timeline<'a>) -> Result<()> {
        let samples = self.samples.get(&timeline.context.process.index).filter(|_| timeline.location.nth == 0);
        if let Some((metric, samples)) = self.metric.zip(samples) {
            timeline.location.interleave(Series { metric, samples });
        }
        Ok(())
    }
}

/// The samples of one process that are still to be written.
struct Series<'a> {
    metric: MetricRef,
    samples: &'a [(u64, u64)],
}

impl Interleaved for Series<'_> {
    fn due(&mut self) -> Result<Option<u64>> {
        Ok(self.samples.first().map(|&(time, _)| time))
    }

    fn write(&mut self, events: &mut Events<'_>, time: u64) -> Result<()> {
        let Some(&(_, bytes)) = self.samples.split_off_first() else { return Ok(()) };
        Ok(events.metric(time, self.metric, Type::UINT64, [bytes].into_iter())?)
    }
}
