//! Estimates the messages that were in flight when the recording began.
//!
//! Sends and receives pair up by their order, so each channel (a sender and a tag) needs to know how many of its
//! receives belong to sends from before the recording, or the other way round. The estimate is the least number with
//! which no message arrives before it is sent and all known lengths agree. It is the true number if the receiver
//! catches up with the sender at least once.

use crate::mpi::entries::{Posted, Sent};
use crate::mpi::replay::{Delivery, Envelope};
use rustc_hash::FxHashMap;

/// The number of messages that are compared, at the start of each channel.
const SAMPLE: usize = 4096;
/// How many larger backlogs are tried if the lengths disagree, before the channel is given up.
const MAX_SLACK: i64 = 64;

/// A sender's rank and a tag.
pub type Channel = (u32, u32);

#[derive(Default)]
struct Sample {
    /// The time and the length of each message, as in `receives`.
    sends: Vec<(u64, Option<u64>)>,
    receives: Vec<(u64, Option<u64>)>,
}

/// The first messages of one communicator at one receiver.
#[derive(Default)]
pub struct Backlog {
    channels: FxHashMap<Channel, Sample>,
    /// For each sender, the time until which all its sends are known.
    pub known_until: FxHashMap<u32, u64>,
}

/// The channel of the message that a receive has consumed, the time, and the length if it is certain.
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

    /// For each channel, the number of receives whose sends were not recorded. A negative number counts sends whose
    /// receives were not recorded. `None` if no number fits.
    pub fn lengths(&self) -> impl Iterator<Item = (Channel, Option<i64>)> {
        let known_until = |(sender, _): Channel| self.known_until.get(&sender).copied().unwrap_or(u64::MAX);
        let received = self.channels.iter().filter(|(_, sample)| !sample.receives.is_empty());
        received.map(move |(&channel, sample)| (channel, sample.length(known_until(channel))))
    }
}

impl Sample {
    /// Receives after `known_until` are ignored: their sends may have come after the sender's recording ended, and
    /// would be mistaken for sends from before it began.
    fn length(&self, known_until: u64) -> Option<i64> {
        let sent_by = |time| self.sends.partition_point(|&(sent, _)| sent <= time) as i64;
        let timely = (1..).zip(&self.receives).filter(|(_, receive)| receive.0 <= known_until);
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
        assert_eq!([35, 15].map(|known_until| sample.length(known_until)), [Some(-1), None]);
    }
}
