//! Each rank's messages by kind (see `--message-kind`), and the outcome of its attempts to steal work.

use crate::{
    analysis::Analysis,
    messages::Message,
    trace::{EndRef, NONE, Process},
    units::{ratio, seconds},
};
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Default, Serialize)]
pub struct MessageKinds {
    pub rank: u32,
    pub sent: BTreeMap<String, u64>,
    pub received: BTreeMap<String, u64>,
    pub steals: Option<Steals>,
}

#[derive(Default, Serialize)]
pub struct Steals {
    pub requests: u64,
    pub granted: u64,
    pub refused: u64,
    /// The share of the answers that brought work.
    pub success: f64,
    /// The mean time from sending a request to receiving its answer.
    pub latency_seconds: f64,
}

pub fn compute(Analysis { trace, messages, .. }: &Analysis) -> Vec<MessageKinds> {
    if trace.timelines.iter().all(|timeline| timeline.kinds.is_empty()) {
        return vec![];
    }
    let of_rank = |(rank, (process, incoming)): (u32, (&Process, &Vec<Message>))| {
        // `steps` collects the time, peer and role of each steal request and each answer.
        let mut kinds = MessageKinds { rank, ..MessageKinds::default() };
        let mut steps = vec![];
        let sends_of = |location| {
            (0..trace.timelines[location as usize].sends.len() as u32).map(move |nth| EndRef { location, nth })
        };
        for send in process.locations.clone().flat_map(sends_of).filter(|&send| trace.send(send).peer != NONE) {
            let Some((kind, role)) = trace.message_kind(send) else { continue };
            *kinds.sent.entry(kind.into()).or_default() += 1;
            steps.extend((role == "steal").then(|| (trace.send(send).time, trace.send(send).peer, role)));
        }
        for message in incoming {
            let (Some((kind, role)), receive) = (trace.message_kind(message.send), trace.receive(message.receive))
            else {
                continue;
            };
            *kinds.received.entry(kind.into()).or_default() += 1;
            steps.extend(matches!(role, "grant" | "refusal").then_some((receive.time, receive.peer, role)));
        }
        steps.sort_unstable();
        MessageKinds { steals: (!steps.is_empty()).then(|| steals(&steps)), ..kinds }
    };
    let all = (0..).zip(trace.definitions.processes.iter().zip(messages)).map(of_rank);
    all.filter(|kinds| !kinds.sent.is_empty() || !kinds.received.is_empty()).collect()
}

/// Pairs each answer with the latest open request to the answering rank. If there is none, the request was forwarded,
/// and the answer is paired with the first request since the previous such answer.
fn steals(steps: &[(i64, u32, &str)]) -> Steals {
    let mut steals = Steals::default();
    let mut open = vec![];
    let mut latencies = vec![];
    for &(time, peer, role) in steps {
        if role == "steal" {
            steals.requests += 1;
            open.push((time, peer));
            continue;
        }
        *(if role == "grant" { &mut steals.granted } else { &mut steals.refused }) += 1;
        let request = match open.iter().rposition(|&(_, asked)| asked == peer) {
            Some(at) => Some(open.remove(at)),
            None => open.drain(..).next(),
        };
        latencies.extend(request.map(|(sent, _)| seconds(time - sent)));
    }
    let success = ratio(steals.granted as f64, (steals.granted + steals.refused) as f64);
    Steals { success, latency_seconds: ratio(latencies.iter().sum(), latencies.len() as f64), ..steals }
}
