//! Takes looks at all processes of a job on this host.

use super::{
    capture::{Capture, capture_all},
    history::MIN_SIGHTINGS,
    process::WatchedProcess,
    queues::Places,
    sighting::Sighting,
    stacks::StackReader,
};
use crate::{
    attach::Files,
    process::with_descendants,
    sampling::{Modules, PerfAccess, State, is_launcher},
};
use anyhow::{Result, ensure};
use nix::unistd::{Pid, gethostname};
use parking_lot::Mutex;
use procfs::process::Process;
use rtrace_hang::Job;
use rustc_hash::FxHashSet;
use std::{
    env, fs, thread,
    time::{Duration, Instant},
};

/// A job in which something waits is watched for this long, and any other for the shorter time.
const WATCH_TIME: Duration = Duration::from_secs(2);
const MIN_WATCH_TIME: Duration = Duration::from_millis(500);
/// On a crowded host, the looks go on for up to this long until each thread has been seen.
const MAX_WATCH_TIME: Duration = Duration::from_secs(10);
const LOOK_INTERVAL: Duration = Duration::from_millis(50);

fn is_rtrace(pid: Pid) -> bool {
    fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|program| env::current_exe().is_ok_and(|own| own == program))
}

pub struct Observer<'a> {
    roots: Vec<Pid>,
    /// `None` if perf events are forbidden.
    perf: Option<PerfAccess>,
    /// A thread that gets no perf event may be stopped for a look.
    pub(super) may_stop: bool,
    pub(super) processes: Vec<WatchedProcess>,
    pub(super) stacks: StackReader<'a>,
    files: Files,
    places: Places,
    /// The processes whose memory rtrace may not read.
    refused: Vec<Pid>,
}

impl Observer<'_> {
    /// Runs `work` with an observer of these processes and their descendants. It fails if there is none to look at.
    pub fn with<T>(roots: &[Pid], work: impl FnOnce(&mut Observer<'_>) -> Result<T>) -> Result<T> {
        for pid in roots {
            ensure!(fs::exists(format!("/proc/{pid}"))?, "there is no process {pid}");
        }
        crate::requirements::allow_most_files()?;
        let modules = Mutex::new(Modules::default());
        let mut observer = Observer::new(roots, PerfAccess::find(None).ok(), &modules);
        observer.find_processes();
        ensure!(!observer.processes.is_empty(), "{}", observer.why_empty());
        work(&mut observer)
    }

    fn why_empty(&self) -> String {
        self.refusal().unwrap_or("no process runs a program of the job here; for a Slurm job, use --job".into())
    }

    fn refusal(&self) -> Option<String> {
        let more = if self.refused.len() > 1 { format!(" and {} more", self.refused.len() - 1) } else { String::new() };
        Some(format!(
            "the memory of process {}{more} cannot be read; it must be your own, and kernel.yama.ptrace_scope must be 0, \
             or else use sudo",
            self.refused.first()?
        ))
    }
}

impl<'a> Observer<'a> {
    pub(crate) fn new(roots: &[Pid], perf: Option<PerfAccess>, modules: &'a Mutex<Modules>) -> Self {
        let (processes, files, places, refused) = Default::default();
        Self {
            roots: roots.into(),
            perf,
            may_stop: true,
            processes,
            stacks: StackReader::new(modules),
            files,
            places,
            refused,
        }
    }

    /// With `--wait-all`, the job's orphans become children of its supervisor.
    pub(crate) fn add_root(&mut self, pid: Pid) {
        let parent = Process::new(pid.as_raw()).and_then(|process| process.stat()).map(|it| Pid::from_raw(it.ppid));
        self.roots.extend([pid].into_iter().chain(parent.ok().filter(|&parent| is_rtrace(parent))));
    }

    /// Brings the list of processes up to date. In an MPI job it keeps one process for each rank: the first that has
    /// loaded MPI, or else the rank's newest.
    pub fn find_processes(&mut self) {
        let (mut known, mut all) = (std::mem::take(&mut self.processes), vec![]);
        let program = |pid: Pid| fs::read_link(format!("/proc/{pid}/exe"));
        self.refused.clear();
        for pid in with_descendants(&self.roots).into_iter().filter(|&pid| !is_launcher(pid) && !is_rtrace(pid)) {
            let same = known.iter().position(|process| process.pid == pid && process.program == program(pid).ok());
            let mut process = same.map_or_else(|| WatchedProcess::new(pid), |nth| known.swap_remove(nth));
            match (process.update_threads(), process.memory.is_readable()) {
                (true, true) => all.push(process),
                (true, false) => self.refused.push(pid),
                (false, _) => {}
            }
        }
        all.iter_mut().for_each(|process| process.find_mpi(&mut self.files, &mut self.places));
        if all.iter().any(|process| process.rank().is_some()) {
            let (with_mpi, others): (Vec<_>, Vec<_>) = all.into_iter().partition(WatchedProcess::has_mpi);
            let mut ranks = FxHashSet::default();
            let is_first =
                |it: &WatchedProcess| it.rank().is_some_and(|rank| ranks.insert((it.placement.job.clone(), rank)));
            all = with_mpi.into_iter().chain(others.into_iter().rev()).filter(is_first).collect();
        }
        self.processes = all;
    }

    /// Sees each thread once, and passes `visit` its process, its id and its capture if it was running.
    pub(super) fn see_all(&mut self, mut visit: impl FnMut(&mut WatchedProcess, u32, Sighting, Option<&Capture>)) {
        self.processes.retain_mut(WatchedProcess::update_threads);
        let (mut running, mut asleep) = (vec![], vec![]);
        for (nth, process) in self.processes.iter_mut().enumerate() {
            for (&tid, thread) in &mut process.threads {
                if matches!(thread.files.state(), State::Runnable) { &mut running } else { &mut asleep }
                    .push((nth, tid));
            }
        }
        let tids: Vec<_> = running.iter().map(|&(_, tid)| tid).collect();
        let captures = capture_all(self.perf.as_ref(), self.may_stop, &tids, &mut |at| {
            let (nth, tid) = running[at];
            self.processes[nth].threads.get_mut(&tid).is_some_and(|it| matches!(it.files.state(), State::Runnable))
        });
        for ((nth, tid), capture) in running.into_iter().zip(captures).chain(asleep.into_iter().map(|it| (it, None))) {
            let process = &mut self.processes[nth];
            if let Some(sighting) = process.see(tid, capture.as_ref(), &mut self.stacks) {
                visit(process, tid, sighting, capture.as_ref());
            }
        }
    }

    pub(crate) fn look(&mut self) {
        self.processes.iter_mut().for_each(WatchedProcess::check_activity);
        self.see_all(WatchedProcess::remember);
    }

    pub(super) fn histories(&self) -> impl Iterator<Item = &super::history::History> {
        self.processes.iter().flat_map(|process| process.threads.values()).map(|thread| &thread.history)
    }

    pub(super) fn has_seen_all(&self) -> bool {
        self.histories().all(|history| history.moved.is_some() || history.sightings.len() >= MIN_SIGHTINGS)
    }

    /// Also removes the breakpoints.
    pub(super) fn forget_looks(&mut self) {
        self.processes.iter_mut().for_each(|process| process.threads.clear());
    }

    /// Watches the job for a moment. With `is_whole_job` it ends early if nothing waits.
    pub fn inspect(&mut self, is_whole_job: bool) -> Job {
        self.look();
        let start = Instant::now();
        loop {
            thread::sleep(LOOK_INTERVAL);
            self.look();
            let may_wait = !is_whole_job || self.histories().any(|history| history.may_wait(start));
            let time = if !self.has_seen_all() {
                MAX_WATCH_TIME
            } else if may_wait {
                WATCH_TIME
            } else {
                MIN_WATCH_TIME
            };
            // A job that has only just come to a halt is watched from that moment.
            let halt = self.histories().filter_map(|history| history.moved).fold(start, Instant::max);
            if may_wait && halt.elapsed() >= time {
                return self.conclude(halt + Duration::from_nanos(1));
            }
            let is_halting = may_wait && 4 * halt.elapsed() >= start.elapsed() && start.elapsed() < MAX_WATCH_TIME;
            if start.elapsed() >= time && !is_halting {
                return self.conclude(start);
            }
        }
    }

    /// What the job has been doing since `start`, at which it was under observation already.
    pub(crate) fn conclude(&mut self, start: Instant) -> Job {
        let (seconds, host) = (start.elapsed().as_secs_f64(), gethostname().unwrap_or_default());
        let histories = self.processes.iter().flat_map(|it| it.threads.values()).map(|thread| &thread.history);
        self.stacks.prepare_names(histories.flat_map(|it| &it.sightings).map(|sighting| &sighting.stack), true);
        let processes = self.processes.iter().map(|it| it.conclude(start, &host.to_string_lossy(), &self.stacks));
        Job { processes: processes.collect(), seconds, is_whole: false, warnings: self.refusal().into_iter().collect() }
    }
}
