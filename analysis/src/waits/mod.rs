//! Finds wait states: the time that a thread loses until the rank or thread that it depends on arrives. The kinds follow
//! Scalasca, and `docs/report.md` defines them.

mod collectives;
mod messages;
mod one_sided;
mod teams;
mod wait;

pub use wait::{Kind, Wait};

use crate::{
    messages::Message,
    trace::{NONE, Trace},
};
use rayon::prelude::*;
use wait::Found;

pub struct Waits {
    /// Indexed by location, and there sorted by end.
    pub all: Vec<Vec<Wait>>,
    /// Indexed by location: the sorted times at which it was synchronised with a group, which all members have.
    pub synchronised: Vec<Vec<i64>>,
    /// What kept the search from being complete.
    pub warnings: Vec<String>,
}

pub fn find(trace: &Trace, messages: &[Vec<Message>]) -> Waits {
    let locations = trace.timelines.len();
    let mut waits = Waits { all: vec![vec![]; locations], synchronised: vec![vec![]; locations], warnings: vec![] };
    let by_process = (0..messages.len()).into_par_iter().map(|process| {
        let mut found = Found::new(trace);
        messages::find(&mut found, &messages[process]);
        teams::find(&mut found, process as u32);
        found
    });
    let mut parts: Vec<_> = by_process.collect();
    let mut found = Found::new(trace);
    waits.warnings.extend(collectives::find(&mut found));
    one_sided::find(&mut found);
    parts.push(found);
    for part in parts {
        part.waits.into_iter().for_each(|(location, more)| append(&mut waits.all[location as usize], more));
        part.synchronised
            .into_iter()
            .for_each(|(location, more)| append(&mut waits.synchronised[location as usize], more));
    }
    waits.all.par_iter_mut().for_each(|own| merge_overlapping(trace, own));
    waits.synchronised.par_iter_mut().for_each(|times| times.sort_unstable());
    waits
}

/// Copies the shorter list, since the order does not matter.
fn append<T>(collected: &mut Vec<T>, mut more: Vec<T>) {
    if collected.len() < more.len() {
        std::mem::swap(collected, &mut more);
    }
    collected.extend(more);
}

/// Leaves each call at most one wait of each kind, the longest. If a call waits for both a sender and a receiver, only
/// the time after the sender's arrival counts as a wait for the receiver, and likewise for the other kinds.
fn merge_overlapping(trace: &Trace, waits: &mut Vec<Wait>) {
    waits.sort_unstable_by(|one, other| {
        let by_call = (one.state, one.kind, other.end).cmp(&(other.state, other.kind, one.end));
        by_call.then_with(|| (other.arrival(trace), other.cause).cmp(&(one.arrival(trace), one.cause)))
    });
    waits.dedup_by(|later, kept| {
        if later.state != kept.state || later.state == NONE {
            return false;
        }
        later.length = later.end - kept.end;
        later.length <= 0
    });
    if !waits.is_sorted_by_key(|wait| wait.end) {
        waits.sort_by_key(|wait| wait.end);
    }
}
