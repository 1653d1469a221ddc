//! The messages sent, by pair of ranks and by size.

use crate::{
    analysis::Analysis,
    trace::{NONE, Timeline},
    units::seconds,
    waits::Wait,
};
use rustc_hash::FxHashMap;
use serde::Serialize;

/// A message up to this size costs about as much as an empty one.
pub const SMALL_BYTES: u64 = 256;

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

pub fn compute(Analysis { trace, messages, waits, .. }: &Analysis) -> Traffic {
    let mut pairs = FxHashMap::default();
    let mut sizes = [(0, 0); 64];
    let mut all = (0, 0);
    let mut receives = 0;
    for (location, timeline) in trace.all() {
        for send in timeline.sends.iter().filter(|send| send.peer != NONE) {
            let pair = pairs.entry((trace.process(location), send.peer)).or_insert((0u64, 0u64));
            let size = &mut sizes[send.bytes.min(1 << 63).next_power_of_two().ilog2() as usize];
            [pair, size, &mut all].into_iter().for_each(|sum| *sum = (sum.0 + 1, sum.1.saturating_add(send.bytes)));
        }
        receives += timeline.receives.iter().filter(|receive| receive.peer != NONE).count() as u64;
    }
    let small_messages = sizes[..=SMALL_BYTES.ilog2() as usize].iter().map(|size| size.0).sum();
    let mut pairs: Vec<_> =
        pairs.into_iter().map(|((from, to), (messages, bytes))| Pair { from, to, messages, bytes }).collect();
    pairs.sort_by_key(|pair| (std::cmp::Reverse((pair.bytes, pair.messages)), pair.from, pair.to));
    let sizes = (0..).zip(sizes).filter(|(_, size)| size.0 > 0).map(|(power, (messages, bytes))| Size {
        up_to_bytes: 1 << power,
        messages,
        bytes,
    });
    let matched = messages.iter().map(Vec::len).sum::<usize>() as u64;
    let backward =
        messages.iter().flatten().filter(|message| trace.receive(message.receive).time < trace.send(message.send).time);
    Traffic {
        small_messages,
        small_message_seconds: trace
            .timelines
            .iter()
            .zip(&waits.all)
            .fold(0.0, |sum, (timeline, waits)| sum + seconds(time_in_small_messages(timeline, waits))),
        messages: all.0,
        bytes: all.1,
        unmatched_sends: all.0 - matched,
        unmatched_receives: receives - matched,
        backward_messages: backward.count() as u64,
        pairs,
        sizes: sizes.collect(),
    }
}

fn time_in_small_messages(timeline: &Timeline, waits: &[Wait]) -> i64 {
    let mut has_large = vec![None; timeline.states.len()];
    for end in timeline.sends.iter().chain(&timeline.receives).filter(|end| end.peer != NONE) {
        for state in [end.posted, end.completed].into_iter().filter(|&state| state != NONE) {
            has_large[state as usize] = has_large[state as usize].max(Some(end.bytes > SMALL_BYTES));
        }
    }
    let is_small = |state: usize| has_large.get(state) == Some(&Some(false));
    let calls =
        timeline.states.iter().enumerate().filter(|&(nth, _)| is_small(nth)).map(|(_, call)| call.end - call.start);
    let waited = waits.iter().filter(|wait| is_small(wait.state as usize)).map(|wait| -wait.length);
    calls.chain(waited).fold(0, i64::saturating_add)
}

impl Traffic {
    pub(crate) fn warnings(&self) -> Vec<String> {
        let Self { messages, unmatched_sends, unmatched_receives, backward_messages, .. } = *self;
        let all = [
            (unmatched_sends > 0).then(|| format!("the archive lacks the receives of {unmatched_sends} of {messages} messages, so their wait states are missing")),
            (unmatched_receives > 0).then(|| format!("the archive lacks the sends of {unmatched_receives} receives, so their wait states are missing")),
            (backward_messages > 0).then(|| format!("{backward_messages} messages arrive before they are sent: the clocks disagree, and wait states are off")),
        ];
        all.into_iter().flatten().collect()
    }
}
