//! Moves records from the feeds to the spool.

use super::{Board, Served, Stage, census, feed::Feed};
use crate::{drain::PATIENCE, journal::now, observe::Observer};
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

/// Runs until the board is stopped, and then takes what is left. If no more can be kept, it has the recording ended.
pub fn run(board: &Board, arrivals: &Receiver<Feed>, stage: Stage<'_>) -> Served {
    board.tie_to_this_thread();
    let mut drain = Drain {
        stage,
        observer: Observer::new(stage.namer.clone(), None, None),
        waited: Duration::ZERO,
        is_full: false,
    };
    let (mut feeds, mut tallied, mut has_seen_calls) = (vec![], Instant::now(), false);
    loop {
        board.await_bell(PATIENCE.saturating_sub(tallied.elapsed()));
        let (is_last, is_due) = (board.is_stopped(), tallied.elapsed() >= PATIENCE);
        feeds.extend(arrivals.try_iter());
        has_seen_calls |= !feeds.is_empty();
        feeds.retain_mut(|feed| drain.take_turn(feed, is_due, is_last));
        board.end_stall();
        if is_due {
            tallied = Instant::now();
        }
        if drain.is_full || stage.journal.failure().is_some() {
            board.stop();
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
    fn take_turn(&mut self, feed: &mut Feed, is_due: bool, is_last: bool) -> bool {
        let (journal, stream, ended) = (self.stage.journal, Stream::Calls(feed.id), feed.ended());
        let is_over = is_last || ended.is_some();
        let tally = (is_due || is_over).then(|| feed.tally(ended)).flatten();
        let keep = |records: &[u8]| {
            self.is_full |= records.len() as u64 > journal.room();
            (!self.is_full).then(|| journal.append_packed(stream, records)).is_some()
        };
        let head = tally.as_ref().map_or_else(|| feed.head(), |&(head, _)| head);
        let is_sound = feed.take(head, keep);
        feed.callers().for_each(|address| self.observer.see_caller(address));
        if !is_sound {
            journal
                .warn("a thread's later calls are missing: the job has overwritten the memory that held them".into());
        }
        if let Some((_, record)) = tally.filter(|_| is_sound) {
            self.observer.see_tree(&record);
            journal.append(Stream::Tree, &record);
        }
        if is_over {
            journal.state(&feed.cost());
            self.waited = self.waited.saturating_add(feed.waited());
        }
        if let Some((thread, time)) = feed.thread.zip(ended) {
            census::state_exit(journal, thread, time, None);
        }
        is_sound && !is_over
    }
}
