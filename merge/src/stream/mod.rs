//! A process's calls and other events, from all its threads, in the order in which they began.

mod cursor;
mod merged;
mod reader;
mod switchboard;

use crate::{
    Source,
    call::{Call, UserEvent},
    tree::Process,
};
use anyhow::Result;
use cursor::Cursor;
use rtrace_probes::layout::{Place, Polls};
use std::{
    cmp::Reverse,
    collections::{BTreeSet, BinaryHeap},
};
use switchboard::Switchboard;

/// Events that found the ring full.
#[derive(Clone, Copy, Debug)]
pub struct Gap {
    pub since: u64,
    pub until: u64,
    pub events: u64,
}

#[derive(Clone, Copy)]
pub enum Item<'a> {
    Call(&'a Call),
    UserEvent(UserEvent<'a>),
    Polls(Polls),
    Gap(Gap),
    /// The thread has no more.
    Done,
}

/// Hands each item to `visit`, with its thread's place in the process. Threads without any item are not visited.
pub fn for_each(
    source: &Source<'_>,
    process: &Process,
    mut visit: impl FnMut(usize, Item<'_>) -> Result<()>,
) -> Result<()> {
    let (mut cursors, mut queue) = (vec![], BinaryHeap::new());
    for (place, thread) in process.threads.iter().enumerate() {
        let mut cursor = Cursor::open(source, process, thread, true)?;
        if let Some(time) = cursor.advance()? {
            queue.push(Reverse((time, cursors.len())));
            cursors.push((place, cursor));
        }
    }
    let has_several_callers = count_callers(source, process, cursors.len())? > 1;
    let (mut ends, mut switchboard) = (BTreeSet::new(), Switchboard::new(&source.tree, process));
    while let Some(Reverse((time, at))) = queue.pop() {
        let ((place, cursor), mut next) = (&mut cursors[at], Some(time));
        let others = queue.peek().map_or(u64::MAX, |Reverse((time, _))| *time);
        while next.is_none_or(|time| time <= others) {
            let is_hidden = cursor.is_fed && next.is_some_and(|time| !switchboard.is_on(time));
            if let Some(call) = cursor.call_mut() {
                call.place |= if is_hidden { Place::HIDDEN } else { 0 };
                call.is_crossed = has_several_callers && is_crossed(call, others, &mut ends);
            }
            let item = cursor.item();
            switchboard.see(item);
            // It is called in this one place, and so gets inlined.
            if !(is_hidden && matches!(item, Item::Polls(_))) {
                visit(*place, item)?;
            }
            if next.is_none() {
                break;
            }
            next = cursor.advance()?;
        }
        queue.extend(next.map(|time| Reverse((time, at))));
    }
    Ok(())
}

/// `others` is when another thread's next item starts. `ends` are those of earlier calls that may lie within later ones.
fn is_crossed(call: &Call, others: u64, ends: &mut BTreeSet<u64>) -> bool {
    while ends.first().is_some_and(|&end| end <= call.enter) {
        ends.pop_first();
    }
    let is_crossed = others.min(ends.first().copied().unwrap_or(u64::MAX)) < call.leave;
    if others < call.leave {
        ends.insert(call.leave);
    }
    is_crossed
}

/// Threads that only run functions cannot disturb another's MPI call.
fn count_callers(source: &Source<'_>, process: &Process, active_threads: usize) -> Result<usize> {
    let mut callers = 0;
    for thread in process.threads.iter().filter(|_| active_threads > 1) {
        let mut cursor = Cursor::open(source, process, thread, false)?;
        while cursor.advance()?.is_some() {
            if !matches!(cursor.item(), Item::UserEvent(_)) {
                callers += 1;
                break;
            }
        }
    }
    Ok(callers)
}
