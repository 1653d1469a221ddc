//! The messages that were under way when the recording began.
//!
//! Sends and receives pair up by their order, so each sender and tag needs to know how many of its receives are for sends
//! that came before, or the other way round. That is the least number with which no message arrives before it is sent and
//! all known lengths agree. It is the true one if the receiver catches up with the sender at least once.

use super::{Posted, Sent};
use crate::replay::{Delivery, Envelope};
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
pub struct Backlog {
    channels: FxHashMap<Channel, Sample>,
    /// By sender: until when all its sends are known.
    pub horizons: FxHashMap<u32, u64>,
}

/// That of the message which a receive has taken, with the time and, if it is certain, the length.
pub fn arrival(posted: &Posted) -> Option<(Channel, u64, Option<u64>)> {
    let (pattern, (time, delivery)) = (posted.pattern(), posted.end()?);
    match (delivery, pattern.source.zip(pattern.tag)) {
        (Delivery::Known(found), _) => Some(((found.source, found.tag), time, Some(found.bytes))),
        (Delivery::Hinted(_) | Delivery::Unreported | Delivery::Failed, Some(channel)) => Some((channel, time, None)),
        (Delivery::Hinted(hint), None) if hint.tag != Envelope::UNKNOWN_TAG => {
            Some(((hint.source, hint.tag), time, None))
        }
        _ => None,
    }
}

impl Backlog {
    pub fn add_send(&mut self, sender: u32, sent: &Sent) {
        let sends = &mut self.channels.entry((sender, sent.tag)).or_default().sends;
        sends.extend((sends.len() < 2 * SAMPLE && !sent.is_cancelled()).then_some((sent.time, sent.bytes())));
    }

    pub fn add_receive(&mut self, posted: &Posted) {
        if let Some((channel, time, bytes)) = arrival(posted) {
            let receives = &mut self.channels.entry(channel).or_default().receives;
            receives.extend((receives.len() < SAMPLE).then_some((time, bytes)));
        }
    }

    /// For each channel, the number of receives that have no send here, or less than 0 for sends without a receive.
    pub fn lengths(&self) -> impl Iterator<Item = (Channel, Option<i64>)> {
        let horizon = |(sender, _): Channel| self.horizons.get(&sender).copied().unwrap_or(u64::MAX);
        let received = self.channels.iter().filter(|(_, sample)| !sample.receives.is_empty());
        received.map(move |(&channel, sample)| (channel, sample.length(horizon(channel))))
    }
}

impl Sample {
    /// A later receive may be for a send that came after the recording, and would pass for one from before.
    fn length(&self, horizon: u64) -> Option<i64> {
        let sent_by = |time| self.sends.partition_point(|&(sent, _)| sent <= time) as i64;
        let timely = (1..).zip(&self.receives).filter(|(_, receive)| receive.0 <= horizon);
        let least = timely.map(|(received, &(time, _))| received - sent_by(time)).max()?;
        (least..=least + MAX_SLACK).find(|&length| {
            let sends = self.sends.iter().skip((-length).max(0) as usize);
            let mut pairs = sends.zip(self.receives.iter().skip(length.max(0) as usize));
            pairs.all(|((_, sent), (_, received))| sent.zip(*received).is_none_or(|(sent, received)| sent == received))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_receive_after_the_senders_end_does_not_shift_the_others() {
        let at = |times: &[u64]| times.iter().map(|&time| (time, None)).collect();
        let sample = Sample { sends: at(&[10, 20, 30]), receives: at(&[21, 31, 41]) };
        assert_eq!([35, 15].map(|horizon| sample.length(horizon)), [Some(-1), None]);
    }
}
