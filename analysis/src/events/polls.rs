//! Connects polls and probes, which have no records, to the later call that completes what they were waiting for.

use crate::trace::{Role, Visit};

/// Polls that follow each other within this many nanoseconds are one stretch, as they are when rtrace folds them.
const MAX_PAUSE: i64 = 10_000;
/// A loop that does nothing but poll for this long is spinning.
const MIN_SPIN: i64 = 200_000;
/// A pause of up to this length next to a spin is an interrupt.
const MAX_INTERRUPT: i64 = 100_000;
/// In a pause between two spins, another thread had the processor, unless the thread may have worked or slept for longer
/// than this. That time is what its samples stand for, or the whole pause if the thread is not sampled.
const MAX_UNSEEN_WORK: i64 = 20_000_000;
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
    /// The nanoseconds that the samples since the last MPI call stand for. `None` if the thread has had no sample.
    sampled: Option<i64>,
    /// The last poll was a spin.
    has_spun: bool,
    /// The pause before the last stretch may have been a preemption.
    may_join: bool,
}

impl Polls {
    #[inline]
    pub fn leave_function(&mut self) {
        self.has_worked = true;
    }

    /// `length` is 0 for a sample inside an MPI call.
    pub fn sample(&mut self, length: i64) {
        self.sampled = Some(self.sampled.unwrap_or(0).saturating_add(length));
    }

    /// A fold of polls has `poll_time`, the nanoseconds inside its calls.
    #[inline]
    pub fn leave_mpi_call(&mut self, call: Visit, role: Role, has_record: bool, poll_time: Option<u64>) {
        let has_worked = std::mem::take(&mut self.has_worked);
        let sampled = self.sampled.as_mut().map(std::mem::take);
        if role != Role::Poll || has_record {
            self.stretches.clear();
            if role == Role::Probe {
                self.probe = Some(call);
            }
        } else if poll_time.is_some_and(|time| (time as f64) < MIN_FOLDED_SHARE * call.length() as f64) {
            self.has_worked = true;
        } else {
            let pause = self.stretches.last().filter(|_| !has_worked).map(|last| call.start - last.end);
            self.add(call, poll_time.is_some(), pause, sampled);
        }
    }

    /// `pause` is the time since the last stretch, unless the thread is known to have worked in it.
    fn add(&mut self, poll: Visit, is_fold: bool, pause: Option<i64>, sampled: Option<i64>) {
        let is_spin = is_fold && poll.length() >= MIN_SPIN;
        let has_spun = std::mem::replace(&mut self.has_spun, is_spin);
        let max_pause = if is_spin || has_spun { MAX_INTERRUPT } else { MAX_PAUSE };
        if let Some(last) = self.stretches.last_mut().filter(|_| pause.is_some_and(|pause| pause <= max_pause)) {
            last.end = poll.end;
        } else {
            if self.stretches.len() == MAX_STRETCHES {
                self.thin_out(poll.start);
            }
            self.stretches.push(poll);
            self.may_join =
                is_fold && pause.is_some_and(|pause| pause.min(sampled.unwrap_or(pause)) <= MAX_UNSEEN_WORK);
        }
        if let [.., before, last] = &mut self.stretches[..]
            && self.may_join
            && before.length().min(last.length()) >= MIN_SPIN
        {
            before.end = last.end;
            self.stretches.pop();
            self.may_join = false;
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The microseconds of waiting in ten rounds of these folds, which start every 50 ms. Before each round, a sample
    /// stands for `sampled` microseconds.
    fn waiting(folds: &[(i64, i64)], sampled: Option<i64>) -> i64 {
        let (mut polls, mut now) = (Polls::default(), 0);
        for round in 0..10 {
            sampled.into_iter().for_each(|length| polls.sample(length * 1000));
            for &(start, end) in folds {
                let [start, end] = [start, end].map(|time| (round * 50_000 + time) * 1000);
                polls.leave_mpi_call(Visit { start, end, path: 0 }, Role::Poll, false, Some((end - start) as u64));
                now = end;
            }
        }
        polls.take(now, false).unwrap().iter().map(Visit::length).sum::<i64>() / 1000
    }

    #[test]
    fn a_long_pause_between_spins_is_waiting_if_the_samples_show_no_work() {
        assert_eq!(waiting(&[(0, 4000)], Some(0)), 454_000);
        assert_eq!(waiting(&[(0, 4000)], Some(46_000)), 4000);
        assert_eq!(waiting(&[(0, 4000)], None), 4000);
    }

    #[test]
    fn interrupts_do_not_end_a_spin_and_short_folds_are_none() {
        assert_eq!(waiting(&[(0, 130), (150, 3900), (3920, 4000)], Some(0)), 454_000);
        assert_eq!(waiting(&[(0, 130)], Some(0)), 130);
    }
}
