//! Maps handles to objects, allowing for the library's reuse of handles.

use crate::call::Decoded;
use rtrace_probes::calls::Arg;
use rustc_hash::FxHashMap;
use std::cell::Cell;

/// Calls are replayed in the order of their entries, so a slow constructor in one thread may come before other threads'
/// last uses of the handle that it will return. Each meaning of a handle therefore has the time from which it applies.
pub struct Handles<T> {
    all: FxHashMap<u64, Vec<(u64, T)>>,
    /// A cache: the handle that was last looked up, and its newest meaning.
    recent: Cell<Option<(u64, (u64, T))>>,
}

impl<T> Default for Handles<T> {
    fn default() -> Self {
        Self { all: FxHashMap::default(), recent: Cell::new(None) }
    }
}

/// The number of a handle's meanings that have begun by `time`. The last of those applies.
fn begun<T>(meanings: &[(u64, T)], time: u64) -> usize {
    meanings.partition_point(|&(since, _)| since <= time)
}

impl<T: Copy> Handles<T> {
    pub fn define(&mut self, call: &Decoded<'_>, handle: u64, object: T) {
        self.recent.set(None);
        let meanings = self.all.entry(handle).or_default();
        meanings.drain(..begun(meanings, call.call.enter).saturating_sub(1));
        meanings.insert(begun(meanings, call.call.leave), (call.call.leave, object));
    }

    /// Defines a handle that existed before the first recorded call.
    pub fn assume(&mut self, handle: u64, object: T) {
        self.all.entry(handle).or_insert(vec![(0, object)]);
    }

    pub fn assumed(&self, handle: u64) -> Option<T> {
        self.all.get(&handle)?.first().map(|&(_, object)| object)
    }

    #[inline(always)]
    pub fn get(&self, call: &Decoded<'_>, handle: u64) -> Option<T> {
        if let Some((recent, (since, object))) = self.recent.get()
            && recent == handle
            && since <= call.call.enter
        {
            return Some(object);
        }
        let meanings = self.all.get(&handle)?;
        self.recent.set(meanings.last().map(|&newest| (handle, newest)));
        meanings.iter().rfind(|&&(since, _)| since <= call.call.enter).map(|&(_, object)| object)
    }

    #[inline(always)]
    pub fn named_by(&self, call: &Decoded<'_>, arg: Arg) -> Option<T> {
        self.get(call, call.handle(arg)?)
    }

    /// Removes the handle that the call frees, and returns its object.
    pub fn free(&mut self, call: &Decoded<'_>) -> Option<T> {
        let handle = call.handle(Arg::Consumed)?;
        self.recent.set(None);
        let meanings = self.all.get_mut(&handle)?;
        let freed = meanings.drain(..begun(meanings, call.call.enter)).next_back();
        if meanings.is_empty() {
            self.all.remove(&handle);
        }
        freed.map(|(_, object)| object)
    }
}
