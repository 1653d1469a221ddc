//! Pairs one process's receives on one communicator with their sends, in the order in which both were posted.

use super::{
    backlog::{Channel, arrival},
    send_queue::SendQueue,
};
use crate::mpi::entries::{Posted, Verdict};
use crate::mpi::replay::{Delivery, Envelope, Pattern};
use rustc_hash::{FxHashMap, FxHashSet};
use std::io;

#[derive(Default)]
pub struct Inbox<'a> {
    /// By the sender's rank.
    pub queues: FxHashMap<u32, SendQueue<'a>>,
    /// Until this time every send is known.
    pub known_until: u64,
    /// The host and the time of the send that was matched last.
    pub last_send: (usize, u64),
    /// A receive with one of these patterns consumed an unknown message, so the order of the messages that match the
    /// pattern is no longer known.
    uncertain: FxHashSet<Pattern>,
    /// For each channel, the receives still to come whose sends were before the recording.
    early: Option<FxHashMap<Channel, u64>>,
}

impl Pattern {
    fn exactly(source: u32, tag: u32) -> Self {
        Self { source: Some(source), tag: Some(tag) }
    }

    fn overlaps(self, other: Self) -> bool {
        let agree = |one: Option<u32>, other: Option<u32>| one.zip(other).is_none_or(|(one, other)| one == other);
        agree(self.source, other.source) && agree(self.tag, other.tag)
    }
}

impl Inbox<'_> {
    /// `lengths` is as `Backlog::lengths` gives it. With `has_all`, it leaves out no channel that has a message in flight.
    pub fn start_with(&mut self, lengths: impl Iterator<Item = (Channel, Option<i64>)>, has_all: bool) {
        let mut early = FxHashMap::default();
        for (channel @ (source, tag), length) in lengths {
            match (length, self.queues.get_mut(&source)) {
                (None, _) => _ = self.uncertain.insert(Pattern::exactly(source, tag)),
                (Some(length @ ..0), Some(queue)) => queue.skip(tag, length.unsigned_abs()),
                (Some(0), _) => {}
                (Some(length), _) => _ = early.insert(channel, length.unsigned_abs()),
            }
        }
        self.early = Some(early).filter(|early| !has_all || !early.is_empty());
    }

    pub fn receive(&mut self, posted: &Posted) -> io::Result<Verdict> {
        let (pattern, is_shown) = (posted.pattern(), !posted.is_hidden());
        let Some((time, delivery)) = posted.end() else { return Ok(self.abandon(pattern)) };
        if let Some(early) = self.early.as_mut().filter(|_| !matches!(delivery, Delivery::Cancelled)) {
            // The sender cannot be derived from the sends while some of those are unknown.
            let Some((channel, ..)) = arrival(posted) else {
                return Ok(self.mark_uncertain(pattern, Verdict::Unmatched));
            };
            if let Some(left @ 1..) = early.get_mut(&channel) {
                *left -= 1;
                return Ok(Verdict::Unmatched);
            }
        }
        match delivery {
            Delivery::Cancelled => Ok(if is_shown { Verdict::Cancelled } else { Verdict::Unmatched }),
            Delivery::Failed => Ok(self.abandon(pattern)),
            Delivery::Doubtful => Ok(self.mark_uncertain(pattern, Verdict::Unmatched)),
            Delivery::Known(Envelope { source, tag, bytes }) => {
                self.take(Pattern::exactly(source, tag), time, Some(bytes), is_shown)
            }
            Delivery::Hinted(hint) if pattern.source.is_none() && self.fits(pattern, hint, time)? => {
                let tag = Some(hint.tag).filter(|&tag| tag != Envelope::UNKNOWN_TAG);
                self.take(Pattern { source: Some(hint.source), tag }, time, None, is_shown)
            }
            Delivery::Hinted(_) | Delivery::Unreported => self.take(pattern, time, None, is_shown),
        }
    }

    /// Handles a receive that gets no record, but consumes the next matching message if there ever is one.
    fn abandon(&mut self, pattern: Pattern) -> Verdict {
        match pattern {
            Pattern { source: Some(source), tag: Some(tag) } => {
                self.queues.get_mut(&source).into_iter().for_each(|queue| queue.skip(tag, 1))
            }
            _ => _ = self.uncertain.insert(pattern),
        }
        Verdict::Unmatched
    }

    fn mark_uncertain(&mut self, pattern: Pattern, verdict: Verdict) -> Verdict {
        self.uncertain.insert(pattern);
        verdict
    }

    fn is_uncertain(&self, pattern: Pattern) -> bool {
        match pattern {
            _ if self.uncertain.is_empty() => false,
            Pattern { source: source @ Some(_), tag: tag @ Some(_) } => {
                let wider = [(source, tag), (source, None), (None, tag), (None, None)];
                wider.iter().any(|&(source, tag)| self.uncertain.contains(&Pattern { source, tag }))
            }
            _ => self.uncertain.iter().any(|uncertain| uncertain.overlaps(pattern)),
        }
    }

    /// Whether the hint agrees with the next message that its sender has for this pattern.
    fn fits(&mut self, pattern: Pattern, hint: Envelope, time: u64) -> io::Result<bool> {
        let Some(queue) = self.queues.get_mut(&hint.source) else { return Ok(false) };
        Ok(queue.first(pattern.tag, time)?.is_some_and(|(_, sent)| {
            [sent.tag, Envelope::UNKNOWN_TAG].contains(&hint.tag) && sent.bytes() == Some(hint.bytes)
        }))
    }

    /// The sender, if exactly one has a matching message.
    fn only_sender(&mut self, tag: Option<u32>, time: u64) -> io::Result<Option<u32>> {
        let mut senders = vec![];
        for (&source, queue) in &mut self.queues {
            senders.extend(queue.first(tag, time)?.map(|_| source));
        }
        Ok(senders.pop().filter(|_| senders.is_empty() && time < self.known_until))
    }

    #[inline(always)]
    fn take(
        &mut self,
        pattern: Pattern,
        time: u64,
        reported_bytes: Option<u64>,
        is_shown: bool,
    ) -> io::Result<Verdict> {
        let source = match pattern.source {
            _ if self.is_uncertain(pattern) => None,
            None => self.only_sender(pattern.tag, time)?,
            source => source,
        };
        let Some(source) = source else {
            return Ok(self.mark_uncertain(
                pattern,
                if pattern.source.is_none() { Verdict::Ambiguous } else { Verdict::Unmatched },
            ));
        };
        let Some(queue) = self.queues.get_mut(&source) else { return Ok(Verdict::Unmatched) };
        let latest = time.saturating_add(queue.sends.clock_error);
        let Some((place, sent)) = queue.first(pattern.tag, latest)? else { return Ok(Verdict::Unmatched) };
        let is_contradicted = sent.time > time.saturating_add(queue.sends.slack)
            || sent.bytes().zip(reported_bytes).is_some_and(|(sent, received)| sent != received);
        let bytes = sent.bytes().filter(|_| is_shown && !sent.is_hidden() && !is_contradicted);
        queue.take(place, bytes.is_some())?;
        self.last_send = (queue.sends.host, sent.time);
        Ok(bytes.map_or(Verdict::Unmatched, |bytes| Verdict::Matched(Envelope { source, tag: sent.tag, bytes })))
    }
}
