//! The operations that have been posted, and of whose calls some have not returned yet.

use crate::trace::{Call, Operation, What};

/// Which of an operation's calls a region is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Posts,
    Completes,
    Both,
}

/// An operation of an open call.
#[derive(Clone, Copy)]
pub enum Link {
    Part(Slot, Part),
    /// The call both posts and completes it. It has its number, and the number of events before it.
    Whole(What, u64, u64),
}

/// Identifies an operation in progress.
pub type Slot = u32;

#[derive(Clone)]
pub struct Entry {
    pub operation: Operation<What>,
    /// The number of events before its posting.
    pub first_event: u64,
    /// It is the first receive of a call that only posts receives, so its size says whether that call is small.
    pub owns_posting: bool,
    missing_calls: u8,
}

#[derive(Clone, Default)]
pub struct InProgress {
    entries: Vec<Option<Entry>>,
    free: Vec<Slot>,
    /// The number of operations so far.
    pub posted: u64,
}

impl InProgress {
    #[inline]
    pub fn add(&mut self, location: u32, what: What, first_event: u64) -> Slot {
        let operation = Operation { location, number: self.posted, posted: Call::NONE, completed: Call::NONE, what };
        self.posted += 1;
        let slot = self.free.pop().unwrap_or_else(|| {
            self.entries.push(None);
            self.entries.len() as Slot - 1
        });
        self.entries[slot as usize] = Some(Entry { operation, first_event, owns_posting: false, missing_calls: 2 });
        slot
    }

    #[inline]
    pub fn get(&mut self, slot: Slot) -> Option<&mut Entry> {
        self.entries.get_mut(slot as usize)?.as_mut()
    }

    /// Returns the entry if this was its last call.
    #[inline]
    pub fn fill(&mut self, slot: Slot, part: Part, call: &Call) -> Option<Entry> {
        let entry = self.get(slot)?;
        if part != Part::Completes {
            (entry.operation.posted, entry.missing_calls) = (call.clone(), entry.missing_calls - 1);
        }
        if part != Part::Posts {
            (entry.operation.completed, entry.missing_calls) = (call.clone(), entry.missing_calls - 1);
        }
        if entry.missing_calls > 0 {
            return None;
        }
        self.free.push(slot);
        self.entries[slot as usize].take()
    }
}
