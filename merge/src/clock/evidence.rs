//! Collects the flight times of messages between hosts. Only the fastest messages constrain the clocks.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, ops::Range};

/// In nanoseconds by the current clocks: when a message was sent, counted from the start, and its apparent flight time.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Flight {
    pub sent: f64,
    pub length: f64,
}

/// The sending host, the receiving one, and the window of time.
pub type Route = (usize, usize, usize);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Evidence {
    pub(super) span: Range<u64>,
    pub(super) windows: usize,
    routes: FxHashMap<Route, Vec<Flight>>,
}

/// Keeps only the lower convex hull: a straight line that lies below those flights lies below all flights.
fn keep_hull(flights: &mut Vec<Flight>) {
    flights.sort_by(|one, other| one.sent.total_cmp(&other.sent).then(one.length.total_cmp(&other.length)));
    let mut kept = 0;
    for nth in 0..flights.len() {
        let next = flights[nth];
        while let [.., first, second] = flights[..kept]
            && (second.length - first.length) * (next.sent - first.sent)
                >= (next.length - first.length) * (second.sent - first.sent)
        {
            kept -= 1;
        }
        flights[kept] = next;
        kept += 1;
    }
    flights.truncate(kept);
}

impl Evidence {
    /// No evidence yet, for a recording during `span` that is divided into `windows` equal parts.
    pub fn over(span: Range<u64>, windows: usize) -> Self {
        Self { span: span.start..span.end.max(span.start.saturating_add(windows as u64)), windows, ..Self::default() }
    }

    pub(super) fn length(&self) -> f64 {
        (self.span.end - self.span.start) as f64
    }

    #[inline]
    pub fn add(&mut self, (from, sent): (usize, u64), (to, received): (usize, u64)) {
        if from != to {
            let [sent, length] =
                [sent.wrapping_sub(self.span.start), received.wrapping_sub(sent)].map(|time| time.cast_signed() as f64);
            let window = ((sent / self.length() * self.windows as f64) as usize).min(self.windows - 1);
            self.keep((from, to, window), Flight { sent, length });
        }
    }

    #[inline]
    fn keep(&mut self, route: Route, flight: Flight) {
        let flights = self.routes.entry(route).or_default();
        if flights.len() == flights.capacity() && flights.len() >= 16 {
            keep_hull(flights);
            flights.reserve(flights.len());
        }
        flights.push(flight);
    }

    pub fn absorb(&mut self, other: Self) {
        for (route, flights) in other.routes {
            flights.into_iter().for_each(|flight| self.keep(route, flight));
        }
    }

    pub(super) fn take_routes(&mut self) -> BTreeMap<Route, Vec<Flight>> {
        self.routes.values_mut().for_each(keep_hull);
        self.routes.drain().collect()
    }
}
