//! Call-stack samples. OTF2's own sample events may not be mixed with Enter and Leave, so a sample is a parameter event
//! whose attribute names a calling context.

mod contexts;

pub use contexts::HostStacks;

use crate::{
    job::Job,
    output::{DefinitionWriter, Interleaved, LockAttributes, Parameter, ProcessContext, Registry, Timeline},
    source::Source,
    summary::Summary,
    tree::{SampleStream, Thread},
};
use anyhow::Result;
use contexts::Contexts;
use rtrace_otf2::{AttributeRef, CallingContextRef, Events, ParameterRef, Type};
use rtrace_parallel::World;
use rtrace_probes::layout::{Activity, AwaitedMutex, Sample};
use rtrace_spool::{Event, EventBuffer, Frame, Stamped};
use std::{
    collections::VecDeque,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

/// Indexed by `Activity`.
const PARAMETERS: [&str; 3] = ["Sample: running", "Sample: blocked", "Sample: waiting"];

/// `None` if no thread in the archive has a sample.
pub struct Samples(Option<Defined>);

struct Defined {
    parameters: [ParameterRef; PARAMETERS.len()],
    attribute: AttributeRef,
    lock: LockAttributes,
    contexts: Contexts,
    /// For each host, the context of each of its stacks.
    by_stack: Vec<Vec<CallingContextRef>>,
    written: AtomicU64,
}

/// Each thread that has a location and samples.
fn sampled_threads<'a>(job: &'a Job<'_>) -> impl Iterator<Item = (rtrace_otf2::LocationRef, &'a Thread)> {
    let processes =
        job.locations.groups.iter().filter_map(|group| Some((group, job.input.tree.process(group.process?))));
    let threads = processes.flat_map(|(group, process)| {
        group.threads.iter().enumerate().map(move |(nth, &place)| (group.location(nth), &process.threads[place]))
    });
    threads.filter(|(_, thread)| !thread.samples.is_empty())
}

impl Source for Samples {
    type Survey = ();
    type State<'a> = ();

    fn define(job: &Job<'_>, _: Vec<()>, registry: &mut Registry) -> Self {
        Self(sampled_threads(job).next().map(|_| {
            let mut contexts = Contexts::default();
            let hosts = job.input.hosts.iter();
            let by_stack = hosts.map(|host| contexts.add(&HostStacks::new(&host.spool.metadata), registry)).collect();
            Defined {
                parameters: PARAMETERS.map(|name| registry.add_parameter(Parameter::Number(name))),
                attribute: registry.add_attribute("CallingContext", "The sampled call stack", Type::CALLING_CONTEXT),
                lock: LockAttributes::define(registry),
                contexts,
                by_stack,
                written: AtomicU64::new(0),
            }
        }))
    }

    fn begin_process(&self, _: ProcessContext<'_>) {}

    fn begin_thread<'a>(&'a self, _: &mut (), timeline: &mut Timeline<'a>) -> Result<()> {
        let context = timeline.context;
        let streams = &context.thread(timeline.location.nth).samples;
        if let Some(defined) = self.0.as_ref().filter(|_| !streams.is_empty()) {
            let frames = streams.iter().flat_map(|stream| context.host.spool.samples(stream.id)).copied().collect();
            timeline.location.interleave(Series { defined, context, frames, samples: VecDeque::new(), written: 0 });
        }
        Ok(())
    }

    fn gather(&mut self, world: &World) -> Result<()> {
        if let Some(written) = self.0.as_mut().map(|defined| defined.written.get_mut()) {
            *written = world.gather([*written])?.into_iter().sum();
        }
        Ok(())
    }

    fn report(&self, _: &Job<'_>, summary: &mut Summary) {
        summary.samples = self.0.as_ref().map_or(0, |defined| defined.written.load(Relaxed));
        summary.events -= summary.samples;
    }

    fn write_definitions(&self, job: &Job<'_>, writer: &mut DefinitionWriter<'_>) -> Result<()> {
        let Some(defined) = &self.0 else { return Ok(()) };
        defined.contexts.write(writer)?;
        for (location, thread) in sampled_threads(job) {
            let all = || thread.samples.iter().filter_map(|SampleStream { scheduling, .. }| scheduling.as_ref());
            let Some(last) = all().next_back() else { continue };
            let numbers = [
                ("RunningTime", all().fold(0, |sum: u64, part| sum.saturating_add(part.running))),
                ("RunQueueTime", all().fold(0, |sum: u64, part| sum.saturating_add(part.runnable))),
                ("HostProcessors", last.host_processors.into()),
            ];
            for (name, value) in numbers {
                let name = writer.text(name)?;
                writer.out.thread_property(location, name, value)?;
            }
            let (name, processors) = (writer.text("Processors")?, writer.text(&last.processors)?);
            writer.out.thread_text_property(location, name, processors)?;
        }
        Ok(())
    }
}

/// The samples of one thread that are still to be written.
struct Series<'a> {
    defined: &'a Defined,
    context: ProcessContext<'a>,
    frames: VecDeque<Frame>,
    samples: VecDeque<Converted>,
    written: u64,
}

struct Converted {
    time: u64,
    parameter: ParameterRef,
    context: CallingContextRef,
    nanoseconds: u32,
    mutex: AwaitedMutex,
}

impl Series<'_> {
    /// `None` for a sample in a pause, and for a damaged one.
    fn convert(&self, time: u64, activity: Activity::Type, sample: Sample, mutex: AwaitedMutex) -> Option<Converted> {
        let stacks = &self.defined.by_stack[self.context.process.host];
        let context = *stacks.get(sample.stack as usize).filter(|&&context| context != CallingContextRef::NONE)?;
        let parameter = *self.defined.parameters.get(usize::from(activity))?;
        let converted = Converted { time, parameter, context, nanoseconds: sample.nanoseconds, mutex };
        (time >= self.context.host.since() && self.context.is_on(time)).then_some(converted)
    }

    /// The number of the location whose thread has the id `tid` at `time`.
    fn location_of(&self, tid: u32, time: u64) -> Option<usize> {
        let is_it = |thread: &Thread| thread.tid == tid && thread.created <= time;
        (0..self.context.group.threads.len()).rfind(|&nth| is_it(self.context.thread(nth)))
    }
}

impl Interleaved for Series<'_> {
    fn due(&mut self) -> Result<Option<u64>> {
        while self.samples.is_empty() {
            let (Some(frame), mut events) = (self.frames.pop_front(), EventBuffer::default()) else { return Ok(None) };
            events.load(&self.context.host.spool, frame)?;
            for Stamped { time, event, .. } in events.iter() {
                let Event::Sample { activity, sample, mutex } = event else { continue };
                self.samples.extend(self.convert(time, activity, sample, mutex));
            }
            self.samples.make_contiguous().sort_by_key(|sample| sample.time);
        }
        Ok(self.samples.front().map(|sample| sample.time))
    }

    fn write(&mut self, events: &mut Events<'_>, time: u64) -> Result<()> {
        let Some(Converted { parameter, context, nanoseconds, mutex, .. }) = self.samples.pop_front() else {
            return Ok(());
        };
        self.written += 1;
        if mutex.address != 0 {
            self.defined.lock.add(events, mutex.address, self.location_of(mutex.holder, time))?;
        }
        events.context_attribute(self.defined.attribute, context)?;
        Ok(events.number_parameter(time, parameter, nanoseconds.into())?)
    }

    fn finish(&mut self) {
        self.defined.written.fetch_add(self.written, Relaxed);
    }
}
