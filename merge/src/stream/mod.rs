//! Reads a process's MPI calls and other events, from all its threads, in the order in which they began.

mod cursor;
mod item;
mod merged;
mod pauses;
mod reader;

pub use item::Item;

use crate::{
    call::Call,
    input::Input,
    tree::{Process, Thread},
};
use anyhow::Result;
use cursor::Cursor;
use pauses::Pauses;
use rtrace_probes::layout::{Annotation, Place, Step};
use rtrace_spool::{Event, ThreadId};
use std::{
    cmp::Reverse,
    collections::{BTreeSet, BinaryHeap},
};

/// Passes each item to `visit`, with its thread's index in the process. Threads without any item are not visited.
pub fn for_each(input: &Input<'_>, process: &Process, visit: impl FnMut(usize, &Item<'_>) -> Result<()>) -> Result<()> {
    read::<false>(input, process, u64::MAX, visit).map(drop)
}

/// Like `for_each`, but stops each thread before its first item that has not ended before `until`. Returns how many
/// events the visited items have, for the streams that have any.
pub fn for_each_before(
    input: &Input<'_>,
    process: &Process,
    until: u64,
    visit: impl FnMut(usize, &Item<'_>) -> Result<()>,
) -> Result<Vec<(ThreadId, u64)>> {
    read::<true>(input, process, until, visit)
}

/// Whether the thread's first item is one that `is_it`.
pub fn begins_with(
    input: &Input<'_>,
    process: &Process,
    thread: &Thread,
    is_it: impl FnOnce(&Item<'_>) -> bool,
) -> Result<bool> {
    let mut cursor = Cursor::open(input, process, thread, false)?;
    Ok(cursor.advance()?.is_some() && is_it(&cursor.item()))
}

#[inline(always)]
fn read<const STOPS: bool>(
    input: &Input<'_>,
    process: &Process,
    until: u64,
    mut visit: impl FnMut(usize, &Item<'_>) -> Result<()>,
) -> Result<Vec<(ThreadId, u64)>> {
    // A process may go through many thousands of threads, so each has a cursor only from its first item to its last.
    let (mut cursors, mut queue) = (vec![], BinaryHeap::new());
    for (place, thread) in process.threads.iter().enumerate() {
        if let Some(time) = Cursor::open(input, process, thread, false)?.advance()? {
            queue.push(Reverse((time, cursors.len())));
            cursors.push((place, None));
        }
    }
    let has_several_callers = count_callers(input, process, cursors.len(), until)? > 1;
    let (mut ends, mut pauses) = (BTreeSet::new(), Pauses::new(&input.tree, process));
    let mut positions = vec![vec![]; if STOPS { cursors.len() } else { 0 }];
    while let Some(Reverse((time, at))) = queue.pop() {
        let ((place, open), mut next) = (&mut cursors[at], Some(time));
        let cursor = match open {
            Some(cursor) => cursor,
            None => {
                let cursor = open.insert(Box::new(Cursor::open(input, process, &process.threads[*place], true)?));
                cursor.advance()?;
                cursor
            }
        };
        let others = queue.peek().map_or(u64::MAX, |Reverse((time, _))| *time);
        while next.is_none_or(|time| time <= others) {
            if STOPS {
                if next.is_none() || cursor.item_end() >= until {
                    next = None;
                    break;
                }
                positions[at].clear();
                positions[at].extend(cursor.positions());
            }
            let is_paused = next.is_some_and(|time| !pauses.is_on(time));
            let is_hidden = is_paused && cursor.is_in_process;
            if let Some(call) = cursor.call_mut() {
                call.place |= if is_hidden { Place::HIDDEN } else { 0 };
                call.overlaps_other_thread = has_several_callers && overlaps_other_thread(call, others, &mut ends);
            }
            let item = cursor.item();
            pauses.note(&item);
            // `visit` is called in only this place, so that it is inlined.
            if !(is_paused && is_left_out_of_pause(&item, cursor.is_in_process)) {
                visit(*place, &item)?;
            }
            if next.is_none() {
                break;
            }
            next = cursor.advance()?;
        }
        match next {
            Some(time) => queue.push(Reverse((time, at))),
            None => *open = None,
        }
    }
    Ok(positions.concat())
}

/// The probes leave these out themselves, unless they are unsure whether the recording is paused.
fn is_left_out_of_pause(item: &Item<'_>, is_in_process: bool) -> bool {
    match *item {
        Item::Event(Event::Polls(_), _) => is_in_process,
        Item::Event(Event::Frame { step, .. }, _) => step == Step::ENTERED,
        Item::Event(Event::Annotation { kind, .. }, _) => !matches!(kind, Annotation::BEGIN | Annotation::END),
        _ => false,
    }
}

/// Whether another thread enters or leaves a call during this one. `others` is when another thread's next item starts.
/// `ends` are the end times of earlier calls that may fall within later ones.
fn overlaps_other_thread(call: &Call, others: u64, ends: &mut BTreeSet<u64>) -> bool {
    while ends.first().is_some_and(|&end| end <= call.enter) {
        ends.pop_first();
    }
    let overlaps_other_thread = others.min(ends.first().copied().unwrap_or(u64::MAX)) < call.leave;
    if others < call.leave {
        ends.insert(call.leave);
    }
    overlaps_other_thread
}

/// The number of threads that make MPI calls. Threads that only run functions cannot disturb another thread's call.
fn count_callers(input: &Input<'_>, process: &Process, active_threads: usize, until: u64) -> Result<usize> {
    let mut callers = 0;
    for thread in process.threads.iter().filter(|_| active_threads > 1) {
        let mut cursor = Cursor::open(input, process, thread, false)?;
        while cursor.advance()?.is_some_and(|time| time < until) {
            if !matches!(cursor.item(), Item::Event(event, _) if event.is_user_event()) {
                callers += 1;
                break;
            }
        }
    }
    Ok(callers)
}
