//! Waits for locks on windows, and for the locks of threads.

use super::wait::{Cause, Found, Kind, Site};
use crate::trace::{Call, Lock, Operation};
use rtrace_otf2::WindowRef;
use rustc_hash::FxHashMap;

/// Keeps the search linear when very many ranks unlock at once.
const MAX_CONTENDERS: usize = 64;

/// By window and target, the locks that may still wait or be waited for.
#[derive(Default)]
pub struct Locks {
    targets: FxHashMap<(WindowRef, u32), Vec<Operation<Lock>>>,
    /// The calls that have returned before this time have got their waits.
    done: Option<i64>,
}

impl Locks {
    /// Takes the locks that were requested before `time`.
    ///
    /// A library may acquire a lock in the lock call or only in the unlock. Either call waits for the last conflicting
    /// unlock that began during it, among the epochs that ended before its own.
    pub fn add(&mut self, found: &mut Found, new: Vec<Operation<Lock>>, time: i64) {
        for lock in new.into_iter().filter(|lock| lock.completed.exists()) {
            self.targets.entry((lock.what.window, lock.what.target)).or_default().push(lock);
        }
        let done = self.done.replace(time);
        self.targets.retain(|_, locks| {
            locks.sort_by_key(|lock| (lock.completed.start, lock.location));
            let all: Vec<_> = locks.iter().collect();
            let exclusive: Vec<_> = locks.iter().filter(|lock| lock.what.is_exclusive).collect();
            let mut needed_from = time;
            for own in &*locks {
                for call in [&own.posted, &own.completed].into_iter().filter(|call| Some(call.end) >= done) {
                    match call.end < time {
                        true => find(found, own, call, if own.what.is_exclusive { &all } else { &exclusive }),
                        false => needed_from = needed_from.min(call.start),
                    }
                }
            }
            locks.retain(|lock| lock.completed.end >= needed_from);
            !locks.is_empty()
        });
    }
}

fn find(found: &mut Found, own: &Operation<Lock>, call: &Call, conflicting: &[&Operation<Lock>]) {
    let earlier = &conflicting[..conflicting.partition_point(|other| other.completed.start < call.end)];
    let during = earlier.iter().rev().take_while(|other| other.completed.start > call.start);
    let is_ahead = |other: &&&Operation<Lock>| {
        (other.location, other.number) != (own.location, own.number) && other.completed.end <= own.completed.end
    };
    if let Some(owner) = during.take(MAX_CONTENDERS).find(is_ahead) {
        found.add(Kind::LockContention, Site { location: own.location, call }, Site::completing(owner));
    }
}

/// For a lock of threads, the archive names the holder. The whole call is a wait.
pub fn for_holder(found: &mut Found, wait: &Operation<u32>) {
    let Call { start, end, path, .. } = wait.posted;
    found.add_span(
        Kind::ThreadLock,
        Site::posting(wait),
        Cause { arrival: end, location: wait.what, path },
        (start, end),
    );
}
