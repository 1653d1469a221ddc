//! The first replay of a process: what other processes' calls must be compared with.

use crate::{
    Source,
    call::CallId,
    matching::{Posted, Sent},
    replay::{Action, LocalComm, Objects, Occasion, Replay, SendEnd},
    scratch::{List, Scratch},
    stream::{self, Item},
    tree::Process,
};
use anyhow::Result;
use rustc_hash::FxHashSet;

#[derive(Default)]
pub struct Survey {
    pub objects: Objects,
    /// In the order of `objects.lanes`.
    pub sends: Vec<List<Sent>>,
    /// The places of the sends that were cancelled.
    pub cancelled: FxHashSet<(usize, usize)>,
    pub receives: List<Posted>,
    /// Collectives that did not complete here, or whose sizes are unknown.
    pub spoiled: FxHashSet<Occasion>,
    pub calls: FxHashSet<CallId>,
    /// The sets of polling functions that were folded together.
    pub polls: FxHashSet<u32>,
    /// The places of the threads that have a region.
    pub active_threads: FxHashSet<usize>,
    pub has_gaps: bool,
}

impl Survey {
    pub fn of(source: &Source<'_>, process: &Process, scratch: &Scratch) -> Result<Self> {
        let mut replay = Replay::new(&source.tree.program(process.index).placement, None);
        let mut survey = Self::default();
        stream::for_each(source, process, |thread, item| {
            match item {
                Item::Call(call) => {
                    survey.calls.insert(call.id);
                    for action in replay.interpret(source.calls.get(call.id), call) {
                        survey.note(action, call.enter, call.leave, scratch)?;
                    }
                }
                Item::Polls(polls) => _ = survey.polls.insert(polls.functions),
                Item::Gap(gap) => {
                    survey.has_gaps = true;
                    replay.lose_track(gap.since);
                }
                Item::Done => _ = survey.active_threads.insert(thread),
            }
            Ok(())
        })?;
        survey.sends.iter_mut().try_for_each(|lane| lane.finish(scratch))?;
        survey.receives.finish(scratch)?;
        Ok(Self { objects: replay.objects, ..survey })
    }

    fn note(&mut self, action: &Action, enter: u64, leave: u64, scratch: &Scratch) -> std::io::Result<()> {
        match action {
            Action::Send(send) => {
                let (lane, _) = send.place;
                if lane == self.sends.len() {
                    self.sends.push(List::default());
                }
                self.sends[lane].push(scratch, Sent::new(send, enter))?;
            }
            Action::SendDone(send, SendEnd::Cancelled) => {
                self.cancelled.insert(send.place);
                self.sends[send.place.0].set(scratch, send.place.1, Sent::CANCELLED)?;
            }
            Action::Post(receive) => self.receives.push(scratch, Posted::new(receive, None))?,
            Action::ReceiveDone(receive, delivery) => {
                self.receives.set(scratch, receive.number, Posted::new(receive, Some((leave, *delivery))))?;
            }
            Action::CollectiveStart(collective) if collective.comm != LocalComm::UNKNOWN => {
                self.spoiled.insert((collective.comm, collective.number));
            }
            Action::CollectiveDone(collective) if collective.bytes.is_some() => {
                self.spoiled.remove(&(collective.comm, collective.number));
            }
            _ => {}
        }
        Ok(())
    }
}
