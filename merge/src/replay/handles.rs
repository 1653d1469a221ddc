//! What a handle stands for, given that the library uses handles again.

use crate::call::Decoded;
use rtrace_probes::calls::Arg;
use rustc_hash::FxHashMap;
use std::cell::Cell;

/// Calls are replayed in the order of their entries, so a slow constructor in one thread may come before other threads'
/// last uses of the handle that it is going to return. Hence each meaning has the time from which it holds.
pub struct Handles<T> {
    all: FxHashMap<u64, Vec<(u64, T)>>,
    /// The handle that was last asked for, and its newest meaning.
    recent: Cell<Option<(u64, (u64, T))>>,
}

impl<T> Default for Handles<T> {
    fn default() -> Self {
        Self { all: FxHashMap::default(), recent: Cell::new(None) }
    }
}

/// How many of a handle's meanings have begun by `time`. The last of those is the one that holds.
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

    /// For one that was there before the first call.
    pub fn assume(&mut self, handle: u64, object: T) {
        self.all.entry(handle).or_insert(vec![(0, object)]);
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

    /// Returns what the handle that the call consumes stood for.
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
