//! Finds a process's threads as they come and go, and samples them.

use super::{
    shared::Shared,
    stack_reader::{ProcessImage, StackReader},
    thread::SampledThread,
    timer::TimerRing,
};
use crate::select::Origin;
use nix::unistd::Pid;
use rustc_hash::FxHashMap;
use std::{
    fs,
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::PathBuf,
};

pub struct SampledProcess {
    pid: Pid,
    /// The folder of the threads. Its link count tells their number more cheaply than a listing does.
    tasks: PathBuf,
    links: u64,
    pub image: ProcessImage,
    pub threads: FxHashMap<u32, SampledThread>,
}

impl SampledProcess {
    /// `None` for a launcher or a shell, and for a process that has ended.
    pub fn open(pid: Pid) -> Option<Self> {
        let tasks =
            Some(PathBuf::from(format!("/proc/{pid}/task"))).filter(|tasks| !is_launcher(pid) && tasks.exists())?;
        Some(Self { pid, tasks, links: 0, image: ProcessImage::new(pid), threads: FxHashMap::default() })
    }

    /// The process has started another program.
    pub fn restart(&mut self, reader: &mut StackReader<'_>) {
        self.drain(reader);
        (self.image, self.links) = (ProcessImage::new(self.pid), 0);
    }

    pub fn use_timer(&mut self, shared: &Shared<'_>, tid: u32, ring: TimerRing) {
        self.add_thread(shared, tid);
        self.threads.get_mut(&tid).into_iter().zip([ring]).for_each(|(thread, ring)| thread.use_timer(ring));
    }

    fn add_thread(&mut self, shared: &Shared<'_>, tid: u32) {
        if !self.threads.contains_key(&tid) {
            self.threads.extend(or_warn(shared, SampledThread::new(shared, self.pid, tid)).map(|thread| (tid, thread)));
        }
    }

    pub fn drain(&mut self, reader: &mut StackReader<'_>) {
        self.threads.values_mut().for_each(|thread| thread.drain(reader, &mut self.image));
    }

    /// Returns whether the process still has a thread.
    pub fn look(&mut self, reader: &mut StackReader<'_>) -> bool {
        let shared = reader.shared;
        let links = self.tasks.metadata().map_or(0, |folder| folder.nlink());
        if std::mem::replace(&mut self.links, links) != links {
            let entries = fs::read_dir(&self.tasks).into_iter().flatten().flatten();
            entries
                .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
                .for_each(|tid| self.add_thread(shared, tid));
        }
        self.threads.values_mut().for_each(|thread| thread.look(reader, &mut self.image));
        let first = self.pid.as_raw().cast_unsigned();
        // The first thread stays listed as a zombie until the others have ended.
        let is_over = self.threads.values().all(|thread| thread.has_ended) && links <= 3;
        for (_, mut thread) in self.threads.extract_if(|&tid, thread| thread.has_ended && tid != first) {
            thread.drain(reader, &mut self.image);
            shared.stacks.lock().write(shared.spool);
            thread.finish(shared);
            // Another thread may have started since, leaving the number as it was.
            self.links = 0;
        }
        !is_over
    }

    pub fn finish(mut self, reader: &mut StackReader<'_>) {
        self.drain(reader);
        reader.shared.stacks.lock().write(reader.shared.spool);
        self.threads.into_values().for_each(|thread| thread.finish(reader.shared));
    }
}

pub fn is_launcher(pid: Pid) -> bool {
    fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|program| Origin::of(&program) == Origin::Launcher)
}

/// A thread or process that has ended is no failure.
fn or_warn<T>(shared: &Shared<'_>, outcome: io::Result<T>) -> Option<T> {
    let error = match outcome {
        Ok(value) => return Some(value),
        Err(error) => error,
    };
    if error.kind() != ErrorKind::NotFound && error.raw_os_error() != Some(libc::ESRCH) {
        shared.losses.warn(format!("some threads have no samples: {error}"));
    }
    None
}
