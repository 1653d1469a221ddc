//! Waits in the active one-sided synchronisation between pairs of ranks. Fences are among the collectives.

use super::wait::{Found, Kind, Site};
use crate::{
    survey::Plan,
    trace::{GroupSync, Operation, Role, Trace},
};
use rtrace_otf2::WindowRef;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// An origin needs its target's post, and a library may wait for that in the start or in the complete. The target's wait
/// needs the origin's complete.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Dependency {
    StartOnPost,
    CompleteOnPost,
    WaitOnComplete,
}

/// For a window, a dependency, and the waiting and the awaited process: those of their calls that have no partner yet.
/// Their nth calls belong together.
#[derive(Default)]
pub struct Epochs(FxHashMap<(WindowRef, Dependency, [u32; 2]), [Unmatched; 2]>);

type Unmatched = VecDeque<Operation<GroupSync>>;

impl Epochs {
    /// Takes the calls that were made before `time`.
    pub fn add(
        &mut self,
        found: &mut Found,
        trace: &Trace,
        plan: &Plan,
        mut calls: Vec<Operation<GroupSync>>,
        time: i64,
    ) {
        use Dependency::*;
        const WAITS: usize = 0;
        const AWAITED: usize = 1;
        calls.sort_by_key(|call| call.posted.start);
        for call in calls {
            let parts: &[_] = match trace.role(call.posted.path) {
                Role::WindowPost => &[(StartOnPost, AWAITED), (CompleteOnPost, AWAITED)],
                Role::WindowStart => &[(StartOnPost, WAITS)],
                Role::WindowComplete => &[(CompleteOnPost, WAITS), (WaitOnComplete, AWAITED)],
                Role::WindowWait | Role::Poll => &[(WaitOnComplete, WAITS)],
                _ => &[],
            };
            for &peer in trace.definitions.groups.get(&call.what.group).into_iter().flatten() {
                for &(dependency, side) in parts {
                    let mut processes = [peer; 2];
                    processes[side] = trace.process(call.location);
                    self.0.entry((call.what.window, dependency, processes)).or_default()[side].push_back(call.clone());
                }
            }
        }
        self.0.retain(|&(_, dependency, processes), [waiting, awaited]| {
            let pairs = waiting.len().min(awaited.len());
            for (waiter, cause) in waiting.drain(..pairs).zip(awaited.drain(..pairs)) {
                match dependency {
                    WaitOnComplete => found.add(Kind::EarlyWait, Site::posting(&waiter), Site::posting(&cause)),
                    _ => found.add_unless_returned(Kind::LatePost, Site::posting(&waiter), Site::posting(&cause)),
                }
            }
            let missing = plan.processes.get(processes[if waiting.is_empty() { WAITS } else { AWAITED }] as usize);
            waiting.len() + awaited.len() > 0 && missing.is_some_and(|process| process.last_group_sync >= Some(time))
        });
    }
}
