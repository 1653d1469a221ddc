//! One sender's messages to one receiver on one communicator, as the receives consume them.

use crate::mpi::entries::Sent;
use crate::{clock::Clock, scratch::Reader};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

/// Which of a queue's sends have a receive.
#[derive(Default, Serialize, Deserialize)]
pub struct Received {
    /// All sends before this index have one, except those in `dropped`.
    reached: usize,
    dropped: FxHashSet<usize>,
}

impl Received {
    pub fn contains(&self, place: usize) -> bool {
        place < self.reached && !self.dropped.contains(&place)
    }
}

/// Reads a queue's sends, with their times on the common clock.
pub struct Sends<'a> {
    pub unread: Reader<'a, Sent>,
    pub host: usize,
    pub clock: Option<&'a Clock>,
    /// How much later than its receive a send may appear to be.
    pub slack: u64,
    /// A send that is later by up to this much more still belongs to the receive, but neither can be written.
    pub clock_error: u64,
}

impl Sends<'_> {
    #[inline(always)]
    pub fn peek(&mut self) -> io::Result<Option<Sent>> {
        let mut sent = self.unread.peek()?;
        sent.iter_mut()
            .zip(self.clock)
            .filter(|(sent, _)| !sent.is_cancelled())
            .for_each(|(sent, clock)| sent.time = clock.global(sent.time));
        Ok(sent)
    }
}

pub struct SendQueue<'a> {
    pub sends: Sends<'a>,
    /// Sends that a receive for another tag has overtaken: by index, and again by tag and index.
    waiting: BTreeMap<usize, Sent>,
    waiting_by_tag: BTreeSet<(u32, usize)>,
    /// For each tag, the number of sends to skip, because they go to receives that were never seen to end.
    skips: FxHashMap<u32, u64>,
    dropped: FxHashSet<usize>,
}

impl<'a> SendQueue<'a> {
    pub fn new(sends: Sends<'a>) -> Self {
        let (waiting, waiting_by_tag, skips, dropped) = Default::default();
        Self { sends, waiting, waiting_by_tag, skips, dropped }
    }

    /// The first unconsumed send with this tag, or with any tag, that was made by `time`.
    #[inline(always)]
    pub fn first(&mut self, tag: Option<u32>, time: u64) -> io::Result<Option<(usize, Sent)>> {
        while let Some((place, sent)) = self.first_untaken(tag, time.saturating_add(self.sends.slack))? {
            match self.skips.get_mut(&sent.tag).filter(|skips| **skips > 0) {
                Some(skips) => *skips -= 1,
                None => return Ok(Some((place, sent))),
            }
            self.take(place, false)?;
        }
        Ok(None)
    }

    /// Consumes the send that `first` has just returned.
    #[inline(always)]
    pub fn take(&mut self, place: usize, is_matched: bool) -> io::Result<()> {
        if place == self.sends.unread.index() {
            self.sends.unread.next()?;
        } else if let Some(sent) = self.waiting.remove(&place) {
            self.waiting_by_tag.remove(&(sent.tag, place));
        }
        if !is_matched {
            self.dropped.insert(place);
        }
        Ok(())
    }

    pub fn skip(&mut self, tag: u32, count: u64) {
        *self.skips.entry(tag).or_default() += count;
    }

    pub fn finish(mut self) -> Received {
        self.dropped.extend(self.waiting.into_keys());
        Received { reached: self.sends.unread.index(), dropped: self.dropped }
    }

    #[inline(always)]
    fn first_untaken(&mut self, tag: Option<u32>, time: u64) -> io::Result<Option<(usize, Sent)>> {
        let overtaken = match tag {
            _ if self.waiting.is_empty() => None,
            Some(tag) => self.waiting_by_tag.range((tag, 0)..=(tag, usize::MAX)).next().map(|&(_, place)| place),
            None => self.waiting.keys().next().copied(),
        };
        if let Some(place) = overtaken {
            return Ok(Some((place, self.waiting[&place])).filter(|(_, sent)| sent.time <= time));
        }
        while let Some(sent) = self.sends.peek()?.filter(|sent| sent.time <= time) {
            let place = self.sends.unread.index();
            if !sent.is_cancelled() {
                if tag.is_none_or(|tag| tag == sent.tag) {
                    return Ok(Some((place, sent)));
                }
                self.waiting.insert(place, sent);
                self.waiting_by_tag.insert((sent.tag, place));
            }
            self.sends.unread.next()?;
        }
        Ok(None)
    }
}
