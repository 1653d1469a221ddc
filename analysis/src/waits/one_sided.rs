//! Waits in one-sided synchronisation between pairs of ranks. Fences are among the collectives.

use super::wait::{Found, Kind};
use crate::trace::{NONE, Role, Visit};
use rtrace_otf2::WindowRef;
use rustc_hash::FxHashMap;

/// Keeps the search linear when very many ranks unlock at once.
const MAX_CONTENDERS: usize = 64;

pub fn find(found: &mut Found<'_>) {
    in_active_epochs(found);
    in_locks(found);
}

/// The calls that one origin and one target have made for each other on a window. Their nth calls form an epoch.
#[derive(Default)]
struct Epochs {
    posts: Vec<Visit>,
    starts: Vec<Visit>,
    completes: Vec<Visit>,
    waits: Vec<Visit>,
}

/// An origin needs its target's post, and a library may wait for that in the start or in the complete. The target's
/// wait needs the origin's complete.
fn in_active_epochs(found: &mut Found<'_>) {
    let trace = found.trace;
    let mut pairs = FxHashMap::<(WindowRef, u32, u32), Epochs>::default();
    for (location, timeline) in trace.all() {
        for call in &timeline.group_syncs {
            let (visit, own) = (Visit { location, state: call.state }, trace.process(location));
            for &peer in trace.definitions.groups.get(&call.group).into_iter().flatten() {
                let (as_origin, as_target) = ((call.window, own, peer), (call.window, peer, own));
                match trace.role(visit) {
                    Role::WindowPost => pairs.entry(as_target).or_default().posts.push(visit),
                    Role::WindowStart => pairs.entry(as_origin).or_default().starts.push(visit),
                    Role::WindowComplete => pairs.entry(as_origin).or_default().completes.push(visit),
                    Role::WindowWait | Role::Poll => pairs.entry(as_target).or_default().waits.push(visit),
                    _ => {}
                }
            }
        }
    }
    for Epochs { mut posts, mut starts, mut completes, mut waits } in pairs.into_values() {
        for calls in [&mut posts, &mut starts, &mut completes, &mut waits] {
            calls.sort_by_key(|&call| trace.state(call).start);
        }
        for (&call, &post) in starts.iter().zip(&posts).chain(completes.iter().zip(&posts)) {
            found.add_unless_returned(Kind::LatePost, call, post);
        }
        waits.iter().zip(&completes).for_each(|(&wait, &complete)| found.add(Kind::EarlyWait, wait, complete));
    }
}

#[derive(Clone, Copy)]
struct Lock {
    lock: Visit,
    unlock: Visit,
    is_exclusive: bool,
}

/// A library may acquire a lock in the lock call or only in the unlock. Either call waits for the last conflicting
/// unlock that began during it, among the epochs that ended before its own.
fn in_locks(found: &mut Found<'_>) {
    let trace = found.trace;
    let mut targets = FxHashMap::<(WindowRef, u32), Vec<Lock>>::default();
    for (location, timeline) in trace.all() {
        // Programs that lock all ranks at once seldom take exclusive locks too.
        for epoch in timeline.locks.iter().filter(|epoch| epoch.target != NONE) {
            let [lock, unlock] = [epoch.lock, epoch.unlock].map(|state| Visit { location, state });
            let all = targets.entry((epoch.window, epoch.target)).or_default();
            all.push(Lock { lock, unlock, is_exclusive: epoch.is_exclusive });
        }
    }
    for mut locks in targets.into_values() {
        locks.sort_by_key(|lock| trace.state(lock.unlock).start);
        let exclusive: Vec<_> = locks.iter().filter(|lock| lock.is_exclusive).copied().collect();
        for own in &locks {
            let conflicting = if own.is_exclusive { &locks } else { &exclusive };
            for call in [own.lock, own.unlock] {
                let returned = trace.state(call).end;
                let earlier =
                    &conflicting[..conflicting.partition_point(|other| trace.state(other.unlock).start < returned)];
                let during =
                    earlier.iter().rev().take_while(|other| trace.state(other.unlock).start > trace.state(call).start);
                let released = trace.state(own.unlock).end;
                let is_ahead = |other: &&Lock| other.lock != own.lock && trace.state(other.unlock).end <= released;
                if let Some(owner) = during.take(MAX_CONTENDERS).find(is_ahead) {
                    found.add(Kind::LockContention, call, owner.unlock);
                }
            }
        }
    }
}
