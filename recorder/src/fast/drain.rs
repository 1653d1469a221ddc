//! Moves records from the thread buffers to the spool.

use super::{control_block::ControlBlock, thread_buffer::ThreadBuffer};
use crate::{
    clock::now,
    context::SessionContext,
    drain::{Budget, FLUSH_INTERVAL, Observer, Profile},
};
use rtrace_daemon::protocol::Cost;
use rtrace_spool::{Stream, StreamUnpacker, ThreadId};
use rustc_hash::FxHashMap;
use std::{
    sync::mpsc::Receiver,
    time::{Duration, Instant},
};

/// How often `--budget` looks at rings that fill slowly.
const BUDGET_INTERVAL: Duration = Duration::from_millis(20);

pub struct Drained {
    pub has_seen_calls: bool,
    /// When the spool reached its limit.
    pub full_at: Option<u64>,
    /// No record that has been written is later than this.
    pub ended_at: u64,
}

struct Drain<'a> {
    context: SessionContext<'a>,
    observer: Observer,
    /// For `--budget` and `--profile`, which need to see the records.
    unpackers: FxHashMap<ThreadId, StreamUnpacker>,
    waited: Duration,
    is_full: bool,
}

/// Runs until the control block is stopped, and then reads what is left. Stops the recording if the spool is full or
/// broken. `arrivals` delivers new thread buffers.
pub fn run(control_block: &ControlBlock, arrivals: &Receiver<ThreadBuffer>, context: SessionContext<'_>) -> Drained {
    control_block.tie_to_this_thread();
    let options = context.options;
    let budget = options.budget.map(|share| Budget::new(share, Cost { trap: 0, step: 0 }, context.remote.clone()));
    let observer = Observer::new(context.symbolizer.clone(), budget, options.profile.then(Profile::default));
    let mut drain =
        Drain { context, observer, unpackers: FxHashMap::default(), waited: Duration::ZERO, is_full: false };
    let (mut thread_buffers, mut tallied, mut has_seen_calls, mut called) = (vec![], Instant::now(), false, 0);
    let longest_wait = if drain.observer.has_budget() { BUDGET_INTERVAL } else { FLUSH_INTERVAL };
    loop {
        control_block.wait(FLUSH_INTERVAL.saturating_sub(tallied.elapsed()).min(longest_wait));
        let (is_last, is_due) = (control_block.is_stopped(), tallied.elapsed() >= FLUSH_INTERVAL);
        thread_buffers.extend(arrivals.try_iter());
        has_seen_calls |= !thread_buffers.is_empty();
        thread_buffers.retain_mut(|thread_buffer| drain.drain_once(thread_buffer, is_due, is_last));
        control_block.called_functions(&mut called).for_each(|function| drain.observer.observe_function(function));
        drain.observer.enforce_budget();
        control_block.end_stall();
        if is_due {
            tallied = Instant::now();
        }
        if drain.is_full || context.spool.failure().is_some() {
            control_block.stop();
            context.remote.stop();
        }
        if is_last {
            context.spool.warn_of_wait(drain.waited);
            drain.observer.finish(context.spool);
            return Drained { has_seen_calls, full_at: drain.is_full.then(now), ended_at: now() };
        }
    }
}

impl Drain<'_> {
    /// Writes the buffer's new records, and its tally if that `is_due`. Returns whether the buffer is still in use.
    fn drain_once(&mut self, buffer: &mut ThreadBuffer, is_due: bool, is_last: bool) -> bool {
        let is_over = is_last || buffer.is_closed();
        let is_valid = loop {
            let ended = buffer.ended();
            let tally =
                ((is_due || is_over || ended.is_some()) && !buffer.is_idle).then(|| buffer.tally(ended)).flatten();
            let head = tally.as_ref().map_or_else(|| buffer.head(), |&(head, _)| head);
            // If another use has begun by now, the head and the tally may be its own.
            let Some(next) = buffer.next_use() else {
                let is_valid = self.take(buffer, head);
                if let Some((_, record)) = tally.filter(|_| is_valid) {
                    self.observer.observe_tree(&record);
                    self.context.spool.append(Stream::Tree, &record);
                }
                if is_over || ended.is_some() {
                    self.end_use(buffer, ended);
                }
                break is_valid;
            };
            if !self.take(buffer, next.first_byte) {
                break false;
            }
            self.end_use(buffer, buffer.ended());
            buffer.begin_use(next, self.context.spool);
        };
        buffer.callers().for_each(|address| self.observer.observe_caller(address));
        if !is_valid {
            let warning = "a thread's later calls are missing: the job has overwritten the memory that held them";
            self.context.spool.warn(warning.into());
        }
        if is_over {
            self.waited = self.waited.saturating_add(buffer.waited());
            buffer.free_ring();
        }
        is_valid && !is_over
    }

    fn end_use(&mut self, buffer: &mut ThreadBuffer, ended: Option<u64>) {
        if !buffer.is_idle {
            self.unpackers.remove(&buffer.id);
            ended.inspect(|&time| self.observer.observe_end(buffer.id, time));
            buffer.end_use(ended, self.context.spool);
        }
    }

    /// Returns false if the job has overwritten the buffer's head.
    fn take(&mut self, buffer: &mut ThreadBuffer, head: u64) -> bool {
        let (id, options, spool) = (buffer.id, self.context.options, self.context.spool);
        self.observer.set_event_cost(buffer.event_cost());
        buffer.take(head, |packed| {
            let is_observed = options.profile || options.budget.is_some();
            let records = match is_observed || options.last.is_some() {
                true => self.unpackers.entry(id).or_default().unpack(id, packed),
                false => &[],
            };
            if is_observed && !self.observer.observe_calls(id, records) {
                self.observer.note_packing(id, packed.len() as u64, records.len() as u64);
                return true;
            }
            self.is_full |= packed.len() as u64 > spool.free_bytes();
            match options.last {
                _ if self.is_full => return false,
                // The library's packing refers to earlier frames, which will expire.
                Some(_) => spool.append_unpacked(Stream::Calls(id), records, packed.len()),
                None => spool.append_packed(Stream::Calls(id), packed),
            }
            true
        })
    }
}
