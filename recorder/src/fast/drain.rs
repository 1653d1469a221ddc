//! Moves records from the thread buffers to the spool.

use super::{ControlBlock, Served, Stage, census, thread_buffer::ThreadBuffer};
use crate::{drain::TIMEOUT, journal::now, observe::Observer};
use rtrace_spool::Stream;
use std::{
    sync::mpsc::Receiver,
    time::{Duration, Instant},
};

struct Drain<'a> {
    stage: Stage<'a>,
    observer: Observer,
    waited: Duration,
    is_full: bool,
}

/// Runs until the control block is stopped, and then takes what is left. If no more can be kept, it has the recording ended.
pub fn run(control_block: &ControlBlock, arrivals: &Receiver<ThreadBuffer>, stage: Stage<'_>) -> Served {
    control_block.tie_to_this_thread();
    let mut drain = Drain {
        stage,
        observer: Observer::new(stage.namer.clone(), None, None),
        waited: Duration::ZERO,
        is_full: false,
    };
    let (mut thread_buffers, mut tallied, mut has_seen_calls) = (vec![], Instant::now(), false);
    loop {
        control_block.await_bell(TIMEOUT.saturating_sub(tallied.elapsed()));
        let (is_last, is_due) = (control_block.is_stopped(), tallied.elapsed() >= TIMEOUT);
        thread_buffers.extend(arrivals.try_iter());
        has_seen_calls |= !thread_buffers.is_empty();
        thread_buffers.retain_mut(|thread_buffer| drain.take_turn(thread_buffer, is_due, is_last));
        control_block.end_stall();
        if is_due {
            tallied = Instant::now();
        }
        if drain.is_full || stage.journal.failure().is_some() {
            control_block.stop();
            stage.remote.stop();
        }
        if is_last {
            stage.journal.note_wait(drain.waited);
            return Served { has_seen_calls, cut: drain.is_full.then(now) };
        }
    }
}

impl Drain<'_> {
    /// Returns whether there may be more to come.
    fn take_turn(&mut self, thread_buffer: &mut ThreadBuffer, is_due: bool, is_last: bool) -> bool {
        let (journal, stream, ended) = (self.stage.journal, Stream::Calls(thread_buffer.id), thread_buffer.ended());
        let is_over = is_last || ended.is_some();
        let tally = (is_due || is_over).then(|| thread_buffer.tally(ended)).flatten();
        let keep = |records: &[u8]| {
            self.is_full |= records.len() as u64 > journal.room();
            (!self.is_full).then(|| journal.append_packed(stream, records)).is_some()
        };
        let head = tally.as_ref().map_or_else(|| thread_buffer.head(), |&(head, _)| head);
        let is_sound = thread_buffer.take(head, keep);
        thread_buffer.callers().for_each(|address| self.observer.see_caller(address));
        if !is_sound {
            journal
                .warn("a thread's later calls are missing: the job has overwritten the memory that held them".into());
        }
        if let Some((_, record)) = tally.filter(|_| is_sound) {
            self.observer.see_tree(&record);
            journal.append(Stream::Tree, &record);
        }
        if is_over {
            journal.state(&thread_buffer.cost());
            self.waited = self.waited.saturating_add(thread_buffer.waited());
        }
        if let Some((thread, time)) = thread_buffer.thread.zip(ended) {
            census::state_exit(journal, thread, time, None);
        }
        is_sound && !is_over
    }
}
