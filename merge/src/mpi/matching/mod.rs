//! Finds the send for each receive. A message is written only if both its ends were seen and agree, and a receive
//! whose status was ignored gets its length from the send.

mod backlog;
mod inbox;
mod send_queue;

pub use backlog::arrival;
pub use send_queue::Received;

use crate::{
    clock::{Clocks, Evidence},
    division::Division,
    mpi::entries::{Posted, StoredVerdict, Verdict},
    mpi::replay::LocalComm,
    mpi::resolve::{CommIndex, Comms},
    mpi::survey::Survey,
    mpi::worlds::Worlds,
    scratch::{List, Scratch},
    tree::{ProcessIndex, Tree},
};
use backlog::{Backlog, Channel};
use inbox::Inbox;
use indexmap::IndexMap;
use parking_lot::Mutex;
use rayon::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashMap};
use send_queue::{SendQueue, Sends};
use std::io;

/// In nanoseconds, how far the clocks of two thread buffers may differ while the kernel slews its own.
const THREAD_BUFFER_CLOCK_ERROR: u64 = 1000;

/// The result of matching, for one process.
#[derive(Default)]
pub struct Verdicts {
    /// One for each receive, in the order of posting.
    pub receives: List<StoredVerdict>,
    /// One for each send queue.
    pub sends: Vec<Received>,
}

/// A send queue, as its receiver sees it.
#[derive(Clone, Copy)]
struct Incoming {
    comm: CommIndex,
    rank: u32,
    sender: ProcessIndex,
    queue: usize,
}

#[derive(Clone, Copy)]
pub struct Matcher<'a> {
    pub tree: &'a Tree,
    pub surveys: &'a [Survey],
    pub worlds: &'a Worlds,
    pub comms: &'a Comms,
    pub scratch: &'a Scratch,
}

/// The matching at one receiver.
struct Receiver<'a> {
    matcher: Matcher<'a>,
    process: ProcessIndex,
    queues: &'a [Incoming],
    clocks: &'a Clocks,
    slack: u64,
}

impl Matcher<'_> {
    /// Matches the messages to this process's share of the receivers. A send on another host may appear up to `slack`
    /// later than its receive. The returned verdicts are those of the same share, and the evidence is `blank` with its
    /// matched messages added.
    pub fn match_all(
        self,
        division: &Division<'_>,
        clocks: &Clocks,
        slack: u64,
        blank: &Evidence,
    ) -> anyhow::Result<(Vec<Verdicts>, Evidence)> {
        let (incoming, evidence) = (route(self.surveys, self.worlds, self.comms), Mutex::new(blank.clone()));
        let receive = |(at, queues): (usize, &Vec<Incoming>)| {
            let mut own = blank.clone();
            let outcome =
                Receiver { matcher: self, process: ProcessIndex(at), queues, clocks, slack }.receive_all(&mut own);
            evidence.lock().absorb(own);
            Ok((at, outcome?))
        };
        let is_own = &division.is_own;
        let outcomes = incoming.par_iter().enumerate().filter(|&(at, _)| is_own[at]).map(receive).collect();
        let unreceived = |survey: &Survey| survey.sends.iter().map(|_| Received::default()).collect();
        let mut verdicts: Vec<_> =
            self.surveys.iter().map(|survey| Verdicts { sends: unreceived(survey), ..Verdicts::default() }).collect();
        let mut for_senders = vec![];
        for (at, (receives, received)) in division.world.agree::<Vec<_>>(outcomes)? {
            verdicts[at].receives = receives;
            let queues = incoming[at].iter().zip(received);
            for_senders
                .extend(queues.map(|(from, own)| (division.owners[from.sender.0], (from.sender.0, from.queue, own))));
        }
        for (sender, queue, received) in division.world.route(for_senders.into_iter())? {
            verdicts[sender].sends[queue] = received;
        }
        Ok((verdicts, evidence.into_inner()))
    }
}

/// The send queues that end at each process.
fn route(surveys: &[Survey], worlds: &Worlds, comms: &Comms) -> Vec<Vec<Incoming>> {
    let mut incoming = vec![vec![]; surveys.len()];
    for (sender, survey) in (0..).map(ProcessIndex).zip(surveys) {
        for (queue, to) in survey.objects.queues.keys().enumerate() {
            let mut add = || {
                let (membership, rank) =
                    (comms.membership((sender, to.comm))?, survey.objects.comm(to.comm).shape?.rank);
                let receiver =
                    worlds.process(*comms.get(membership.comm).peers(membership.side).get(to.peer as usize)?)?;
                incoming[receiver.0].push(Incoming { comm: membership.comm, rank, sender, queue });
                Some(())
            };
            add();
        }
    }
    incoming
}

impl<'a> Receiver<'a> {
    fn host(&self, process: ProcessIndex) -> usize {
        self.matcher.tree.process(process).host
    }

    fn sends(&self, from: &Incoming) -> Sends<'a> {
        let (host, list) = (self.host(from.sender), &self.matcher.surveys[from.sender.0].sends[from.queue]);
        let slack = if host == self.host(self.process) { 0 } else { self.slack };
        let has_thread_buffer =
            |process| self.matcher.tree.process(process).threads.iter().any(|thread| !thread.thread_buffers.is_empty());
        let clock_error = if has_thread_buffer(from.sender) || has_thread_buffer(self.process) {
            THREAD_BUFFER_CLOCK_ERROR
        } else {
            0
        };
        Sends { unread: list.read(self.matcher.scratch), host, clock: self.clocks.of(host), slack, clock_error }
    }

    fn shared(&self, comm: LocalComm) -> Option<CommIndex> {
        self.matcher.comms.membership((self.process, comm)).map(|membership| membership.comm)
    }

    fn for_each_receive(&self, mut visit: impl FnMut(&Posted) -> io::Result<()>) -> io::Result<()> {
        let Matcher { surveys, scratch, .. } = self.matcher;
        let (mut receives, clock) =
            (surveys[self.process.0].receives.read(scratch), self.clocks.of(self.host(self.process)));
        while let Some(posted) = receives.next()? {
            visit(&clock.map_or(posted, |clock| posted.by(clock)))?;
        }
        Ok(())
    }

    /// For each communicator with expired messages: each channel's expired sends, less its expired receives. `None`
    /// where some were not counted.
    fn expired(&self) -> FxHashMap<CommIndex, Option<FxHashMap<Channel, i64>>> {
        let (surveys, mut all) = (self.matcher.surveys, FxHashMap::default());
        let mut add = |comm, is_counted: bool, counts: &mut dyn Iterator<Item = (Channel, i64)>| {
            let sums: &mut Option<FxHashMap<Channel, i64>> = all.entry(comm).or_insert(Some(FxHashMap::default()));
            sums.take_if(|_| !is_counted);
            for (channel, count) in counts {
                sums.iter_mut()
                    .map(|sums| sums.entry(channel).or_default())
                    .for_each(|sum| *sum = sum.wrapping_add(count));
            }
        };
        let own = &surveys[self.process.0];
        for local in (0..own.objects.comms.len()).map(LocalComm).filter(|_| !own.expired.is_empty()) {
            let Some((comm, messages)) = self.shared(local).zip(own.expired_on(local)) else { continue };
            let mut counts = messages
                .received
                .iter()
                .map(|&(source, tag, count)| ((source, tag), count.cast_signed().wrapping_neg()));
            add(comm, messages.is_counted, &mut counts);
        }
        for from in self.queues {
            let sender = &surveys[from.sender.0];
            let Some((queue, _)) = sender.objects.queues.get_index(from.queue) else { continue };
            let Some(messages) = sender.expired_on(queue.comm) else { continue };
            let sent = messages.sent.iter().filter(|&&(peer, ..)| peer == queue.peer);
            add(
                from.comm,
                messages.is_counted,
                &mut sent.map(|&(_, tag, count)| ((from.rank, tag), count.cast_signed())),
            );
        }
        all
    }

    /// The backlogs of the communicators that were in use before the recording began, and of those in `uncounted`.
    fn backlogs(&self, uncounted: impl Iterator<Item = CommIndex>) -> io::Result<FxHashMap<CommIndex, Backlog>> {
        let found = (0..)
            .map(LocalComm)
            .zip(&self.matcher.surveys[self.process.0].objects.comms)
            .filter(|(_, comm)| comm.is_preexisting);
        let mut all: FxHashMap<_, _> =
            found.filter_map(|(local, _)| Some((self.shared(local)?, Backlog::default()))).collect();
        all.extend(uncounted.map(|comm| (comm, Backlog::default())));
        for from in self.queues {
            let (Some(backlog), mut sends) = (all.get_mut(&from.comm), self.sends(from)) else { continue };
            let sender = self.matcher.tree.process(from.sender);
            let known = self
                .matcher
                .tree
                .recording(sender)
                .known_until
                .min(self.matcher.surveys[from.sender.0].objects.known_until);
            let known = self.clocks.global(sender.host, known.min(sender.left.unwrap_or(u64::MAX)));
            backlog.known_until.insert(from.rank, known.saturating_sub(sends.slack));
            while let Some(mut sent) = sends.peek()? {
                sent.time = sent.time.saturating_sub(sends.slack);
                backlog.add_send(from.rank, &sent);
                sends.unread.next()?;
            }
        }
        if !all.is_empty() {
            self.for_each_receive(|posted| {
                self.shared(posted.comm())
                    .and_then(|comm| all.get_mut(&comm))
                    .into_iter()
                    .for_each(|backlog| backlog.add_receive(posted));
                Ok(())
            })?;
        }
        Ok(all)
    }

    fn receive_all(&self, evidence: &mut Evidence) -> io::Result<(List<StoredVerdict>, Vec<Received>)> {
        let (Matcher { surveys, comms, scratch, .. }, host) = (self.matcher, self.host(self.process));
        let (mut inboxes, mut verdicts) = (IndexMap::<CommIndex, Inbox<'_>, FxBuildHasher>::default(), List::default());
        for from in self.queues {
            let inbox = inboxes.entry(from.comm).or_default();
            inbox.known_until = comms.get(from.comm).known_until;
            inbox.queues.insert(from.rank, SendQueue::new(self.sends(from)));
        }
        let expired = self.expired();
        let backlogs = self.backlogs(expired.iter().filter(|(_, counts)| counts.is_none()).map(|(&comm, _)| comm))?;
        backlogs
            .iter()
            .for_each(|(&comm, backlog)| inboxes.entry(comm).or_default().start_with(backlog.lengths(), false));
        for (comm, counts) in expired.into_iter().filter(|(comm, _)| !backlogs.contains_key(comm)) {
            let lengths = counts.into_iter().flatten().map(|(channel, length)| (channel, Some(length)));
            inboxes.entry(comm).or_default().start_with(lengths, true);
        }
        let mut places = vec![None; surveys[self.process.0].objects.comms.len()];
        self.for_each_receive(|posted| {
            let place = &mut places[posted.comm().0];
            if place.is_none() {
                *place = self.shared(posted.comm()).map(|comm| {
                    inboxes.get_index_of(&comm).unwrap_or_else(|| inboxes.insert_full(comm, Inbox::default()).0)
                });
            }
            let Some(inbox) = place.map(|place| &mut inboxes[place]) else {
                return verdicts.push(scratch, Verdict::Unmatched.into());
            };
            let verdict = inbox.receive(posted)?;
            if let (Verdict::Matched(_), Some((time, _))) = (verdict, posted.end()) {
                evidence.add(inbox.last_send, (host, time));
            }
            verdicts.push(scratch, verdict.into())
        })?;
        verdicts.finish(scratch)?;
        let finish = |from: &Incoming| inboxes.get_mut(&from.comm)?.queues.remove(&from.rank).map(SendQueue::finish);
        Ok((verdicts, self.queues.iter().map(finish).map(Option::unwrap_or_default).collect()))
    }
}
