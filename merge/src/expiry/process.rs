//! Folds one process's expired events.

use super::{lasting::Lasting, messages::MessageCounts, objects::ObjectCalls};
use crate::{
    call::{Call, Decoded},
    input::Input,
    mpi::replay::{FirstCollectives, Replay},
    stream::{self, Item},
    tree::Process,
};
use anyhow::Result;
use rtrace_spool::{
    Event, ThreadId, ThreadTotals, Totals,
    checkpoint::{ProcessState, ThreadState},
};
use std::convert::Infallible;

pub struct Folded {
    /// As `stream::for_each_before` returns them.
    pub positions: Vec<(ThreadId, u64)>,
    pub threads: Vec<ThreadState>,
    pub state: Option<ProcessState>,
}

fn thread_totals(process: &Process) -> Vec<ThreadTotals> {
    process.threads.iter().map(|thread| ThreadTotals::resuming(thread.kept.as_ref().map_or(0, |kept| kept.1))).collect()
}

/// Adds the item to the totals, and passes its events other than calls on to `visit`.
#[inline]
fn add(own: &mut ThreadTotals, item: &Item<'_>, totals: &mut Totals, mut visit: impl FnMut(u64, &Event<'_>)) {
    match item {
        Item::Call(call) => {
            own.enter_call(call.enter, call.id.0, call.place, totals);
            if !call.inner.is_empty() {
                _ = call.for_each_inner(|event, moment| {
                    own.add(moment.time, event, totals);
                    visit(moment.time, event);
                    Ok::<_, Infallible>(())
                });
            }
            own.leave_call(call.leave, totals);
        }
        Item::Event(event, moment) => {
            own.add(moment.time, event, totals);
            visit(moment.time, event);
        }
        Item::Done => {}
    }
}

/// Adds all of the process's remaining events to the totals.
pub fn count(input: &Input<'_>, process: &Process, totals: &mut Totals) -> Result<()> {
    let mut threads = thread_totals(process);
    stream::for_each(input, process, |thread, item| {
        add(&mut threads[thread], item, totals, |_, _| {});
        Ok(())
    })?;
    let stopped = input.tree.recording(process).stopped;
    threads.iter_mut().zip(&process.threads).for_each(|(own, thread)| own.end(thread.ended.unwrap_or(stopped), totals));
    Ok(())
}

/// Whether the process has ended, and the ranks that were started with it have too.
fn has_world_ended(Input { tree, .. }: &Input<'_>, process: &Process, until: u64) -> bool {
    let has_ended = |process: &Process| process.ended.is_some_and(|(time, _)| time < until);
    let placement = |process: &Process| &tree.program(process.index).placement;
    let is_in_world = |other: &&Process| match &placement(process).job {
        _ if placement(other).rank.is_none() => false,
        job @ Some(_) => placement(other).job == *job,
        None => other.parent == process.parent,
    };
    has_ended(process)
        && (placement(process).rank.is_none() || tree.processes.iter().filter(is_in_world).all(has_ended))
}

pub fn fold(input: &Input<'_>, process: &Process, until: u64, totals: &mut Totals) -> Result<Folded> {
    let (host, earlier, unaligned) = (input.host(process), input.expired(process), FirstCollectives::default());
    let mut replay = Replay::new(&input.tree.program(process.index).placement, None);
    replay.attach(&input.tree, process.attach.as_ref(), &unaligned);
    replay.resume(earlier);
    let (mut objects, mut messages) = (ObjectCalls::default(), MessageCounts::new(earlier));
    let (mut threads, mut lasting) = (thread_totals(process), Lasting::default());
    let positions = stream::for_each_before(input, process, until, |thread, item| {
        add(&mut threads[thread], item, totals, |time, event| lasting.add(&host.functions, thread, time, event));
        match *item {
            Item::Call(call @ Call { id, .. }) => {
                let function = host.calls.get(*id);
                let decoded = function.meaning.as_ref().map(|(signature, abi)| Decoded { call, signature, abi });
                objects.replay(&mut replay, thread, function, call);
                decoded.inspect(|call| messages.add(&replay, thread, call));
            }
            Item::Event(Event::Lost(lost), _) => replay.stop_tracking(lost.since),
            _ => {}
        }
        Ok(())
    })?;
    replay.count_expired_collectives(u64::MAX);

    let (pending, in_use) = messages.take_pending();
    let (calls, collectives, comms) = objects.finish(&replay.objects, &in_use);
    let mut kept: Vec<Vec<(u64, Vec<u8>)>> = vec![];
    for (own, thread) in threads.iter_mut().zip(&process.threads) {
        thread.ended.filter(|&ended| ended < until).inspect(|&ended| own.end(ended, totals));
        kept.push(own.reopening(thread.id, totals));
    }
    let has_ended = |thread: usize| process.threads[thread].ended.is_some_and(|ended| ended < until);
    let is_needed = !has_world_ended(input, process, until);
    let calls = calls.into_iter().chain(pending).filter(|_| is_needed);
    lasting
        .into_kept(&host.functions, &threads, has_ended)
        .into_iter()
        .chain(calls)
        .for_each(|it| kept[it.thread].push((it.time, it.records)));
    let states = kept.into_iter().zip(&threads).zip(&process.threads).map(|((mut kept, own), thread)| {
        kept.sort_by_key(|&(time, _)| time);
        let words = kept.iter().flat_map(|(_, records)| records.as_chunks().0).copied().map(u64::from_ne_bytes);
        ThreadState { thread: thread.id.0, kept: words.collect(), counted_until: own.counted_until() }
    });
    let state = ProcessState { process: process.threads[0].id.0, collectives, messages: messages.finish(&comms) };
    let has_state = is_needed && (!state.collectives.is_empty() || !state.messages.is_empty());
    Ok(Folded { positions, threads: states.collect(), state: has_state.then_some(state) })
}
