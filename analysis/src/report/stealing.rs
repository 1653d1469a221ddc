//! The kinds of each rank's messages, and how its attempts to steal work have gone.

use crate::{
    Analysis,
    messages::Place,
    ratio, seconds,
    trace::{NONE, Trace},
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
    /// The mean, from sending a request to receiving its answer.
    pub latency_seconds: f64,
}

impl Trace {
    /// A send's kind and role.
    pub(crate) fn kind(&self, send: Place) -> Option<(&str, &str)> {
        let (kind, role) = self.timelines[send.location as usize].kinds.get_index(self.send(send).kind as usize)?;
        let text = |id| self.definitions.strings.get(id).map_or("", String::as_str);
        Some((text(kind), text(role)))
    }
}

pub fn sum_up(Analysis { trace, messages, .. }: &Analysis) -> Vec<MessageKinds> {
    if trace.timelines.iter().all(|timeline| timeline.kinds.is_empty()) {
        return vec![];
    }
    let of_rank = |(rank, (process, incoming)): (u32, (&crate::trace::Process, &Vec<crate::messages::Message>))| {
        // Times, peers and roles.
        let (mut kinds, mut steps) = (MessageKinds { rank, ..MessageKinds::default() }, vec![]);
        let own = |location| {
            (0..trace.timelines[location as usize].sends.len() as u32).map(move |nth| Place { location, nth })
        };
        for send in process.locations.clone().flat_map(own).filter(|&send| trace.send(send).peer != NONE) {
            let Some((kind, role)) = trace.kind(send) else { continue };
            *kinds.sent.entry(kind.into()).or_default() += 1;
            steps.extend((role == "steal").then(|| (trace.send(send).time, trace.send(send).peer, role)));
        }
        for message in incoming {
            let (Some((kind, role)), receive) = (trace.kind(message.send), trace.receive(message.receive)) else {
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

/// An answer is to the latest request to its sender. A request that was forwarded is answered by another rank, and is
/// taken to be the first since the last such answer.
fn steals(steps: &[(i64, u32, &str)]) -> Steals {
    let (mut steals, mut open, mut latencies) = (Steals::default(), vec![], vec![]);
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
