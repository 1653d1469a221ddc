//! What the recorder learns from the records as they pass through the drain.

mod budget;
mod profile;

pub use budget::Budget;
pub use profile::Profile;

use crate::{
    journal::Journal,
    namer::{News, Newsdesk},
};
use rtrace_probes::{
    Record, Records,
    layout::{Call, Frame, Kind, Step, Tally},
};
use rtrace_spool::ThreadId;
use rustc_hash::FxHashSet;

pub struct Observer {
    namer: Newsdesk,
    callers: FxHashSet<u64>,
    /// Some of those, by their lowest bits.
    recent_callers: [u64; 256],
    called: FxHashSet<u32>,
    budget: Option<Budget>,
    profile: Option<Profile>,
}

impl Observer {
    pub fn new(namer: Newsdesk, budget: Option<Budget>, profile: Option<Profile>) -> Self {
        Self {
            namer,
            callers: FxHashSet::default(),
            recent_callers: [0; _],
            called: FxHashSet::default(),
            budget,
            profile,
        }
    }

    /// It acts on what it sees while the job runs, so it wants to see it soon.
    pub fn is_impatient(&self) -> bool {
        self.budget.is_some()
    }

    /// Returns whether the records belong in the spool.
    pub fn see_calls(&mut self, thread: ThreadId, records: &[u8]) -> bool {
        for record in Records(records) {
            match record.header.kind {
                Kind::CALL => self.see_caller(record.read().map_or(0, |call: Call| call.caller)),
                Kind::FRAME if matches!(record.header.detail, Step::ENTERED | Step::UNRECORDED) => {
                    let frame: Frame = record.read_padded();
                    self.see_function(frame.function());
                    self.budget.iter_mut().for_each(|budget| budget.charge(thread, record.header.time, &frame));
                }
                _ => {}
            }
        }
        self.profile.as_mut().map(|profile| profile.add(thread, records)).is_none()
    }

    /// A tally is followed by records that may come through a ring later, or never.
    pub fn see_tree(&mut self, records: &[u8]) {
        for record in Records(records) {
            self.profile.iter_mut().for_each(|profile| profile.add_tree_record(record));
            let held = record.body.get(size_of::<Tally>()..).filter(|_| record.header.kind == Kind::TALLY);
            Records(held.unwrap_or_default()).for_each(|record| self.see(record));
        }
    }

    /// Has what the record refers to looked up.
    fn see(&mut self, record: Record<'_>) {
        match (record.header.kind, record.header.detail) {
            (Kind::CALL, _) => self.see_caller(record.read().map_or(0, |call: Call| call.caller)),
            (Kind::FRAME, Step::ENTERED) => self.see_function(record.read_padded::<Frame>().function()),
            _ => {}
        }
    }

    /// After each turn of the drain.
    pub fn reflect(&mut self) {
        self.budget.iter_mut().for_each(Budget::enforce);
    }

    pub fn finish(self, journal: &Journal) {
        self.profile.into_iter().for_each(|profile| profile.state(journal));
    }

    #[inline]
    pub fn see_caller(&mut self, address: u64) {
        let recent = std::mem::replace(&mut self.recent_callers[usize::from(address as u8)], address);
        if recent != address && self.callers.insert(address) {
            self.namer.tell(News::Caller(address));
        }
    }

    fn see_function(&mut self, function: u32) {
        if self.called.insert(function) {
            self.namer.tell(News::Called(function));
        }
    }
}
