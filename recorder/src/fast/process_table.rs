//! The processes that have connected to the control socket. Without eBPF, the spool's process tree comes from here.

use super::exits::ExitWatch;
use crate::{
    clock::{now, thread_cpu_time},
    commands::Remote,
    context::SessionContext,
    process::{self, ProcessEvent},
    select::Origin,
    spool::SpoolWriter,
};
use anyhow::{Context, Result};
use nix::unistd::Pid;
use procfs::process::Process;
use rtrace_probes::{
    Record,
    layout::{Creation, Exec, Exit, Header, Kind, RecorderRequest, Step, Tally, UNKNOWN_STATUS},
};
use rtrace_spool::{Metadata, Stream, ThreadId};
use rustc_hash::FxHashMap;
use std::{
    fs,
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};
use tokio::task::JoinSet;
use zerocopy::{FromZeros, Immutable, IntoBytes};

/// How often the job's descendants are searched for, unless that would take more than a hundredth of a processor.
const SEARCH_INTERVAL: Duration = Duration::from_millis(50);

/// The time at which a process ended. It is set once, and shared with the process's thread buffers.
pub type ExitTime = Arc<OnceLock<u64>>;

struct Entry {
    watch: ExitWatch,
    polled: Instant,
    id: ThreadId,
    program: Option<PathBuf>,
    exit_time: ExitTime,
    has_buffers: bool,
    /// As `waitpid` would report it.
    status: u32,
}

/// Hands out the ids of threads and of their streams, to the control socket and to the drain.
#[derive(Default)]
pub struct Ids {
    threads: AtomicU32,
    streams: AtomicU32,
}

impl Ids {
    fn next_thread(&self) -> ThreadId {
        ThreadId(self.threads.fetch_add(1, Relaxed) + 1)
    }

    /// The streams of thread buffers are numbered above all threads.
    pub fn next_stream(&self) -> ThreadId {
        ThreadId((1 << 30) + self.streams.fetch_add(1, Relaxed))
    }
}

/// A thread that has asked for a thread buffer.
pub struct ClientThread {
    pub pid: u32,
    pub tid: u32,
    pub exit_time: ExitTime,
    /// The process tree has no record of the thread yet.
    pub is_new: bool,
    /// The process's id, if the creations and exits of its threads must be written.
    pub process: Option<ThreadId>,
    pub ids: Arc<Ids>,
}

impl ClientThread {
    /// Writes the creation of a thread of the same process, unless eBPF does that, or it is the first thread.
    pub fn write_creation(&self, spool: &SpoolWriter, tid: u32, time: u64) -> Option<ThreadId> {
        let (process, pid) = (self.process.filter(|_| tid != self.pid)?.0, self.pid);
        let (id, creation) =
            (self.ids.next_thread(), Creation { parent: process, process, pid, tid, ..Creation::new_zeroed() });
        write_record(spool, Kind::CREATION, id, time, &creation);
        Some(id)
    }
}

pub struct ProcessTable<'a> {
    processes: FxHashMap<Pid, Entry>,
    /// For each process with a pidfd, a task that finishes when the process ends.
    exits: JoinSet<Pid>,
    job: Pid,
    /// There are no eBPF probes to record creations, execs and exits, so the table writes those records.
    pub writes_tree: bool,
    next_search: Option<Instant>,
    ids: Arc<Ids>,
    spool: &'a SpoolWriter,
    remote: &'a Remote,
}

impl<'a> ProcessTable<'a> {
    pub fn new(job: Pid, writes_tree: bool, context: SessionContext<'a>) -> Self {
        let SessionContext { options, spool, remote, .. } = context;
        let searches = writes_tree && options.sample_rate > 0 && options.membership.is_none();
        let next_search = searches.then(|| Instant::now() + SEARCH_INTERVAL);
        Self {
            processes: FxHashMap::default(),
            exits: JoinSet::new(),
            job,
            writes_tree,
            next_search,
            ids: Arc::default(),
            spool,
            remote,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.processes.is_empty()
    }

    /// Adds the process if it is new. Also adds its ancestors within the job, which show which ranks belong together.
    fn entry(&mut self, pid: Pid) -> Result<&mut Entry> {
        if !self.processes.contains_key(&pid) {
            let watch = ExitWatch::new(pid, &mut self.exits)?;
            let parent_of = |&pid: &Pid| Some(Pid::from_raw(Process::new(pid.as_raw()).ok()?.stat().ok()?.ppid));
            let is_below_job =
                self.writes_tree && std::iter::successors(parent_of(&pid), parent_of).any(|above| above == self.job);
            let parent =
                parent_of(&pid).filter(|_| is_below_job).and_then(|parent| Some((parent, self.entry(parent).ok()?.id)));
            let id = self.write_creation(parent.map(|(_, id)| id), pid);
            self.report(pid, ProcessEvent::Started { parent: parent.map(|(pid, _)| pid) });
            let program = self.write_exec(pid, id);
            self.processes.insert(
                pid,
                Entry {
                    watch,
                    polled: Instant::now(),
                    id,
                    program,
                    exit_time: ExitTime::default(),
                    has_buffers: false,
                    status: UNKNOWN_STATUS,
                },
            );
        }
        self.processes.get_mut(&pid).context("it has ended")
    }

    /// Adds the process. If it is known already, it may have called `exec`, so its program is written again.
    pub fn add_or_update(&mut self, pid: Pid) -> Result<()> {
        if let Some(entry) = self.processes.get(&pid) {
            let program = self.write_exec(pid, entry.id);
            self.entry(pid)?.program = program;
            self.report(pid, ProcessEvent::Executed);
        }
        self.entry(pid).map(drop)
    }

    /// Without eBPF, a job that has no MPI would have no process in the archive, and so no samples. Until a process has
    /// loaded MPI, this adds the job's descendants, and notes their execs. Returns the time until the next search.
    pub fn discover(&mut self) -> Option<Duration> {
        let due = self.next_search?;
        if Instant::now() >= due {
            let (mut pending, mut changed, start) = (vec![self.job], vec![], thread_cpu_time());
            while let Some(pid) = pending.pop() {
                pending.extend(process::children_of(pid));
                // Launchers are added with their descendants. The job's first process is rtrace until its exec.
                let program =
                    fs::read_link(format!("/proc/{pid}/exe")).ok().filter(|path| Origin::of(path) != Origin::Launcher);
                if program.is_some() && self.processes.get(&pid).is_none_or(|known| known.program != program) {
                    changed.push(pid);
                }
            }
            // Only what the next search will cost again counts. One wait for a processor would hide seconds of the job.
            self.next_search =
                Some(Instant::now() + SEARCH_INTERVAL.max(100 * thread_cpu_time().saturating_sub(start)));
            // A process may have ended.
            changed.into_iter().for_each(|pid| _ = self.add_or_update(pid));
        }
        self.next_search.map(|due| due.saturating_duration_since(Instant::now()))
    }

    /// A process has loaded MPI. The job's ranks connect by themselves.
    pub fn end_discovery(&mut self) {
        self.next_search = None;
    }

    /// Finds the thread that sent `request`.
    pub fn identify(&mut self, pid: Pid, request: &RecorderRequest) -> Result<ClientThread> {
        let entry = self.entry(pid)?;
        entry.has_buffers = true;
        let (process, exit_time) = (entry.id, entry.exit_time.clone());
        Ok(ClientThread {
            pid: pid.as_raw().cast_unsigned(),
            tid: thread_id(pid, request)?,
            exit_time,
            is_new: request.detail == 0,
            process: self.writes_tree.then_some(process),
            ids: self.ids.clone(),
        })
    }

    /// The process is starting a program. The functions that its former program had open have ended.
    pub fn note_new_program(&mut self, pid: Pid) {
        let Some(entry) = self.processes.get_mut(&pid).filter(|entry| entry.has_buffers && self.writes_tree) else {
            return;
        };
        let mut record = vec![];
        let header = Header { time: now(), thread: entry.id.0, detail: Step::REPLACED, kind: Kind::FRAME, words: 0 };
        Record::encode(header, &0u64, &mut record);
        self.spool.append(Stream::Calls(entry.id), &record);
        // The process is known, so this cannot fail.
        _ = self.add_or_update(pid);
    }

    /// The process has called `exit` with this code.
    pub fn note_exit(&mut self, pid: Pid, code: u32) -> Result<()> {
        let entry = self.entry(pid)?;
        entry.status = (code & 0xff) << 8;
        entry.watch.expect_end();
        Ok(())
    }

    /// Removes the processes that have ended. Checks `all`, or only those without a pidfd whose check is due. Returns
    /// the time until the next check.
    pub fn poll_exits(&mut self, all: bool) -> Option<Duration> {
        let (now, mut ended) = (Instant::now(), vec![]);
        for (&pid, entry) in &mut self.processes {
            if all || entry.watch.interval().is_some_and(|interval| now >= entry.polled + interval) {
                entry.polled = now;
                ended.extend(entry.watch.has_ended().then_some(pid));
            }
        }
        ended.into_iter().for_each(|pid| self.remove(pid));
        // One timer serves all processes, so their checks fall together.
        self.processes.values().filter_map(|entry| entry.watch.interval()).min()
    }

    /// Waits until a pidfd reports an exit. It is safe to cancel.
    pub async fn next_exit(&mut self) -> Option<Pid> {
        self.exits.join_next().await?.ok()
    }

    /// Records that the process has ended.
    pub fn remove(&mut self, pid: Pid) {
        let Some(entry) = self.processes.remove(&pid) else { return };
        let time = *entry.exit_time.get_or_init(now);
        if self.writes_tree {
            write_exit(self.spool, entry.id, time, Some(entry.status));
        }
        self.report(pid, ProcessEvent::Ended);
    }

    /// With eBPF, the event sources learn of processes from the helper instead.
    fn report(&self, pid: Pid, event: ProcessEvent) {
        if self.writes_tree {
            self.remote.report_process(pid, event);
        }
    }

    fn write_creation(&mut self, parent: Option<ThreadId>, pid: Pid) -> ThreadId {
        let (id, parent, pid) = (self.ids.next_thread(), parent.map_or(0, |it| it.0), pid.as_raw().cast_unsigned());
        if self.writes_tree {
            let creation = Creation { parent, process: id.0, pid, tid: pid, ..Creation::new_zeroed() };
            write_record(self.spool, Kind::CREATION, id, now(), &creation);
        }
        id
    }

    /// Returns the program's path, if the table writes the tree.
    fn write_exec(&self, pid: Pid, id: ThreadId) -> Option<PathBuf> {
        self.writes_tree.then(|| {
            let (mut exec, path) = (Exec::new_zeroed(), fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default());
            exec.path
                .iter_mut()
                .rev()
                .skip(1)
                .rev()
                .zip(path.as_os_str().as_bytes())
                .for_each(|(to, byte)| *to = *byte);
            write_record(self.spool, Kind::EXEC, id, now(), &exec);
            self.spool.write_metadata(&Metadata::Launch(process::describe_launch(pid)));
            path
        })
    }
}

/// The id of the thread that sent `request`. It differs from the thread's own if that is in another PID namespace.
pub fn thread_id(pid: Pid, request: &RecorderRequest) -> Result<u32> {
    if request.pid == pid.as_raw().cast_unsigned() {
        return Ok(request.tid);
    }
    let is_it =
        |status: &procfs::process::Status| status.nspid.iter().flatten().last() == Some(&request.tid.cast_signed());
    let mut all = Process::new(pid.as_raw())?.tasks()?.filter_map(|task| task.ok()?.status().ok());
    Ok(all.find(is_it).context("its thread has ended")?.pid.cast_unsigned())
}

/// Writes the exit of a thread. With a status, the whole process has ended.
pub fn write_exit(spool: &SpoolWriter, thread: ThreadId, time: u64, status: Option<u32>) {
    let exit =
        Exit { tally: Tally::new_zeroed(), status: status.unwrap_or(0), last: status.is_some().into(), name: [0; _] };
    write_record(spool, Kind::EXIT, thread, time, &exit);
}

fn write_record(
    spool: &SpoolWriter,
    kind: Kind::Type,
    thread: ThreadId,
    time: u64,
    body: &(impl IntoBytes + Immutable),
) {
    let mut record = vec![];
    Record::encode(Header { time, thread: thread.0, detail: 0, kind, words: 0 }, body, &mut record);
    spool.append(Stream::Tree, &record);
}
