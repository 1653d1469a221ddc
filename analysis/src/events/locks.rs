//! Finds the waits for the locks of threads: Leaves and samples with the attribute `Lock`.

use super::{
    attributes::Attribute,
    reader::Reader,
    sink::{Note, Sink},
};
use crate::trace::{LockWait, NONE, Role, Sample, Visit, What};

impl Reader<'_> {
    /// The lock in the latest attributes, and the location that holds it or `NONE`.
    fn lock(&self) -> Option<(u64, u32)> {
        let threads = &self.definitions.processes[self.process as usize].locations;
        let holder = self.attributes.get(Attribute::Holder).and_then(|nth| threads.clone().nth(nth as usize));
        Some((self.attributes.get(Attribute::Lock)?, holder.filter(|&holder| holder != self.location).unwrap_or(NONE)))
    }

    /// The innermost region is about to end.
    #[cold]
    pub(super) fn end_lock_wait(&mut self, sink: &mut impl Sink) {
        let Some(((address, holder), frame)) = self.lock().zip(self.frames.last()) else { return };
        let visit = Visit { start: frame.start, end: self.now, path: frame.path };
        sink.note(self.now, Note::LockWait(LockWait { visit, address, holder, is_sampled: false }));
        if holder != NONE {
            self.post_in_open_call(What::LockWait(holder));
        }
    }

    /// MPI's own locks are part of its calls, and a wait that has a region is counted by that.
    pub(super) fn sample_lock_wait(&mut self, sink: &mut impl Sink, Sample { time, length, path, .. }: Sample) {
        let Some((address, holder)) = self.lock() else { return };
        if !self.frames.iter().any(|frame| frame.communicates || frame.role == Role::LockWait) {
            let visit = Visit { start: time - length, end: time, path };
            sink.note(time, Note::LockWait(LockWait { visit, address, holder, is_sampled: true }));
        }
    }
}
