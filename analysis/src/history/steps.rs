//! A location's latest entries and exits, with the waits among them.

use super::times::Times;
use crate::{
    cursors::Cursors,
    trace::{NONE, Span},
    waits::Wait,
};

/// A span with more steps than this is looked up in checkpoints, so that long ones cost no more than short ones.
const CHECKPOINT_STEPS: usize = 256;
const SHORT_STEPS: usize = 8;

/// From `time` until the next step, the innermost open region has the call path `path`, which may be `NONE`.
#[derive(Clone, Copy)]
pub struct Step {
    pub time: i64,
    pub path: u32,
    /// The step enters that region.
    pub is_entry: bool,
    pub is_waiting: bool,
}

/// It is never empty before the replay's last round.
pub struct Steps(pub Vec<Step>);

impl Steps {
    pub fn new(start: i64) -> Self {
        Self(vec![Step { time: start, path: NONE, is_entry: false, is_waiting: false }])
    }

    /// Appends `new`, and marks the times of `waits`, which are in time order.
    pub fn add(&mut self, new: &[Step], waits: &[Wait]) {
        let Some(first) = waits.iter().map(|wait| wait.start).min() else { return self.0.extend_from_slice(new) };
        // Nearly always the waits lie before the new steps, which then need to be copied only once.
        let is_apart = waits.last().zip(new.first()).is_some_and(|(wait, step)| wait.end <= step.time);
        let (early, late) = new.split_at(if is_apart { 0 } else { new.len() });
        let kept = self.0.partition_point(|step| step.time <= first).max(1);
        let mut marked = Vec::with_capacity(self.0.len() + new.len() + 2 * waits.len());
        marked.extend_from_slice(&self.0[..kept]);
        self.0.extend_from_slice(early);
        let (mut rest, steps) = (&self.0[kept..], &mut marked);
        for wait in waits {
            while let Some(&step) = rest.first().filter(|step| step.time <= wait.start) {
                steps.push(step);
                rest = &rest[1..];
            }
            let Some(last) = steps.last_mut().filter(|last| last.time < wait.end) else { continue };
            let mut unmarked = *last;
            match last.time < wait.start {
                true => steps.push(Step { time: wait.start, is_entry: false, is_waiting: true, ..unmarked }),
                false => last.is_waiting = true,
            }
            while let Some(&step) = rest.first().filter(|step| step.time < wait.end) {
                (unmarked, rest) = (step, &rest[1..]);
                steps.push(Step { is_waiting: true, ..step });
            }
            if rest.first().is_none_or(|next| next.time > wait.end) {
                steps.push(Step { time: wait.end, is_entry: false, ..unmarked });
            }
        }
        steps.extend_from_slice(rest);
        steps.extend_from_slice(late);
        self.0 = marked;
    }

    /// Visits the steps in a span, each with its time there.
    #[inline]
    pub fn scan(&self, cursors: &Cursors, (start, end): Span, mut visit: impl FnMut(&Step, i64)) {
        let mut since = start.max(self.0[0].time);
        if since < end {
            let first = cursors.partition_point(&self.0, |step| step.time <= since);
            let mut step = &self.0[first - 1];
            for next in self.0[first..].iter().take_while(|next| next.time < end) {
                visit(step, next.time - since);
                (step, since) = (next, next.time);
            }
            visit(step, end - since);
        }
    }

    /// Like `scan`, but does nothing and returns false if the span has more than a few steps.
    #[inline(always)]
    pub fn scan_if_short(&self, cursors: &Cursors, (start, end): Span, mut visit: impl FnMut(&Step, i64)) -> bool {
        let first = cursors.partition_point(&self.0, |step| step.time <= start);
        let is_short = first > 0 && start < end && self.0.get(first + SHORT_STEPS).is_some_and(|step| step.time >= end);
        if is_short {
            let mut since = start;
            for pair in self.0[first - 1..].windows(2) {
                let until = pair[1].time.min(end);
                visit(&pair[0], until - since);
                since = until;
                if until == end {
                    break;
                }
            }
        }
        is_short
    }

    pub fn sums<F: Fn(&Step) -> u32>(&self, index: F) -> Sums<'_, F> {
        Sums { steps: self, index, scanned: 0, checkpoints: vec![] }
    }
}

/// Sums up spans of the steps by an index.
pub struct Sums<'a, F> {
    steps: &'a Steps,
    index: F,
    scanned: usize,
    /// Each has a time, and the sums from the first step until then.
    checkpoints: Vec<(i64, Vec<(u32, i64)>)>,
}

impl<F: Fn(&Step) -> u32> Sums<'_, F> {
    /// `times` must be empty.
    #[inline]
    pub fn add(&mut self, times: &mut Times, cursors: &Cursors, (start, end): Span) {
        // Checkpoints pay only if the spans overlap much, as those of a master do that many workers wait for.
        if self.checkpoints.is_empty() && self.scanned > 4 * self.steps.0.len().max(CHECKPOINT_STEPS) {
            self.make_checkpoints(times, cursors);
        }
        let all = &self.checkpoints;
        let first = all.partition_point(|&(time, _)| time < start);
        let mut scan = |times: &mut Times, span| {
            self.steps.scan(cursors, span, |step, time| {
                self.scanned += 1;
                times.add((self.index)(step), time);
            });
        };
        match &all[first..all.partition_point(|&(time, _)| time <= end).max(first)] {
            [early, .., late] => {
                early.1.iter().for_each(|&(index, time)| times.add(index, -time));
                late.1.iter().for_each(|&(index, time)| times.add(index, time));
                scan(times, (start, early.0));
                scan(times, (late.0, end));
            }
            _ => scan(times, (start, end)),
        }
    }

    #[cold]
    fn make_checkpoints(&mut self, times: &mut Times, cursors: &Cursors) {
        let (mut next, mut since) = (0, self.steps.0[0].time);
        while let Some(&Step { time, .. }) = self.steps.0.get(next) {
            self.steps.scan(cursors, (since, time), |step, time| times.add((self.index)(step), time));
            let sums: Vec<_> = times.iter().collect();
            // This spacing keeps the checkpoints smaller than the steps.
            (next, since) = (next + CHECKPOINT_STEPS.max(sums.len()), time);
            self.checkpoints.push((time, sums));
        }
        times.clear();
    }
}
