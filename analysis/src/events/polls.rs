//! Connects polls and probes, which have no records, to the later call that completes what they were waiting for.

use crate::trace::{Role, Visit};

/// Polls that follow each other within this many nanoseconds are one stretch, as they are when rtrace folds them.
const MAX_PAUSE: i64 = 10_000;
/// A loop that does nothing but poll for this long is spinning. A pause of up to `MAX_PREEMPTION` between two such
/// stretches is time in which another thread had the processor.
const MIN_SPIN: i64 = 200_000;
const MAX_PREEMPTION: i64 = 20_000_000;
/// Folded polls that fill less than this share of their region are among other work. In a loop that does nothing else,
/// the loop itself and the probes take the rest.
const MIN_FOLDED_SHARE: f64 = 0.2;

/// More stretches than this are thinned out, since a program may poll now and then for the whole run.
const MAX_STRETCHES: usize = 1 << 12;

/// A stretch is a visit that has the call path of its first poll.
#[derive(Clone, Default)]
pub struct Polls {
    /// The unsuccessful polls since the last other MPI call.
    stretches: Vec<Visit>,
    /// The last blocking probe, until a receive is posted.
    probe: Option<Visit>,
    /// A traced function has ended since the last poll.
    has_worked: bool,
}

impl Polls {
    #[inline]
    pub fn leave_function(&mut self) {
        self.has_worked = true;
    }

    /// A fold of polls has `poll_time`, the nanoseconds inside its calls.
    #[inline]
    pub fn leave_mpi_call(&mut self, call: Visit, role: Role, has_record: bool, poll_time: Option<u64>) {
        let has_worked = std::mem::take(&mut self.has_worked);
        if role != Role::Poll || has_record {
            self.stretches.clear();
            if role == Role::Probe {
                self.probe = Some(call);
            }
        } else if poll_time.is_some_and(|time| (time as f64) < MIN_FOLDED_SHARE * call.length() as f64) {
            self.has_worked = true;
        } else if let Some(last) =
            self.stretches.last_mut().filter(|last| !has_worked && continues(last, call, poll_time.is_some()))
        {
            last.end = call.end;
        } else {
            if self.stretches.len() == MAX_STRETCHES {
                self.thin_out(call.start);
            }
            self.stretches.push(call);
        }
    }

    /// Takes the waiting that led to a record in the call that began at `start`.
    #[inline]
    pub fn take(&mut self, start: i64, posts_receive: bool) -> Option<Vec<Visit>> {
        let probe = self.probe.take_if(|_| posts_receive);
        if probe.is_none() && self.stretches.is_empty() {
            return None;
        }
        let first = self.first_waiting(start);
        Some(probe.into_iter().chain(self.stretches.drain(..).skip(first)).collect())
    }

    /// A program that polls now and then while it computes is not waiting. So only as many of the last stretches count
    /// as fill half of the time from the first of them until `now`.
    fn first_waiting(&self, now: i64) -> usize {
        let (mut polled, mut first) = (0, self.stretches.len());
        for (nth, stretch) in self.stretches.iter().enumerate().rev() {
            polled += stretch.length();
            if polled >= (now - stretch.start) / 2 {
                first = nth;
            }
        }
        first
    }

    /// Joins pairs of the stretches that are waiting so far, and keeps their total length.
    #[cold]
    fn thin_out(&mut self, now: i64) {
        let join =
            |pair: &[Visit]| Visit { end: pair[0].start + pair.iter().map(Visit::length).sum::<i64>(), ..pair[0] };
        self.stretches = self.stretches[self.first_waiting(now)..].chunks(2).map(join).collect();
    }
}

fn continues(last: &Visit, call: Visit, is_fold: bool) -> bool {
    let is_spinning = is_fold && last.length().min(call.length()) >= MIN_SPIN;
    call.start - last.end <= if is_spinning { MAX_PREEMPTION } else { MAX_PAUSE }
}
