//! Notices that a job hangs while it is being recorded, and looks at it. It stores what it sees in the spool, for the
//! summary of a job that is ended then, and passes it on for `--on-hang`.
//!
//! By default it does nothing until the probes have been silent for a while, and so costs a busy job nothing.

use super::observer::Observer;
use crate::{
    clock::now,
    sampling::{Modules, PerfAccess},
    spool::SpoolWriter,
};
use nix::unistd::Pid;
use parking_lot::Mutex;
use rtrace_hang::Job;
use rtrace_spool::Metadata;
use std::{
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::{Duration, Instant},
};
use tracing::info;

/// The probes must have been silent for this long, and for this share of the job's time so far.
const MIN_SILENCE: Duration = Duration::from_secs(2);
const SILENCE_SHARE: u32 = 50;
/// For a listener, which has to act before `--last` discards what led up to the hang.
const MAX_SILENCE: Duration = Duration::from_secs(60);
const MIN_STALL: Duration = Duration::from_secs(1);
/// A stall gets about this many looks, within these intervals.
const LOOKS: u32 = 8;
const INTERVALS: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(5)];
/// A launcher takes this long to end all ranks once one has ended. What is seen meanwhile would mislead.
const TEARDOWN: Duration = Duration::from_secs(4);

/// Gets what this host's processes are doing when none has made progress, and `None` when one has again.
pub type Listener = Box<dyn Fn(Option<Job>) + Send + Sync>;

/// Who wants to know of a hang.
pub struct OnHang {
    /// The time of `--on-hang`. Without one, looks begin when the probes are silent.
    pub after: Option<Duration>,
    pub listener: Listener,
}

impl std::fmt::Debug for OnHang {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.after.fmt(out)
    }
}

struct Stall {
    since: Instant,
    /// It is reported when it has lasted this long, and again at twice the time.
    next_report: Duration,
    is_reported: bool,
}

/// Runs until the sender of `roots`, which delivers the job's first processes, is dropped.
pub fn run(roots: &Receiver<Pid>, on_hang: Option<&OnHang>, perf: Option<PerfAccess>, spool: &SpoolWriter) {
    // Unless the user has asked for it, no thread is stopped for a look.
    let (after, max_silence) = on_hang.map_or((None, Duration::MAX), |it| (it.after, MAX_SILENCE));
    if perf.is_none() && after.is_none() {
        return;
    }
    let (modules, start) = (Mutex::new(Modules::default()), Instant::now());
    let (mut observer, least) = (Observer::new(&[], perf, &modules), after.unwrap_or(MIN_STALL));
    observer.may_stop = after.is_some();
    let (mut stall, mut last_exit, mut found_at) = (None::<Stall>, None::<Instant>, None::<Instant>);
    let report = |job: Option<Job>| {
        spool.write_metadata(&Metadata::Hang {
            time: now(),
            job: job.as_ref().and_then(|it| serde_json::to_value(it).ok()),
        });
        on_hang.inspect(|on_hang| (on_hang.listener)(job));
    };
    loop {
        let lasted = stall.as_ref().map_or(Duration::ZERO, |stall| stall.since.elapsed());
        match roots.recv_timeout((lasted.max(least) / LOOKS).clamp(INTERVALS[0], INTERVALS[1])) {
            Ok(pid) => observer.add_root(pid),
            Err(RecvTimeoutError::Disconnected) => {
                // The job may have gone on, and failed, since the last look.
                let has_moved =
                    |stall: &Stall| stall.is_reported && spool.silence().is_some_and(|time| time < INTERVALS[1]);
                return stall
                    .filter(has_moved)
                    .into_iter()
                    .for_each(|_| spool.write_metadata(&Metadata::Hang { time: now(), job: None }));
            }
            Err(RecvTimeoutError::Timeout) => {}
        }
        let is_silent = spool
            .silence()
            .is_some_and(|time| time >= MIN_SILENCE.max(max_silence.min(start.elapsed() / SILENCE_SHARE)));
        if after.is_none() && !is_silent {
            stall.take().filter(|stall| stall.is_reported).inspect(|_| report(None));
            found_at.take().inspect(|_| observer.forget_looks());
            continue;
        }
        let count = observer.processes.len();
        if found_at.is_none_or(|time| time.elapsed() >= least.min(INTERVALS[1]) / 2) {
            observer.find_processes();
            found_at = Some(Instant::now());
        }
        observer.look();
        last_exit = (observer.processes.len() < count).then(Instant::now).or(last_exit);
        let has_moved = |stall: &mut Stall| {
            observer.processes.len() > count
                || observer.histories().any(|it| it.moved.is_some_and(|at| at > stall.since))
        };
        stall.take_if(has_moved).filter(|stall| stall.is_reported).inspect(|_| report(None));
        let stall = stall.get_or_insert(Stall { since: Instant::now(), next_report: least, is_reported: false });
        let is_settled = last_exit.is_none_or(|time| time.elapsed() >= TEARDOWN) && observer.has_seen_all();
        if stall.since.elapsed() >= stall.next_report && is_settled && !observer.processes.is_empty() {
            info!("no process has made progress for {:.1?}", stall.since.elapsed());
            (stall.next_report, stall.is_reported) = (2 * stall.since.elapsed(), true);
            report(Some(observer.conclude(stall.since)));
        }
    }
}
