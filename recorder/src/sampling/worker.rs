//! One thread of the sampler. At each tick it drains the rings of its processes, and looks at their blocked threads.

use super::{
    perf::jittered,
    process::{SampledProcess, is_launcher},
    shared::Shared,
    stack_reader::StackReader,
    timer::TimerRing,
};
use crate::{
    clock::{now, thread_cpu_time},
    drain::FLUSH_INTERVAL,
    process::ProcessEvent,
};
use nix::{
    poll::{PollFd, PollFlags, ppoll},
    sys::eventfd::EventFd,
    unistd::Pid,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{os::fd::AsFd, sync::mpsc::Receiver, time::Duration};

/// The nanoseconds between two ticks. At higher rates a tick handles several samples of a running thread.
const MIN_TICK: u64 = 10_000_000;
const MAX_TICK: u64 = 100_000_000;
/// While all threads keep running, ticks are this far apart at least. A wake-up costs the job more than a sample does.
const CALM_TICK: u64 = 50_000_000;
/// Looks take no more than one part in this many of a processor's time, however many threads the job has. They may
/// be this many nanoseconds ahead of that, because the first ones have to read the job's files.
const LOOK_SHARE: u64 = 25;
const LOOK_ADVANCE: u64 = 2_000_000_000;

pub enum Message {
    Process(Pid, ProcessEvent),
    Timer { pid: Pid, tid: u32, ring: TimerRing },
    Switch { on: bool },
}

pub struct Worker<'a> {
    reader: StackReader<'a>,
    processes: FxHashMap<Pid, SampledProcess>,
    /// Processes that are opened at the next look. Most children of a script have ended by then.
    pending: FxHashSet<Pid>,
    /// The timers of pending processes.
    timers: Vec<(Pid, u32, TimerRing)>,
}

impl<'a> Worker<'a> {
    pub fn new(shared: &'a Shared<'a>) -> Self {
        let (processes, pending, timers) = Default::default();
        Self { reader: StackReader::new(shared), processes, pending, timers }
    }

    /// Runs until `stop` is signalled.
    pub fn run(mut self, messages: &Receiver<Message>, stop: &EventFd, mut is_on: bool) {
        let shared = self.reader.shared;
        let (mut next_tick, mut next_look, mut paid_until, mut next_write) = (0, 0, 0, 0);
        while self.wait(stop, next_tick) {
            for message in messages.try_iter() {
                match message {
                    Message::Process(pid, event) => self.process_event(pid, event),
                    Message::Timer { pid, tid, ring } => self.timers.push((pid, tid, ring)),
                    Message::Switch { on } => is_on = on,
                }
            }
            let time = now();
            if time < next_tick {
                continue;
            }
            self.processes.values_mut().for_each(|process| process.drain(&mut self.reader));
            // The merge drops the samples of a pause. Without perf events, a timer's ring could not be had again.
            if !is_on && shared.perf.is_some() {
                self.pending.extend(self.processes.keys());
                self.finish_all();
            } else if time >= next_look {
                paid_until = time.max(paid_until) + LOOK_SHARE * self.look();
                next_look = paid_until.saturating_sub(LOOK_ADVANCE).max(time + shared.period.saturating_sub(MAX_TICK));
            }
            next_tick = time + jittered(shared.period.clamp(self.shortest_tick(), MAX_TICK));
            if time >= next_write {
                next_write = time + FLUSH_INTERVAL.as_nanos() as u64;
                shared.stacks.lock().write(shared.spool);
                let threads = self.processes.values_mut().flat_map(|process| process.threads.values_mut());
                threads.for_each(|thread| thread.write(shared));
            }
        }
        self.finish_all();
    }

    /// A timer's samples cannot wake the worker, so without perf events it stays alert.
    fn shortest_tick(&self) -> u64 {
        let (time, mut threads) = (now(), self.processes.values().flat_map(|process| process.threads.values()));
        let is_calm = self.reader.shared.perf.is_some() && !self.processes.is_empty();
        if is_calm && !threads.any(|thread| thread.is_blocking(time)) { CALM_TICK } else { MIN_TICK }
    }

    /// Waits until `deadline` or until an urgent sample, which it handles. Returns false if the recording has ended.
    fn wait(&mut self, stop: &EventFd, deadline: u64) -> bool {
        let (mut owners, mut all) = (vec![], vec![PollFd::new(stop.as_fd(), PollFlags::POLLIN)]);
        for (&pid, process) in &self.processes {
            for (&tid, descriptor) in
                process.threads.iter().filter_map(|(tid, it)| Some((tid, it.urgent_descriptor()?)))
            {
                owners.push((pid, tid));
                all.push(PollFd::new(descriptor, PollFlags::POLLIN));
            }
        }
        // After an interruption the caller only finds that no tick is due.
        _ = ppoll(&mut all, Some(Duration::from_nanos(deadline.saturating_sub(now())).into()), None);
        let ready: Vec<_> = all.iter().map(|entry| entry.revents().unwrap_or(PollFlags::empty())).collect();
        for ((pid, tid), events) in owners.into_iter().zip(&ready[1..]).filter(|(_, events)| !events.is_empty()) {
            let Some(SampledProcess { image, threads, .. }) = self.processes.get_mut(&pid) else { continue };
            let Some(thread) = threads.get_mut(&tid) else { continue };
            thread.drain(&mut self.reader, image);
            if *events != PollFlags::POLLIN {
                thread.close_ring();
            }
        }
        ready[0].is_empty()
    }

    fn process_event(&mut self, pid: Pid, event: ProcessEvent) {
        match (self.processes.get_mut(&pid), event) {
            (Some(process), ProcessEvent::Executed) if !is_launcher(pid) => process.restart(&mut self.reader),
            _ => {
                self.processes.remove(&pid).into_iter().for_each(|process| process.finish(&mut self.reader));
                if event == ProcessEvent::Ended {
                    self.pending.remove(&pid)
                } else {
                    self.pending.insert(pid)
                };
            }
        }
    }

    /// Returns the CPU time that it has taken.
    fn look(&mut self) -> u64 {
        let shared = self.reader.shared;
        self.processes.extend(self.pending.drain().filter_map(|pid| Some((pid, SampledProcess::open(pid)?))));
        for (pid, tid, ring) in self.timers.drain(..) {
            if let Some(process) = self.processes.get_mut(&pid) {
                process.use_timer(shared, tid, ring);
            }
        }
        let before = thread_cpu_time();
        let ended: Vec<_> = self.processes.extract_if(|_, process| !process.look(&mut self.reader)).collect();
        ended.into_iter().for_each(|(_, process)| process.finish(&mut self.reader));
        thread_cpu_time().saturating_sub(before).as_nanos() as u64
    }

    fn finish_all(&mut self) {
        self.processes.drain().for_each(|(_, process)| process.finish(&mut self.reader));
    }
}
