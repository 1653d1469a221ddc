//! Prepares a recording, runs it, and writes the metadata at its start and its end.

use super::{
    event_loop::{Ending, EventLoop},
    kernel::Kernel,
};
use crate::{
    clock::now_with_date,
    commands::{self, Commands, Remote},
    context::SessionContext,
    fast::Fast,
    helper::{Helper, NoDaemon},
    inspect::watchdog,
    options::{Job, Options, Probes},
    placement::{FunctionContext, FunctionProbes},
    sampling::{PerfAccess, Sampler, Setup},
    select::Matcher,
    sources::{self, Sources},
    spool::{SpoolWriter, Stalls},
    symbolizer::Symbolizer,
};
use anyhow::{Context, Error, Result, anyhow};
use nix::unistd::{Pid, gethostname};
use rtrace_daemon::{protocol::Opened, requirements};
use rtrace_spool::Metadata;
use std::{cell::RefCell, fs::File, os::fd::BorrowedFd, sync::mpsc::channel, thread};
use tracing::info;

const NOTHING_SEEN: &str = "no MPI call was seen; if the program has MPI linked statically, trace it as root or with \
                            the daemon, and with --probes uprobes";

/// A recording that is ready to begin. It has no thread and no runtime yet, so the process may still fork.
pub struct Recorder {
    /// The error says why eBPF is not available.
    kernel: Result<Kernel>,
    fast: Option<Fast>,
    options: Options,
    remote: Remote,
    commands: Commands,
}

/// A recording whose spool is complete, and whose job is free of probes.
pub struct Recording {
    helper: Option<Helper>,
    /// Why the spool ends before the job did.
    pub failure: Option<String>,
}

impl Recording {
    /// Returns when the kernel has released the recording's BPF objects, which takes a moment.
    pub fn await_end(&self) {
        self.helper.iter().for_each(Helper::await_end);
    }
}

impl Recorder {
    /// Has the helper load the probes, or falls back on the in-process probes. The process must have one thread.
    pub fn prepare(options: Options) -> Result<Self> {
        let sources = sources::enabled(&options);
        // A profile cannot put a thread's events from the two kinds of probe in order.
        let loaded = match options.profile && options.preloads() {
            true => Err(anyhow!("--profile uses one kind of probe")),
            false => Kernel::load(&options, &sources),
        };
        let can_do_without =
            |error: &Error| options.probes == Probes::Fast || options.may_do_without_ebpf && error.is::<NoDaemon>();
        let mut kernel = match (loaded, sources.option_needing_ebpf(&options)) {
            (Err(error), Some(option)) => return Err(error.context(format!("{option} needs eBPF"))),
            (Err(error), _) if !can_do_without(&error) => return Err(error),
            (kernel, _) => kernel,
        };
        if let Err(error) = &kernel {
            info!("recording without eBPF: {error:#}");
        }
        let is_fast = options.preloads() || kernel.is_err();
        let fast =
            is_fast.then(|| Fast::new(kernel.as_mut().ok().and_then(|kernel| kernel.marks.take()))).transpose()?;
        let (remote, commands) = commands::channel();
        Ok(Self { kernel, fast, options, remote, commands })
    }

    /// Why the recording runs without eBPF, if it does.
    pub fn why_no_ebpf(&self) -> Option<String> {
        let error = self.kernel.as_ref().err()?;
        Some(if error.is::<NoDaemon>() { "no privilege and no daemon".into() } else { format!("no eBPF ({error:#})") })
    }

    /// The address of the control socket, if the job is to get the in-process probes.
    pub fn address(&self) -> Option<String> {
        self.fast.as_ref().map(Fast::address)
    }

    /// Moves this process, which must have one thread, into a new mount namespace for the job that it will launch.
    /// Returns false if that is not permitted.
    pub fn isolate_mounts(&mut self) -> bool {
        self.kernel.as_mut().is_ok_and(Kernel::isolate_mounts)
    }

    /// What the kernel supports. `None` without eBPF.
    pub fn features(&self) -> Option<&Opened> {
        self.kernel.as_ref().ok().map(|kernel| &kernel.opened)
    }

    pub fn remote(&self) -> Remote {
        self.remote.clone()
    }

    /// Calls `start` once the job has its probes, and records until `stop` is readable. An error means that the
    /// recording never began. Do not call it from async code, and do not fork while it runs.
    pub fn record(self, job: &Job<'_>, spool: File, start: impl FnOnce(), stop: BorrowedFd<'_>) -> Result<Recording> {
        // Each file with probes takes a descriptor.
        requirements::allow_most_files()?;
        let (max_spool_bytes, last, file) = (self.options.max_spool_bytes, self.options.last, &spool);
        let spool = file.try_clone().and_then(|file| SpoolWriter::new(file, max_spool_bytes, last));
        let spool = &spool.context("cannot write the spool")?;
        let Self { mut kernel, fast, options, remote, commands } = self;
        // Without `uprobe_multi` the probes take seconds to come out, which `await_end` should not wait for.
        let helper =
            kernel.as_ref().ok().filter(|kernel| !kernel.opened.has_single_probes).map(|kernel| kernel.helper.clone());
        let sources = &sources::enabled(&options);
        let (symbolizer, run_symbolizer) = Symbolizer::new(&options.selection.debug_files, spool);
        let probes = kernel.as_mut().ok().and_then(|kernel| Some((&kernel.helper, kernel.saved_returns.take()?)));
        let sampling = Setup::new(&options, probes);
        if let Some(fast) = &fast {
            fast.control_block().configure(&options, sampling.as_ref().and_then(Setup::timer_period));
        }
        let stalls = &Stalls::default();
        let sampling = sampling.map(|setup| Sampler::new(setup, &options, spool)).transpose();
        let (sampler, run_sampler) = sampling.context("cannot start the sampler")?.unzip();
        let perf = PerfAccess::find(kernel.as_ref().ok().map(|kernel| &kernel.helper)).ok();
        let ending = thread::scope(|scope| {
            // The watchdog's thread ends when `roots` is dropped.
            let ((roots, new_roots), on_hang) = (channel(), options.on_hang.as_ref());
            job.roots().iter().for_each(|&pid| _ = roots.send(pid));
            scope.spawn(move || watchdog::run(&new_roots, on_hang, perf, spool));
            let (_keeps_expiring, end_of_expiry) = channel();
            last.map(|last| scope.spawn(move || spool.expire(last, file, &end_of_expiry)));
            scope.spawn(run_symbolizer);
            run_sampler.into_iter().for_each(|run| _ = scope.spawn(run));
            let sampler = &scopeguard::guard(sampler.unwrap_or_default(), |sampler| sampler.stop());
            // The symbolizer's thread ends when this handle is dropped, which must happen inside the scope.
            let symbolizer = symbolizer;
            let context = SessionContext {
                options: &options,
                spool,
                symbolizer: &symbolizer,
                stalls,
                sampler,
                roots: &roots,
                remote: &remote,
            };
            write_beginning(context, sources, kernel.as_ref().ok().map(|kernel| &kernel.opened))?;
            let (control_block, address) = fast.as_ref().map(|fast| (fast.control_block(), fast.address())).unzip();
            let run = || {
                let matcher = &RefCell::new(Matcher::new(&options.selection));
                let event_loop = EventLoop::new(context, sources, control_block.as_deref(), commands, stop)
                    .context("cannot start the recorder")?;
                let Ok(kernel) = kernel else {
                    start();
                    let context =
                        FunctionContext { session: context, sources, matcher, programs: None, settings: None };
                    let ending = event_loop.run_alone(FunctionProbes::new(context));
                    matcher.borrow().warnings().into_iter().for_each(|warning| spool.warn(warning));
                    return Ok((ending, true));
                };
                kernel.record(job, context, sources, event_loop, address.as_deref(), start)
            };
            let Some(fast) = fast else { return run().map(|(ending, _)| ending) };
            let pid = if let &Job::Launched(pid) = job { pid } else { Pid::this() };
            let (outcome, drained) = fast.serve(pid, context, run)?;
            let (ending, relies_on_fast) = outcome?;
            if relies_on_fast && !matches!(job, Job::Running(_)) && !drained.has_seen_calls {
                spool.warn_of_missing_calls(NOTHING_SEEN.into());
            }
            let (full_at, stopped_at) = (ending.full_at.max(drained.full_at), ending.stopped_at.max(drained.ended_at));
            Ok(Ending { full_at, stopped_at, ..ending })
        })?;
        sources.end(spool);
        stalls.write(spool);
        write_ending(spool, &ending);
        let failure = spool.failure().map(|cause| format!("the spool cannot be written: {cause}"));
        Ok(Recording { helper, failure: failure.or(ending.outcome.err().map(|error| format!("{error:#}"))) })
    }
}

/// `probes` is `None` without eBPF.
fn write_beginning(context: SessionContext<'_>, sources: &Sources, probes: Option<&Opened>) -> Result<()> {
    let SessionContext { options, spool, .. } = context;
    options.membership.iter().for_each(|membership| spool.write_metadata(&membership.clone().into()));
    let (time, date) = now_with_date();
    spool.write_metadata(&Metadata::Started { time, date, host: gethostname()?.to_string_lossy().into() });
    options.date_offset.inspect(|&offset| spool.write_metadata(&Metadata::DateOffset(offset)));
    let metrics = probes
        .map_or(vec![], |probes| probes.metrics.clone())
        .into_iter()
        .map(|metric| rtrace_spool::Metric {
            name: metric.name,
            description: metric.description,
            is_nanoseconds: metric.is_nanoseconds,
            slot: metric.slot,
        })
        .collect();
    spool.write_metadata(&Metadata::Options { max_depth: options.max_depth, metrics, is_profile: options.profile });
    if options.starts_paused {
        spool.write_metadata(&Metadata::Switched { time, on: false });
    }
    // Without the cost, the summary only lacks its estimate of the overhead.
    if let Some(Opened { cost: Ok(cost), .. }) = probes {
        spool.write_metadata(&Metadata::Cost { trap: cost.trap, step: cost.step });
    }
    sources.begin(context, probes);
    info!("the recording begins");
    Ok(())
}

fn write_ending(spool: &SpoolWriter, ending: &Ending) {
    if ending.full_at.is_some() {
        spool.mark_full();
    }
    let (time, date) = now_with_date();
    spool.write_metadata(&Metadata::Date { time, date });
    match &ending.outcome {
        Ok(()) => spool.write_metadata(&Metadata::Stopped { time: ending.full_at.unwrap_or(ending.stopped_at) }),
        Err(error) => info!("the recording failed: {error:#}"),
    }
    info!("the spool is closed");
}
