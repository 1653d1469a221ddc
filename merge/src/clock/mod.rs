//! One time line for all hosts. It starts from their wall clocks, and is then fitted so that nothing arrives before it
//! is sent. Events keep their own host's times, and readers add the offsets.

mod differences;
mod evidence;
mod fit;
mod meetings;

pub use evidence::Evidence;
pub use meetings::Meeting;

use crate::{
    Source,
    matching::{Matcher, Verdicts},
};
use std::io;

/// Two clocks that are in order differ by less in their rates.
const MAX_DRIFT: f64 = 1e-3;
/// In a job that was running already, only the times tell which calls belong together. Wall clocks must agree so well.
pub const ATTACHED_SKEW: u64 = 10_000_000;
/// Where no straight line fits a clock, it gets so many.
const WINDOWS: usize = 256;

/// A host's times in ascending order, each with its offset: two or more. Lines join them, and go on beyond the ends.
#[derive(Clone, Debug)]
pub struct Clock(pub Vec<(u64, i64)>);

impl Clock {
    /// From two pairs of a time and a date. A wall clock that was set in between says nothing of the drift.
    pub fn from_dates(first: (u64, u64), last: (u64, u64)) -> Self {
        let [early, late] = [first, last].map(|(time, date)| date.wrapping_sub(time).cast_signed());
        let (start, length) = (first.0.min(u64::MAX / 2), last.0.saturating_sub(first.0).min(u64::MAX / 2));
        let is_steady = (late.abs_diff(early) as f64) < MAX_DRIFT * length as f64;
        Self(vec![(start, early), (start + length.max(1), if is_steady { late } else { early })])
    }

    /// As libotf2 works it out.
    #[inline]
    pub fn global(&self, time: u64) -> u64 {
        let at = self.0[1..self.0.len() - 1].partition_point(|&(knot, _)| knot <= time);
        let [(start, offset), (end, next)] = [self.0[at], self.0[at + 1]];
        let slope = next.wrapping_sub(offset) as f64 / (end - start) as f64;
        let more = (slope * time.wrapping_sub(start).cast_signed() as f64).round_ties_even() as i64;
        time.wrapping_add_signed(offset.wrapping_add(more))
    }

    /// For a time that is close to the recording's.
    fn local(&self, global: u64) -> u64 {
        let closer = |time: u64| time.wrapping_add(global.wrapping_sub(self.global(time)));
        (0..5).fold(self.0[0].0, |time, _| closer(time))
    }
}

pub struct Clocks {
    /// By host. A single host has none, and its times stay as they are.
    all: Vec<Clock>,
    /// In nanoseconds, how far a host may be from the first; `None` if nothing ties one to it.
    pub uncertainty: Option<u64>,
    /// By how much a message may still seem to go back in time.
    pub contradiction: u64,
}

impl Clocks {
    pub fn of(&self, host: usize) -> Option<&Clock> {
        self.all.get(host)
    }

    #[inline]
    pub fn global(&self, host: usize, time: u64) -> u64 {
        self.of(host).map_or(time, |clock| clock.global(time))
    }

    /// How much later than its receive a send from another host may seem to be.
    fn slack(&self) -> u64 {
        self.uncertainty.map_or(u64::MAX, |each| each.saturating_mul(2).saturating_add(self.contradiction))
    }
}

/// Clocks need matched messages, and wildcards are matched by the clocks, so the two are worked out by turns.
pub fn match_and_fit(source: &Source<'_>, matcher: Matcher<'_>) -> io::Result<(Vec<Verdicts>, Clocks)> {
    let all = source.hosts.iter().map(|host| host.wall.clone()).filter(|_| source.hosts.len() > 1).collect();
    let mut clocks = Clocks { all, uncertainty: None, contradiction: 0 };
    if source.hosts.len() == 1 {
        return Ok((matcher.match_all(&clocks, 0, &Evidence::default())?.0, clocks));
    }
    let blank = |clocks: &Clocks, windows| {
        let starts = (0..).zip(&source.hosts).map(|(nth, host)| clocks.global(nth, host.started));
        let ends = (0..).zip(&source.tree.recordings).map(|(nth, recording)| clocks.global(nth, recording.stopped));
        Evidence::over(starts.min().unwrap_or(0)..ends.max().unwrap_or(0), windows)
    };
    let most_slack = if source.tree.is_attached() { ATTACHED_SKEW } else { u64::MAX };
    let mut slack = most_slack;
    if source.tree.is_attached() {
        clocks = fit::fit(&clocks, meetings::observe(matcher, &clocks, blank(&clocks, 1))?);
        slack = clocks.slack().min(most_slack);
    }
    let round = |clocks: &Clocks, slack, windows| {
        let (verdicts, evidence) = matcher.match_all(clocks, slack, &blank(clocks, windows))?;
        io::Result::Ok((verdicts, fit::fit(clocks, meetings::observe(matcher, clocks, evidence)?)))
    };
    let (_, rough) = round(&clocks, slack, 1)?;
    let slack = rough.slack().min(most_slack);
    match round(&rough, slack, 1)? {
        (_, straight) if straight.contradiction > 0 => round(&straight, straight.slack().min(most_slack), WINDOWS),
        fitted => Ok(fitted),
    }
}
