//! Starts the sampler's threads, and divides the job's processes among them.

use super::{
    names::FrameNames,
    perf::PerfAccess,
    return_probes::SavedReturns,
    shared::Shared,
    timer::TimerRing,
    worker::{Message, Worker},
};
use crate::{helper::Helper, options::Options, process::ProcessEvent, spool::SpoolWriter};
use nix::{
    poll::{PollFd, PollFlags, ppoll},
    sys::eventfd::EventFd,
    unistd::{Pid, SysconfVar, sysconf},
};
use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    sync::{
        Arc,
        mpsc::{Sender, channel},
    },
    thread,
    time::{Duration, Instant},
};
use tracing::debug;

/// On a full node a worker takes its time from the one rank whose processor it runs on, and the others wait for that
/// rank. Several workers spread the cost.
const PROCESSORS_PER_WORKER: usize = 8;
/// Frames are named at the end, when that costs the job nothing. In case the recorder is killed, they are also named
/// from time to time, for one part in `NAMING_SHARE` of the time at most.
const MIN_NAMING_INTERVAL: Duration = Duration::from_secs(20);
const NAMING_SHARE: u32 = 1000;

/// How a recording takes its samples.
pub struct Setup {
    period: u64,
    perf: io::Result<PerfAccess>,
    saved_returns: Option<OwnedFd>,
}

impl Setup {
    /// `None` if the options ask for no samples. `probes` has the helper and the map of replaced return addresses.
    pub fn new(options: &Options, probes: Option<(&Helper, OwnedFd)>) -> Option<Self> {
        let period = 1_000_000_000u64.checked_div(options.sample_rate.into()).filter(|_| !options.profile)?;
        let (helper, saved_returns) = probes.unzip();
        Some(Self { period, perf: PerfAccess::find(helper), saved_returns })
    }

    /// What the samples of a user without the daemon lack on this machine, and why.
    pub fn limitation() -> Option<&'static str> {
        match PerfAccess::find(None) {
            Ok(PerfAccess::Full | PerfAccess::Helper(_)) => None,
            Ok(PerfAccess::UserSpace) => Some("kernel.perf_event_paranoid is 2, so time in the kernel has no stack"),
            Err(_) if TimerRing::is_harmless() => {
                Some("perf events are forbidden, so a timer samples only the threads that call MPI")
            }
            Err(_) => {
                Some("perf events are forbidden and Linux is older than 5.10, so running threads have no samples")
            }
        }
    }

    /// The period, if the preloaded library is to take the samples of running threads.
    pub fn timer_period(&self) -> Option<u32> {
        (self.perf.is_err() && TimerRing::is_harmless()).then_some(self.period as u32)
    }
}

/// A handle for telling the sampler about the job. The default one has no sampler.
#[derive(Clone, Default)]
pub struct Sampler {
    workers: Vec<Sender<Message>>,
    stop: Option<Arc<EventFd>>,
}

impl Sampler {
    /// Returns the handle, and the function that a thread must run. That function returns after `stop`.
    pub fn new<'a>(
        setup: Setup,
        options: &'a Options,
        spool: &'a SpoolWriter,
    ) -> io::Result<(Self, impl FnOnce() + Send + 'a)> {
        if let (Err(error), None) = (&setup.perf, setup.timer_period()) {
            spool.warn(format!("running threads have no samples: perf events fail ({error}); see `rtrace doctor`"));
        }
        let saved_returns = setup.saved_returns.map(SavedReturns::map).transpose();
        let saved_returns = saved_returns.inspect_err(|error| debug!("stacks end at return probes: {error}"));
        let (modules, stacks, streams, losses) = Default::default();
        let (period, perf, saved_returns) = (setup.period, setup.perf.ok(), saved_returns.unwrap_or(None));
        let shared = Shared { spool, period, perf, saved_returns, modules, stacks, streams, losses };
        let processors = sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().unwrap_or(1).max(1) as usize;
        let (workers, inboxes): (_, Vec<_>) =
            (0..processors.div_ceil(PROCESSORS_PER_WORKER)).map(|_| channel()).unzip();
        let stop = Arc::new(EventFd::new()?);
        let handle = Self { workers, stop: Some(stop.clone()) };
        let run = move || {
            let (shared, stop) = (&shared, &*stop);
            let mut names = FrameNames::new(shared, &options.selection.debug_files);
            thread::scope(|scope| {
                for inbox in inboxes {
                    scope.spawn(move || Worker::new(shared).run(&inbox, stop, !options.starts_paused));
                }
                let mut interval = MIN_NAMING_INTERVAL;
                while ppoll(&mut [PollFd::new(stop.as_fd(), PollFlags::POLLIN)], Some(interval.into()), None) != Ok(1) {
                    let start = Instant::now();
                    names.name_new_frames();
                    interval = (start.elapsed() * NAMING_SHARE).max(MIN_NAMING_INTERVAL);
                }
            });
            names.finish();
            shared.losses.report(spool);
        };
        Ok((handle, run))
    }

    pub fn process_event(&self, pid: Pid, event: ProcessEvent) {
        self.send(pid, Message::Process(pid, event));
    }

    pub fn add_timer(&self, pid: Pid, tid: u32, ring: TimerRing) {
        self.send(pid, Message::Timer { pid, tid, ring });
    }

    /// Resumes or pauses the sampling.
    pub fn switch(&self, on: bool) {
        self.workers.iter().for_each(|worker| _ = worker.send(Message::Switch { on }));
    }

    pub fn stop(&self) {
        self.stop.iter().for_each(|stop| _ = stop.write(1));
    }

    /// Ranks have ids at regular distances, so the ids are scrambled first.
    fn send(&self, pid: Pid, message: Message) {
        let scrambled = (pid.as_raw().cast_unsigned().wrapping_mul(0x9e37_79b1) as usize * self.workers.len()) >> 32;
        self.workers.get(scrambled).into_iter().zip([message]).for_each(|(worker, message)| _ = worker.send(message));
    }
}
