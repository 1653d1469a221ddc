//! Pairs a process's requests to steal work with their answers.

use crate::trace::Stealing;
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Steals {
    pub requests: u64,
    pub granted: u64,
    pub refused: u64,
    /// The number of answers that have a request, and the time from those requests to them.
    pub paired: u64,
    pub latency: i64,
    /// The time, peer and role of each message that is not counted yet.
    later: Vec<(i64, u32, Stealing)>,
    /// The time and peer of each request that has no answer yet.
    open: Vec<(i64, u32)>,
}

impl Steals {
    pub fn add(&mut self, time: i64, peer: u32, role: Stealing) {
        self.later.push((time, peer, role));
    }

    /// Pairs each answer with the latest open request to the answering rank. If there is none, the request was forwarded,
    /// and the answer is paired with the first request since the previous such answer.
    pub(super) fn pair_before(&mut self, end: i64) {
        self.later.sort_unstable();
        for (time, peer, role) in self.later.drain(..self.later.partition_point(|step| step.0 < end)) {
            if role == Stealing::Request {
                self.requests += 1;
                self.open.push((time, peer));
                continue;
            }
            *(if role == Stealing::Grant { &mut self.granted } else { &mut self.refused }) += 1;
            let request = match self.open.iter().rposition(|&(_, asked)| asked == peer) {
                Some(at) => Some(self.open.remove(at)),
                None => self.open.drain(..).next(),
            };
            if let Some((sent, _)) = request {
                (self.paired, self.latency) = (self.paired + 1, self.latency.saturating_add(time - sent));
            }
        }
    }
}
