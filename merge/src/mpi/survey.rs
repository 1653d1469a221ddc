//! The first pass over a process's MPI calls, which collects what must be compared with other processes.

use crate::{
    call::{Call, CallId},
    hosts::Host,
    input::Input,
    mpi::{
        entries::{Posted, Sent},
        observation::{Observation, SAMPLE, SyncPoint},
        replay::{
            Action, CollectiveId, FirstCollective, FirstCollectives, LocalComm, Objects, QueueKey, Replay, SendEnd,
        },
    },
    scratch::{List, Scratch},
    tree::Process,
};
use rtrace_spool::{Event, checkpoint::Messages};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use std::{io, mem::replace};

#[derive(Default, Serialize, Deserialize)]
pub struct Survey {
    pub objects: Objects,
    /// The sends of each queue, in the order of `objects.queues`.
    pub sends: Vec<List<Sent>>,
    /// The positions of the sends that were cancelled, as in `Send::place`.
    pub cancelled: FxHashSet<(usize, usize)>,
    pub receives: List<Posted>,
    /// Collectives that did not complete here, or whose sizes are unknown.
    pub incomplete: FxHashSet<CollectiveId>,
    pub calls: FxHashSet<CallId>,
    /// The sets of polling functions that were folded together.
    pub polls: FxHashSet<u32>,
    pub has_hidden_calls: bool,
    /// The first collectives on each communicator that was in use before the recording.
    pub observations: FxHashMap<LocalComm, Vec<Observation>>,
    pub first_collectives: FirstCollectives,
    /// The collectives on each communicator, if the job has several hosts.
    pub sync_points: FxHashMap<LocalComm, List<SyncPoint>>,
    /// What `Host::since` returns, and the messages before that.
    pub since: u64,
    pub expired: Vec<Messages>,
    /// The operations that started while the recording was paused, and have not ended.
    hidden: FxHashSet<Started>,
}

#[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Started {
    Send((usize, usize)),
    Receive(usize),
    Collective(CollectiveId),
}

/// Builds one process's `Survey`.
pub struct Surveyor<'a> {
    survey: Survey,
    replay: Replay<'a>,
    host: &'a Host,
    scratch: &'a Scratch,
    first_collectives: &'a FirstCollectives,
    has_several_hosts: bool,
    is_attached: bool,
    /// Indexed by `CallId`. It saves a hash lookup for each call.
    was_called: Vec<bool>,
}

impl<'a> Surveyor<'a> {
    pub fn new(
        input: &'a Input<'_>,
        process: &'a Process,
        first_collectives: &'a FirstCollectives,
        scratch: &'a Scratch,
    ) -> Self {
        let (mut survey, mut replay) =
            (Survey::default(), Replay::new(&input.tree.program(process.index).placement, None));
        replay.attach(&input.tree, process.attach.as_ref(), first_collectives);
        replay.resume(input.expired(process));
        survey.since = input.host(process).since();
        survey.expired = input.expired(process).map(|state| state.messages.clone()).unwrap_or_default();
        // This process did not record the collectives before its first one, so they are incomplete.
        for (&comm, first) in first_collectives {
            let FirstCollective::Number(first) = *first else { continue };
            survey.incomplete.extend((0..first).map(|number| (comm, number)));
        }
        let (host, was_called) = (input.host(process), vec![false; 1 << u16::BITS]);
        let (has_several_hosts, is_attached) = (input.hosts.len() > 1, process.attach.is_some());
        Self { survey, replay, host, scratch, first_collectives, has_several_hosts, is_attached, was_called }
    }

    #[inline(always)]
    pub fn call(&mut self, call: &Call) -> io::Result<()> {
        let (survey, host, scratch) = (&mut self.survey, self.host, self.scratch);
        if !replace(&mut self.was_called[usize::from(call.id.0)], true) {
            survey.calls.insert(call.id);
        }
        survey.has_hidden_calls |= call.is_hidden();
        let function = host.calls.get(call.id);
        self.replay.interpret(function, call);
        for action in self.replay.actions() {
            survey.note(action, call, scratch)?;
            if let Action::CollectiveDone(collective) = action
                && self.has_several_hosts
                && !function.name.contains("eighbor")
                && let Some(point) = SyncPoint::new(collective, call)
            {
                survey.sync_points.entry(collective.comm).or_default().push(scratch, point)?;
            }
            if let (Action::CollectiveStart(collective), true) = (action, self.is_attached)
                && self.replay.objects.comm(collective.comm).expired_collectives == 0
            {
                let seen = survey.observations.entry(collective.comm).or_default();
                let dates = || [call.enter, call.leave].map(|time| host.wall.global(time));
                seen.extend((seen.len() < SAMPLE).then(|| Observation::new(collective, dates())));
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub fn event(&mut self, event: &Event<'_>) {
        match event {
            Event::Polls(polls) => _ = self.survey.polls.insert(polls.functions),
            Event::Lost(lost) => self.replay.stop_tracking(lost.since),
            _ => {}
        }
    }

    pub fn finish(self) -> io::Result<Survey> {
        let Self { mut survey, mut replay, scratch, first_collectives, .. } = self;
        survey.sends.iter_mut().try_for_each(|queue| queue.finish(scratch))?;
        survey.receives.finish(scratch)?;
        survey.sync_points.values_mut().try_for_each(|sync_points| sync_points.finish(scratch))?;
        replay.count_expired_collectives(u64::MAX);
        let mut objects = replay.objects;
        // The receiver must learn of expired sends even if no later one follows them.
        for messages in &survey.expired {
            let Some(comm) = objects.comms.iter().rposition(|comm| comm.key() == messages.comm).map(LocalComm) else {
                continue;
            };
            messages.sent.iter().for_each(|&(peer, ..)| _ = objects.queues.entry(QueueKey { comm, peer }).or_default());
        }
        survey.sends.resize_with(objects.queues.len(), List::default);
        survey.observations.retain(|&comm, _| objects.comm(comm).is_preexisting);
        Ok(Survey { objects, first_collectives: first_collectives.clone(), ..survey })
    }
}

impl Survey {
    pub fn expired_on(&self, comm: LocalComm) -> Option<&Messages> {
        self.expired.iter().find(|messages| messages.comm == self.objects.comm(comm).key())
    }

    #[inline(always)]
    fn hide_if(&mut self, is_hidden: bool, started: Started) {
        if is_hidden {
            self.hidden.insert(started);
        }
    }

    /// An operation that starts or ends while the recording is paused keeps its place in the matching order, but gets
    /// no record on either side.
    #[inline(always)]
    fn note(&mut self, action: &Action, call: &Call, scratch: &Scratch) -> std::io::Result<()> {
        let is_hidden = call.is_hidden();
        let began_unseen = is_hidden || call.enter < self.since;
        let mut was_hidden = |started| !self.hidden.is_empty() && self.hidden.remove(&started) || is_hidden;
        match action {
            Action::Send(send) => {
                let (queue, _) = send.place;
                if queue == self.sends.len() {
                    self.sends.push(List::default());
                }
                self.hide_if(began_unseen && send.request.is_some(), Started::Send(send.place));
                self.sends[queue].push(scratch, Sent::new(send, call.enter, began_unseen))?;
            }
            Action::SendDone(send, end) => {
                let is_shown = !was_hidden(Started::Send(send.place));
                if *end == SendEnd::Cancelled {
                    self.cancelled.extend(is_shown.then_some(send.place));
                    self.sends[send.place.0].set(scratch, send.place.1, Sent::CANCELLED)?;
                }
            }
            Action::Post(receive) => {
                self.hide_if(is_hidden, Started::Receive(receive.number));
                self.receives.push(scratch, Posted::new(receive, None))?;
            }
            Action::ReceiveDone(receive, delivery) => {
                let posted = Posted::new(receive, Some((call.leave, *delivery)));
                self.receives.set(
                    scratch,
                    receive.number,
                    posted.hidden_if(was_hidden(Started::Receive(receive.number))),
                )?;
            }
            Action::CollectiveStart(collective) if collective.comm != LocalComm::UNKNOWN => {
                let collective_id = (collective.comm, collective.number);
                self.hide_if(began_unseen, Started::Collective(collective_id));
                self.incomplete.insert(collective_id);
            }
            Action::CollectiveDone(collective) => {
                let collective_id = (collective.comm, collective.number);
                if !was_hidden(Started::Collective(collective_id)) && collective.bytes.is_some() {
                    self.incomplete.remove(&collective_id);
                }
            }
            _ => {}
        }
        Ok(())
    }
}
