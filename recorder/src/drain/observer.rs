//! Inspects records on their way to the spool: for the symbolizer, the budget and the profile.

use super::{budget::Budget, profile::Profile};
use crate::{
    spool::SpoolWriter,
    symbolizer::{Message, Symbolizer},
};
use rtrace_probes::{
    Record, Records,
    layout::{Call, Frame, Kind, Step, Tally},
};
use rtrace_spool::ThreadId;
use rustc_hash::FxHashSet;

pub struct Observer {
    symbolizer: Symbolizer,
    /// The return addresses that the symbolizer has been sent.
    callers: FxHashSet<u64>,
    /// A cache in front of `callers`, indexed by an address's lowest byte.
    recent_callers: [u64; 256],
    /// The functions that the symbolizer has been sent.
    called: FxHashSet<u32>,
    budget: Option<Budget>,
    profile: Option<Profile>,
}

impl Observer {
    pub fn new(symbolizer: Symbolizer, budget: Option<Budget>, profile: Option<Profile>) -> Self {
        Self {
            symbolizer,
            callers: FxHashSet::default(),
            recent_callers: [0; _],
            called: FxHashSet::default(),
            budget,
            profile,
        }
    }

    pub fn has_budget(&self) -> bool {
        self.budget.is_some()
    }

    /// Returns whether the records should be written to the spool. With `--profile` they are only added up.
    pub fn observe_calls(&mut self, thread: ThreadId, records: &[u8]) -> bool {
        for record in Records(records) {
            match record.header.kind {
                Kind::CALL => self.observe_caller(record.read().map_or(0, |call: Call| call.caller)),
                Kind::FRAME if matches!(record.header.detail, Step::ENTERED | Step::UNRECORDED) => {
                    let frame: Frame = record.read_padded();
                    self.observe_function(frame.function());
                    self.budget.iter_mut().for_each(|budget| budget.charge(thread, record.header.time, &frame));
                }
                _ => {}
            }
        }
        self.profile.as_mut().map(|profile| profile.add(thread, records)).is_none()
    }

    /// A TALLY record includes the records that its thread has buffered. Those may come through a ring later, or never.
    pub fn observe_tree(&mut self, records: &[u8]) {
        for record in Records(records) {
            self.profile.iter_mut().for_each(|profile| profile.add_tree_record(record));
            let buffered = record.body.get(size_of::<Tally>()..).filter(|_| record.header.kind == Kind::TALLY);
            Records(buffered.unwrap_or_default()).for_each(|record| self.symbolize(record));
        }
    }

    /// Sends the record's call site or function to the symbolizer.
    fn symbolize(&mut self, record: Record<'_>) {
        match (record.header.kind, record.header.detail) {
            (Kind::CALL, _) => self.observe_caller(record.read().map_or(0, |call: Call| call.caller)),
            (Kind::FRAME, Step::ENTERED) => self.observe_function(record.read_padded::<Frame>().function()),
            _ => {}
        }
    }

    /// For a thread buffer, whose thread has no EXIT record.
    pub fn observe_end(&mut self, thread: ThreadId, time: u64) {
        self.profile.iter_mut().for_each(|profile| profile.end(thread, time));
    }

    /// A thread buffer's tally counts the bytes of packed records.
    pub fn note_packing(&mut self, thread: ThreadId, packed: u64, unpacked: u64) {
        self.profile.iter_mut().for_each(|profile| profile.recount(thread, unpacked, packed));
    }

    /// What one event of the next records has cost, in nanoseconds.
    pub fn set_event_cost(&mut self, cost: u64) {
        self.budget.iter_mut().for_each(|budget| budget.cost.trap = cost);
    }

    /// Call it after each pass over the rings.
    pub fn enforce_budget(&mut self) {
        self.budget.iter_mut().for_each(Budget::enforce);
    }

    pub fn finish(self, spool: &SpoolWriter) {
        self.profile.into_iter().for_each(|profile| profile.write(spool));
    }

    #[inline]
    pub fn observe_caller(&mut self, address: u64) {
        let recent = std::mem::replace(&mut self.recent_callers[usize::from(address as u8)], address);
        if recent != address && self.callers.insert(address) {
            self.symbolizer.send(Message::Caller(address));
        }
    }

    pub fn observe_function(&mut self, function: u32) {
        if self.called.insert(function) {
            self.symbolizer.send(Message::Called(function));
        }
    }
}
