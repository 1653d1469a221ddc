//! The timelines of one process's threads.

use super::timeline::Timeline;
use rustc_hash::FxHashSet;

/// A location is open only from its first event to its last, since a process may go through thousands of threads. The
/// timeline that is being written is taken out, so that a source can change it and the others at the same time.
pub struct Timelines<'a> {
    slots: Vec<Option<Box<Timeline<'a>>>>,
    /// The numbers of the open locations, including those that are taken out.
    pub open: FxHashSet<usize>,
}

impl<'a> Timelines<'a> {
    pub fn new(locations: usize) -> Self {
        Self { slots: (0..locations).map(|_| None).collect(), open: FxHashSet::default() }
    }

    #[inline(always)]
    pub fn take(&mut self, nth: usize) -> Option<Box<Timeline<'a>>> {
        self.slots[nth].take()
    }

    #[inline(always)]
    pub fn put_back(&mut self, nth: usize, timeline: Box<Timeline<'a>>) {
        self.slots[nth] = Some(timeline);
    }

    /// The numbers of the open locations that are not taken out.
    pub fn present(&self) -> impl Iterator<Item = usize> {
        self.open.iter().copied().filter(|&nth| self.slots[nth].is_some())
    }

    pub fn try_for_each<E>(&mut self, mut visit: impl FnMut(&mut Timeline<'a>) -> Result<(), E>) -> Result<(), E> {
        self.open.iter().try_for_each(|&nth| self.slots[nth].as_deref_mut().map_or(Ok(()), &mut visit))
    }
}
