//! Pairs one process's receives on one communicator with their sends, in the order in which both were posted.

use super::{
    Posted, Verdict,
    backlog::{Backlog, Channel, arrival},
    lane::Lane,
};
use crate::replay::{Delivery, Envelope, Pattern};
use rustc_hash::{FxHashMap, FxHashSet};
use std::io;

#[derive(Default)]
pub struct Inbox<'a> {
    /// By the sender's rank.
    pub lanes: FxHashMap<u32, Lane<'a>>,
    /// Until this time every send is known.
    pub horizon: u64,
    /// The host and the time of the one that was last taken.
    pub last_send: (usize, u64),
    /// A receive with one of these patterns took an unknown message, so the order of those that it fits is lost.
    blurred: FxHashSet<Pattern>,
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
    pub fn start_with(&mut self, backlog: &Backlog) {
        let early = self.early.insert(FxHashMap::default());
        for (channel @ (source, tag), length) in backlog.lengths() {
            match (length, self.lanes.get_mut(&source)) {
                (None, _) => _ = self.blurred.insert(Pattern::exactly(source, tag)),
                (Some(length @ ..0), Some(lane)) => (length..0).for_each(|_| lane.owe(tag)),
                (Some(length), _) => _ = early.insert(channel, length.unsigned_abs()),
            }
        }
    }

    pub fn receive(&mut self, posted: &Posted) -> io::Result<Verdict> {
        let (pattern, is_shown) = (posted.pattern(), !posted.is_hidden());
        let Some((time, delivery)) = posted.end() else { return Ok(self.abandon(pattern)) };
        if let Some(early) = self.early.as_mut().filter(|_| !matches!(delivery, Delivery::Cancelled)) {
            // Who sent it cannot be derived from the sends, if some of those are unknown.
            let Some((channel, ..)) = arrival(posted) else { return Ok(self.blur(pattern, Verdict::Unmatched)) };
            if let Some(left @ 1..) = early.get_mut(&channel) {
                *left -= 1;
                return Ok(Verdict::Unmatched);
            }
        }
        match delivery {
            Delivery::Cancelled => Ok(if is_shown { Verdict::Cancelled } else { Verdict::Unmatched }),
            Delivery::Failed => Ok(self.abandon(pattern)),
            Delivery::Doubtful => Ok(self.blur(pattern, Verdict::Unmatched)),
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

    /// For a receive that gives no record, but takes the next message that fits if there ever is one.
    fn abandon(&mut self, pattern: Pattern) -> Verdict {
        match pattern {
            Pattern { source: Some(source), tag: Some(tag) } => {
                self.lanes.get_mut(&source).into_iter().for_each(|lane| lane.owe(tag))
            }
            _ => _ = self.blurred.insert(pattern),
        }
        Verdict::Unmatched
    }

    fn blur(&mut self, pattern: Pattern, verdict: Verdict) -> Verdict {
        self.blurred.insert(pattern);
        verdict
    }

    fn is_blurred(&self, pattern: Pattern) -> bool {
        match pattern {
            _ if self.blurred.is_empty() => false,
            Pattern { source: source @ Some(_), tag: tag @ Some(_) } => {
                let wider = [(source, tag), (source, None), (None, tag), (None, None)];
                wider.iter().any(|&(source, tag)| self.blurred.contains(&Pattern { source, tag }))
            }
            _ => self.blurred.iter().any(|blurred| blurred.overlaps(pattern)),
        }
    }

    /// Whether the message that the library names is the one that its sender has next for this pattern.
    fn fits(&mut self, pattern: Pattern, hint: Envelope, time: u64) -> io::Result<bool> {
        let Some(lane) = self.lanes.get_mut(&hint.source) else { return Ok(false) };
        Ok(lane.first(pattern.tag, time)?.is_some_and(|(_, sent)| {
            [sent.tag, Envelope::UNKNOWN_TAG].contains(&hint.tag) && sent.bytes() == Some(hint.bytes)
        }))
    }

    /// The sender, if only one has a message that fits.
    fn only_sender(&mut self, tag: Option<u32>, time: u64) -> io::Result<Option<u32>> {
        let mut senders = vec![];
        for (&source, lane) in &mut self.lanes {
            senders.extend(lane.first(tag, time)?.map(|_| source));
        }
        Ok(senders.pop().filter(|_| senders.is_empty() && time < self.horizon))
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
            _ if self.is_blurred(pattern) => None,
            None => self.only_sender(pattern.tag, time)?,
            source => source,
        };
        let Some(source) = source else {
            return Ok(
                self.blur(pattern, if pattern.source.is_none() { Verdict::Ambiguous } else { Verdict::Unmatched })
            );
        };
        let Some(lane) = self.lanes.get_mut(&source) else { return Ok(Verdict::Unmatched) };
        let latest = time.saturating_add(lane.sends.clock_error);
        let Some((place, sent)) = lane.first(pattern.tag, latest)? else { return Ok(Verdict::Unmatched) };
        let is_contradicted = sent.time > time.saturating_add(lane.sends.slack)
            || sent.bytes().zip(reported_bytes).is_some_and(|(sent, received)| sent != received);
        let bytes = sent.bytes().filter(|_| is_shown && !sent.is_hidden() && !is_contradicted);
        lane.take(place, bytes.is_some())?;
        self.last_send = (lane.sends.host, sent.time);
        Ok(bytes.map_or(Verdict::Unmatched, |bytes| Verdict::Matched(Envelope { source, tag: sent.tag, bytes })))
    }
}
