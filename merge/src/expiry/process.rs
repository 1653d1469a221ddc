//! Folds one process's expired events.

use super::{messages::MessageCounts, objects::ObjectCalls, records::Kept};
use crate::{
    call::{Call, Decoded},
    input::Input,
    mpi::replay::{FirstCollectives, Replay},
    stream::{self, Item},
    tree::Process,
};
use anyhow::Result;
use rtrace_probes::layout::{Act, Annotation, Kind, Lost, Note};
use rtrace_spool::{
    Event, ThreadId, ThreadTotals, Totals,
    checkpoint::{ProcessState, ThreadState},
};
use rustc_hash::FxHashMap;
use std::convert::Infallible;
use zerocopy::{FromZeros, IntoBytes};

pub struct Folded {
    /// As `stream::for_each_before` returns them.
    pub positions: Vec<(ThreadId, u64)>,
    pub threads: Vec<ThreadState>,
    pub state: Option<ProcessState>,
}

/// The events other than calls whose effect lasts.
#[derive(Default)]
struct Lasting {
    switch: Option<Kept>,
    /// Both are by thread. All losses of a thread become one, at the time of the first.
    names: FxHashMap<usize, Kept>,
    losses: FxHashMap<usize, (u64, Lost)>,
}

impl Lasting {
    #[inline]
    fn add(&mut self, thread: usize, time: u64, event: &Event<'_>) {
        match *event {
            Event::Switch { on } => {
                let detail = if on { Annotation::ON } else { Annotation::OFF };
                self.switch = Some(Kept::event(thread, time, (Kind::NOTE, detail), Note::new_zeroed().as_bytes()));
            }
            Event::Script { act: Act::NAME_THREAD, script, title } => {
                let body = [script.as_bytes(), title].concat();
                self.names.insert(thread, Kept::event(thread, time, (Kind::SCRIPT, Act::NAME_THREAD), &body));
            }
            Event::Lost(lost) => {
                let (_, all) = self.losses.entry(thread).or_insert((time, Lost { events: 0, ..lost }));
                all.events = all.events.saturating_add(lost.events);
            }
            _ => {}
        }
    }

    fn into_kept(self) -> impl Iterator<Item = Kept> {
        let loss =
            |(thread, (time, lost)): (usize, (u64, Lost))| Kept::event(thread, time, (Kind::LOST, 0), lost.as_bytes());
        self.switch.into_iter().chain(self.names.into_values()).chain(self.losses.into_iter().map(loss))
    }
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

pub fn fold(input: &Input<'_>, process: &Process, until: u64, totals: &mut Totals) -> Result<Folded> {
    let (host, earlier, unaligned) = (input.host(process), input.expired(process), FirstCollectives::default());
    let mut replay = Replay::new(&input.tree.program(process.index).placement, None);
    replay.attach(&input.tree, process.attach.as_ref(), &unaligned);
    replay.resume(earlier);
    let (mut objects, mut messages) = (ObjectCalls::default(), MessageCounts::new(earlier));
    let (mut threads, mut lasting) = (thread_totals(process), Lasting::default());
    let positions = stream::for_each_before(input, process, until, |thread, item| {
        add(&mut threads[thread], item, totals, |time, event| lasting.add(thread, time, event));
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
    lasting.into_kept().chain(calls).chain(pending).for_each(|it| kept[it.thread].push((it.time, it.records)));
    let states = kept.into_iter().zip(&threads).zip(&process.threads).map(|((mut kept, own), thread)| {
        kept.sort_by_key(|&(time, _)| time);
        let words = kept.iter().flat_map(|(_, records)| records.as_chunks().0).copied().map(u64::from_ne_bytes);
        ThreadState { thread: thread.id.0, kept: words.collect(), counted_until: own.counted_until() }
    });
    let state = ProcessState { process: process.threads[0].id.0, collectives, messages: messages.finish(&comms) };
    let has_state = !state.collectives.is_empty() || !state.messages.is_empty();
    Ok(Folded { positions, threads: states.collect(), state: has_state.then_some(state) })
}
