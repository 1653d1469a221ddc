//! Moves records from the thread buffers to the spool.

use super::{control_block::ControlBlock, process_table, thread_buffer::ThreadBuffer};
use crate::{
    clock::now,
    context::SessionContext,
    drain::{FLUSH_INTERVAL, Observer},
};
use rtrace_spool::Stream;
use std::{
    sync::mpsc::Receiver,
    time::{Duration, Instant},
};

pub struct Drained {
    pub has_seen_calls: bool,
    /// When the spool reached its limit.
    pub full_at: Option<u64>,
}

struct Drain<'a> {
    context: SessionContext<'a>,
    observer: Observer,
    waited: Duration,
    is_full: bool,
}

/// Runs until the control block is stopped, and then reads what is left. Stops the recording if the spool is full or
/// broken. `arrivals` delivers new thread buffers.
pub fn run(control_block: &ControlBlock, arrivals: &Receiver<ThreadBuffer>, context: SessionContext<'_>) -> Drained {
    control_block.tie_to_this_thread();
    let mut drain = Drain {
        context,
        observer: Observer::new(context.symbolizer.clone(), None, None),
        waited: Duration::ZERO,
        is_full: false,
    };
    let (mut thread_buffers, mut tallied, mut has_seen_calls) = (vec![], Instant::now(), false);
    loop {
        control_block.wait(FLUSH_INTERVAL.saturating_sub(tallied.elapsed()));
        let (is_last, is_due) = (control_block.is_stopped(), tallied.elapsed() >= FLUSH_INTERVAL);
        thread_buffers.extend(arrivals.try_iter());
        has_seen_calls |= !thread_buffers.is_empty();
        thread_buffers.retain_mut(|thread_buffer| drain.drain_once(thread_buffer, is_due, is_last));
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
            return Drained { has_seen_calls, full_at: drain.is_full.then(now) };
        }
    }
}

impl Drain<'_> {
    /// Writes the buffer's new records, and its tally if that `is_due`. Returns whether the buffer is still in use.
    fn drain_once(&mut self, thread_buffer: &mut ThreadBuffer, is_due: bool, is_last: bool) -> bool {
        let (spool, stream, ended) = (self.context.spool, Stream::Calls(thread_buffer.id), thread_buffer.ended());
        let is_over = is_last || ended.is_some();
        let tally = (is_due || is_over).then(|| thread_buffer.tally(ended)).flatten();
        let keep = |records: &[u8]| {
            self.is_full |= records.len() as u64 > spool.free_bytes();
            (!self.is_full).then(|| spool.append_packed(stream, records)).is_some()
        };
        let head = tally.as_ref().map_or_else(|| thread_buffer.head(), |&(head, _)| head);
        let is_valid = thread_buffer.take(head, keep);
        thread_buffer.callers().for_each(|address| self.observer.observe_caller(address));
        if !is_valid {
            spool.warn("a thread's later calls are missing: the job has overwritten the memory that held them".into());
        }
        if let Some((_, record)) = tally.filter(|_| is_valid) {
            self.observer.observe_tree(&record);
            spool.append(Stream::Tree, &record);
        }
        if is_over {
            spool.write_metadata(&thread_buffer.cost());
            self.waited = self.waited.saturating_add(thread_buffer.waited());
        }
        if let Some((thread, time)) = thread_buffer.thread.zip(ended) {
            process_table::write_exit(spool, thread, time, None);
        }
        is_valid && !is_over
    }
}
