//! The messages that were under way when the recording began.
//!
//! Sends and receives pair up by their order, so each sender and tag needs to know how many of its receives are for sends
//! that came before, or the other way round. That is the least number with which no message arrives before it is sent and
//! all known lengths agree. It is the true one if the receiver catches up with the sender at least once.

use super::{Posted, Sent};
use crate::replay::Delivery;
use rustc_hash::FxHashMap;

/// So many of a channel's first messages are compared.
const SAMPLE: usize = 4096;
/// If the lengths still disagree after this many more, the channel is given up.
const MAX_SLACK: i64 = 64;

/// A sender's rank and a tag.
pub type Channel = (u32, u32);

#[derive(Default)]
struct Sample {
    /// Times and lengths.
    sends: Vec<(u64, Option<u64>)>,
    receives: Vec<(u64, Option<u64>)>,
}

/// Of one communicator, at one receiver.
#[derive(Default)]
pub struct Backlog(FxHashMap<Channel, Sample>);

/// That of the message which a receive has taken, with the time and, if it is certain, the length.
pub fn arrival(posted: &Posted) -> Option<(Channel, u64, Option<u64>)> {
    let (pattern, (time, delivery)) = (posted.pattern(), posted.end()?);
    match (delivery, pattern.source.zip(pattern.tag)) {
        (Delivery::Known(found), _) => Some(((found.source, found.tag), time, Some(found.bytes))),
        (Delivery::Hinted(_) | Delivery::Unreported | Delivery::Failed, Some(channel)) => Some((channel, time, None)),
        (Delivery::Hinted(hint), None) => Some(((hint.source, hint.tag), time, None)),
        _ => None,
    }
}

impl Backlog {
    pub fn add_send(&mut self, sender: u32, sent: &Sent) {
        let sends = &mut self.0.entry((sender, sent.tag)).or_default().sends;
        sends.extend((sends.len() < 2 * SAMPLE && !sent.is_cancelled()).then_some((sent.time, sent.bytes())));
    }

    pub fn add_receive(&mut self, posted: &Posted) {
        if let Some((channel, time, bytes)) = arrival(posted) {
            let receives = &mut self.0.entry(channel).or_default().receives;
            receives.extend((receives.len() < SAMPLE).then_some((time, bytes)));
        }
    }

    /// For each channel, the number of receives that have no send here, or less than 0 for sends without a receive.
    pub fn lengths(&self) -> impl Iterator<Item = (Channel, Option<i64>)> {
        self.0
            .iter()
            .filter(|(_, sample)| !sample.receives.is_empty())
            .map(|(&channel, sample)| (channel, sample.length()))
    }
}

impl Sample {
    fn length(&self) -> Option<i64> {
        let sent_by = |time| self.sends.partition_point(|&(sent, _)| sent <= time) as i64;
        let least = (1..).zip(&self.receives).map(|(received, &(time, _))| received - sent_by(time)).max()?;
        (least..=least + MAX_SLACK).find(|&length| {
            let sends = self.sends.iter().skip((-length).max(0) as usize);
            let mut pairs = sends.zip(self.receives.iter().skip(length.max(0) as usize));
            pairs.all(|((_, sent), (_, received))| sent.zip(*received).is_none_or(|(sent, received)| sent == received))
        })
    }
}
