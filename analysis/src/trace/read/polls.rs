//! Connects polls and probes, which have no records, to the later call that completes what they were waiting for.

use crate::trace::{
    role::Role,
    timeline::{Polling, State},
};
use std::ops::Range;

/// Polls that follow each other within this many nanoseconds are one stretch, as they are when rtrace folds them.
const MAX_PAUSE: i64 = 10_000;
/// A loop that does nothing but poll for this long is spinning. A pause of up to `MAX_PREEMPTION` between two such
/// stretches is time in which another thread had the processor.
const MIN_SPIN: i64 = 200_000;
const MAX_PREEMPTION: i64 = 20_000_000;
/// Folded polls that fill less than this share of their region are among other work. In a loop that does nothing else,
/// the loop itself and the probes take the rest.
const MIN_FOLDED_SHARE: f64 = 0.2;

#[derive(Default)]
pub struct Polls {
    /// The unsuccessful polls since the last other MPI call.
    stretches: Vec<Polling>,
    /// The last blocking probe, until a receive is posted.
    probe: Option<Polling>,
    /// The last call that had a record. If it is a poll, it was successful.
    recorded: Option<u32>,
    /// The last fold of polls, and the nanoseconds inside its calls.
    folded: Option<(u32, u64)>,
    /// A traced function has ended since the last poll.
    has_worked: bool,
}

impl Polls {
    pub fn enter_fold(&mut self, index: u32, poll_time: u64) {
        self.folded = Some((index, poll_time));
    }

    #[inline]
    pub fn leave_function(&mut self) {
        self.has_worked = true;
    }

    #[inline]
    pub fn leave_mpi_call(&mut self, index: u32, &State { start, end, .. }: &State, role: Role) {
        let has_worked = std::mem::take(&mut self.has_worked);
        let is_fold = self.folded.is_some_and(|(fold, _)| fold == index);
        if role != Role::Poll || self.recorded == Some(index) {
            self.stretches.clear();
            if role == Role::Probe {
                self.probe = Some(Polling { state: index, start, end });
            }
        } else if self
            .folded
            .is_some_and(|(fold, time)| fold == index && (time as f64) < MIN_FOLDED_SHARE * (end - start) as f64)
        {
            self.has_worked = true;
        } else if let Some(last) =
            self.stretches.last_mut().filter(|last| !has_worked && continues(last, start..end, is_fold))
        {
            last.end = end;
        } else {
            self.stretches.push(Polling { state: index, start, end });
        }
    }

    /// Takes the waiting that led to a record in the call `index`, which began at `start`.
    ///
    /// A program that polls now and then while it computes is not waiting. So this takes only as many of the last polls
    /// as fill half of the time from the first of them to the call.
    #[inline]
    pub fn take(&mut self, index: u32, start: i64, posts_receive: bool) -> Vec<Polling> {
        self.recorded = Some(index);
        let (mut polled, mut first) = (0, self.stretches.len());
        for (nth, stretch) in self.stretches.iter().enumerate().rev() {
            polled += stretch.end - stretch.start;
            if polled >= (start - stretch.start) / 2 {
                first = nth;
            }
        }
        let probe = self.probe.take_if(|_| posts_receive);
        probe.into_iter().chain(self.stretches.drain(..).skip(first)).collect()
    }
}

fn continues(last: &Polling, Range { start, end }: Range<i64>, is_fold: bool) -> bool {
    let is_spinning = is_fold && (last.end - last.start).min(end - start) >= MIN_SPIN;
    start - last.end <= if is_spinning { MAX_PREEMPTION } else { MAX_PAUSE }
}
