//! What a handle stands for, given that the library uses handles again.

use crate::call::Decoded;
use rtrace_probes::calls::Arg;
use rustc_hash::FxHashMap;

/// Calls are replayed in the order of their entries, so a slow constructor in one thread may come before another
/// thread's last uses of the handle that it is going to return. Hence a handle keeps its earlier meaning too.
struct Meanings<T> {
    since: u64,
    current: T,
    earlier: Option<T>,
}

pub struct Handles<T>(FxHashMap<u64, Meanings<T>>);

impl<T> Default for Handles<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T: Copy> Handles<T> {
    pub fn define(&mut self, call: &Decoded<'_>, handle: u64, object: T) {
        let earlier = self.0.get(&handle).map(|meanings| meanings.current);
        self.0.insert(handle, Meanings { since: call.call.leave, current: object, earlier });
    }

    #[inline]
    pub fn get(&self, call: &Decoded<'_>, handle: u64) -> Option<T> {
        let meanings = self.0.get(&handle)?;
        if meanings.since <= call.call.enter { Some(meanings.current) } else { meanings.earlier }
    }

    #[inline]
    pub fn named_by(&self, call: &Decoded<'_>, arg: Arg) -> Option<T> {
        self.get(call, call.handle(arg)?)
    }

    /// Returns what the handle that the call consumes stood for.
    pub fn free(&mut self, call: &Decoded<'_>) -> Option<T> {
        let (handle, object) = (call.handle(Arg::Consumed)?, self.named_by(call, Arg::Consumed));
        if self.0.get(&handle)?.since <= call.call.enter {
            self.0.remove(&handle);
        }
        object
    }
}
