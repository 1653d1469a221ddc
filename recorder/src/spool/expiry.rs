//! `--last`: decides when the spool begins a new segment, and when an old one expires.

use crate::clock::now_with_date;
use anyhow::Result;
use rtrace_spool::{Segments, Spool};
use std::{collections::VecDeque, io, time::Duration};

/// The kept part has about this many segments, and the spool up to one more.
const SEGMENTS: u64 = 8;
/// In nanoseconds. Whatever the limit, a segment stays until all events from before its end have reached the spool.
const MIN_AGE: u64 = 1_000_000_000;
const MIN_SEGMENT_TIME: u64 = MIN_AGE / 4;
/// A job that makes no calls may be hanging, so its last calls are kept for this much longer. Samples take little room.
const MAX_HOLD: u64 = 600 * MIN_AGE;
/// Writers may be waiting for a checkpoint, so one covers no more segments of a time than this.
const MAX_AT_ONCE: usize = 2;

/// How much of the recording's end is kept.
#[derive(Clone, Copy, Debug)]
pub enum Extent {
    Time(Duration),
    Bytes(u64),
}

#[derive(Clone, Copy, Debug)]
pub struct Last {
    pub extent: Extent,
    /// Returns the frames that replace the segments before the given one, which began at the given time.
    pub checkpoint: fn(Spool, u32, u64) -> Result<Vec<u8>>,
}

/// The start of a segment.
#[derive(Clone, Copy)]
pub struct Cut {
    pub segment: u32,
    pub time: u64,
    /// The size of the segment before it.
    bytes: u64,
}

pub struct Schedule {
    extent: Extent,
    cuts: VecDeque<Cut>,
    /// The period of the wall clock that the open segment belongs to. So all hosts cut at about the same moments.
    period: Option<u64>,
    pub last_calls: Option<u64>,
}

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Schedule {
    pub fn new(extent: Extent) -> Self {
        Self { extent, cuts: VecDeque::new(), period: None, last_calls: None }
    }

    /// The moment from which the kept time counts back.
    fn end(&self, now: u64) -> u64 {
        self.last_calls.filter(|&time| now.saturating_sub(time) < MAX_HOLD).unwrap_or(now)
    }

    /// Call it between frames.
    pub fn rotate_if_due(&mut self, segments: &mut Segments) -> io::Result<()> {
        let ((time, date), bytes) = (now_with_date(), segments.open_bytes());
        let is_due = match self.extent {
            Extent::Bytes(most) => bytes >= most / (SEGMENTS + 2),
            Extent::Time(_) if self.cuts.back().is_some_and(|cut| cut.time > self.end(time)) => false,
            Extent::Time(kept) => {
                let period = date / (nanoseconds(kept) / SEGMENTS).max(MIN_SEGMENT_TIME);
                self.period.replace(period).is_some_and(|before| before != period)
            }
        };
        if is_due {
            self.cuts.push_back(Cut { segment: segments.rotate()?, time, bytes });
        }
        Ok(())
    }

    /// The number of segments that are to expire.
    fn due(&self, now: u64) -> usize {
        let before = |time: u64| self.cuts.partition_point(|cut| cut.time <= time.min(now.saturating_sub(MIN_AGE)));
        match self.extent {
            Extent::Time(kept) => before(self.end(now).saturating_sub(nanoseconds(kept))),
            Extent::Bytes(most) => {
                let sums = self
                    .cuts
                    .iter()
                    .rev()
                    .scan(0, |sum, cut| Some(std::mem::replace(sum, *sum + cut.bytes) + cut.bytes));
                sums.filter(|&sum| sum > most / (SEGMENTS + 2) * SEGMENTS).count().min(before(now))
            }
        }
    }

    /// Where the spool is to begin from now on, if that has moved.
    pub fn next_start(&self, now: u64) -> Option<Cut> {
        let most = if let Extent::Time(_) = self.extent { MAX_AT_ONCE } else { usize::MAX };
        self.due(now).min(most).checked_sub(1).map(|last| self.cuts[last])
    }

    /// Whether more has expired than is kept, and so events come faster than they are folded into checkpoints.
    pub fn is_behind(&self, now: u64) -> bool {
        let due = self.due(now);
        due > (self.cuts.len() - due).max(2)
    }

    pub fn begin_at(&mut self, start: Cut) {
        self.cuts.retain(|cut| cut.segment > start.segment);
    }
}
