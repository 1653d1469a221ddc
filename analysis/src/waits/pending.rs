//! Holds a location's waits until their calls have returned, since a call may wait for several others at once.

use super::wait::{Lost, Wait};
use crate::trace::{Filter, NONE, Span};
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;

/// The end of a wait, where the critical path can move to the location that has caused it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Jump {
    pub time: i64,
    pub to: u32,
}

/// The lists are in time order, and within the selected time.
#[derive(Default, Serialize, Deserialize)]
pub struct Released {
    /// They do not overlap.
    pub waits: Vec<Wait>,
    pub jumps: Vec<Jump>,
    pub synchronised: Vec<i64>,
}

#[derive(Default)]
pub struct Pending {
    pub new: Vec<Lost>,
    waits: Vec<Wait>,
}

impl Pending {
    /// Returns the waits of the calls that have returned before `time`, and the jumps in `jump_span`.
    ///
    /// A call keeps only its longest wait of each kind. If it waits for both a sender and a receiver, only the time after
    /// the sender's arrival counts as a wait for the receiver, and likewise for the other kinds.
    pub fn release(&mut self, time: i64, jump_span: Span, filter: &Filter) -> Released {
        let mut synchronised = vec![];
        for mut new in self.new.drain(..) {
            synchronised.append(&mut new.synchronised);
            if self.waits.len() < new.waits.len() {
                std::mem::swap(&mut self.waits, &mut new.waits);
            }
            self.waits.append(&mut new.waits);
        }
        let is_same_call =
            |one: &Wait, other: &Wait| (one.start, one.path) == (other.start, other.path) && one.path != NONE;
        self.waits.sort_by(|one, other| {
            let rest = |wait: &Wait| (wait.path, wait.kind, Reverse((wait.end, wait.cause)));
            one.start.cmp(&other.start).then_with(|| rest(one).cmp(&rest(other)))
        });
        self.waits.dedup_by(|later, kept| is_same_call(later, kept) && later.end <= kept.end);

        let (mut waits, mut jumps, mut previous) =
            (Vec::with_capacity(self.waits.len()), Vec::with_capacity(self.waits.len()), None::<Wait>);
        self.waits.retain(|&wait| {
            let start = previous.filter(|previous| is_same_call(previous, &wait)).map_or(wait.start, |it| it.end);
            previous = Some(wait);
            let Some((start, end)) = filter.clip((start, wait.end)).filter(|(start, end)| start < end) else {
                return wait.returned >= time;
            };
            jumps.extend(
                (jump_span.0..jump_span.1).contains(&end).then_some(Jump { time: end, to: wait.cause.location }),
            );
            if wait.returned < time {
                let mut wait = Wait { start, end, ..wait };
                wait.cause.arrival = wait.cause.arrival.min(filter.time.1);
                waits.push(wait);
            }
            wait.returned >= time
        });
        waits.sort_by_key(|wait| wait.end);
        jumps.sort_by_key(|jump| jump.time);
        synchronised.retain(|&time| filter.has_time(time));
        synchronised.sort_unstable();
        Released { waits, jumps, synchronised }
    }
}
