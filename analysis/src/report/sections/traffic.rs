//! The messages sent, by pair of ranks and by size.

use crate::{
    analysis::Analysis,
    replay::Matched,
    trace::{Envelope, Sent, Summary, Trace},
    units::seconds,
    waits::Received,
};
use serde::Serialize;
use std::collections::BTreeMap;

pub const SMALL_BYTES: u64 = Envelope::SMALL_BYTES;

#[derive(Default, Serialize)]
pub struct Traffic {
    pub messages: u64,
    pub bytes: u64,
    pub unmatched_sends: u64,
    pub unmatched_receives: u64,
    /// Messages whose receive has an earlier timestamp than their send.
    pub backward_messages: u64,
    /// The messages of at most `SMALL_BYTES`, and the time in calls that handle only such messages, without waits.
    pub small_messages: u64,
    pub small_message_seconds: f64,
    pub pairs: Vec<Pair>,
    pub sizes: Vec<Size>,
}

#[derive(Serialize)]
pub struct Pair {
    pub from: u32,
    pub to: u32,
    pub messages: u64,
    pub bytes: u64,
}

#[derive(Serialize)]
pub struct Size {
    /// A power of two. The class has the messages of at most this size and more than half of it.
    pub up_to_bytes: u64,
    pub messages: u64,
    pub bytes: u64,
}

pub fn compute(Analysis { trace, matched, waits, .. }: &Analysis) -> Traffic {
    let (mut pairs, mut sizes, mut all) = (BTreeMap::<_, Sent>::new(), [Sent::default(); 64], Sent::default());
    for (location, summary) in trace.all() {
        summary
            .sent_to
            .iter()
            .for_each(|(&to, &sent)| pairs.entry((trace.process(location), to)).or_default().add(sent));
        sizes.iter_mut().zip(&summary.sent_by_size).for_each(|(size, &sent)| size.add(sent));
    }
    sizes.iter().for_each(|&size| all.add(size));
    let mut pairs: Vec<_> =
        pairs.into_iter().map(|((from, to), Sent { messages, bytes })| Pair { from, to, messages, bytes }).collect();
    pairs.sort_by_key(|pair| std::cmp::Reverse((pair.bytes, pair.messages)));
    let size = |(power, Sent { messages, bytes }): (u32, Sent)| Size { up_to_bytes: 1 << power, messages, bytes };
    let in_small_messages = |(location, summary): (u32, &Summary)| {
        seconds(summary.small_message_time - waits.by_location[location as usize].in_small_messages)
    };
    let [unmatched_sends, unmatched_receives, backward_messages] = flaws(matched);
    Traffic {
        small_messages: sizes[..=SMALL_BYTES.ilog2() as usize].iter().map(|size| size.messages).sum(),
        small_message_seconds: trace.selected().map(in_small_messages).fold(0.0, |sum, time| sum + time),
        messages: all.messages,
        bytes: all.bytes,
        unmatched_sends,
        unmatched_receives,
        backward_messages,
        pairs,
        sizes: (0..).zip(sizes).filter(|(_, size)| size.messages > 0).map(size).collect(),
    }
}

fn flaws(matched: &Matched) -> [u64; 3] {
    let counts: [fn(&Received) -> u64; 3] = [|it| it.unmatched_sends, |it| it.unmatched_receives, |it| it.backward];
    counts.map(|count| matched.received.iter().map(count).sum())
}

pub fn warnings(trace: &Trace, matched: &Matched) -> impl Iterator<Item = String> {
    let messages: u64 =
        trace.summaries.iter().flat_map(|summary| &summary.sent_by_size).map(|size| size.messages).sum();
    let [unmatched_sends, unmatched_receives, backward_messages] = flaws(matched);
    let all = [
        (unmatched_sends > 0).then(|| format!("the archive lacks the receives of {unmatched_sends} of {messages} messages, so their wait states are missing")),
        (unmatched_receives > 0).then(|| format!("the archive lacks the sends of {unmatched_receives} receives, so their wait states are missing")),
        (backward_messages > 0).then(|| format!("{backward_messages} messages arrive before they are sent: the clocks disagree, and wait states are off")),
    ];
    all.into_iter().flatten()
}
