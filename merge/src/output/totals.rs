//! The counts that are kept while events are written, for the summary and the definitions.

use rtrace_otf2::RegionRef;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct RegionTotal {
    pub calls: u64,
    pub time: u64,
    /// The number of open visits. The time of a recursive function counts only for the outermost.
    pub(super) open: u32,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Counts {
    pub regions: FxHashMap<RegionRef, RegionTotal>,
    pub inferred_ends: u64,
    pub misnested: u64,
}

impl Counts {
    pub fn add(&mut self, region: RegionRef, calls: u64, time: u64) {
        let total = self.regions.entry(region).or_default();
        (total.calls, total.time) = (total.calls + calls, total.time.saturating_add(time));
    }

    pub fn absorb(&mut self, other: Self) {
        self.inferred_ends += other.inferred_ends;
        self.misnested += other.misnested;
        other.regions.into_iter().for_each(|(region, total)| self.add(region, total.calls, total.time));
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct LocationTotals {
    pub events: u64,
    pub lost: u64,
    /// The time of the last event, on the common clock.
    pub ended: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct ProcessTotals {
    /// In the order of `Group::threads`.
    pub locations: Vec<LocationTotals>,
    pub counts: Counts,
}
