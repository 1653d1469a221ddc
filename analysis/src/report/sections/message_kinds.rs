//! Each rank's messages by kind (see `--message-kind`), and the outcome of its attempts to steal work.

use crate::{
    analysis::Analysis,
    units::{ratio, seconds},
    waits::Received,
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

pub fn compute(Analysis { trace, matched, .. }: &Analysis) -> Vec<MessageKinds> {
    let by_name = |counts: &mut dyn Iterator<Item = (&u32, &u64)>| {
        let mut all = BTreeMap::<String, u64>::new();
        for (kind, count) in counts {
            *all.entry(trace.definitions.strings.get(kind).cloned().unwrap_or_default()).or_default() += count;
        }
        all
    };
    let of_rank = |(rank, Received { by_kind, steals, .. }): (u32, &Received)| MessageKinds {
        rank,
        sent: by_name(&mut trace.summaries_of(rank).iter().flat_map(|summary| &summary.sent_by_kind)),
        received: by_name(&mut by_kind.iter()),
        steals: (steals.requests + steals.granted + steals.refused > 0).then(|| Steals {
            requests: steals.requests,
            granted: steals.granted,
            refused: steals.refused,
            success: ratio(steals.granted as f64, (steals.granted + steals.refused) as f64),
            latency_seconds: ratio(seconds(steals.latency), steals.paired as f64),
        }),
    };
    let all = (0..).zip(&matched.received).filter(|&(rank, _)| trace.filter.has_process(rank)).map(of_rank);
    all.filter(|kinds| !kinds.sent.is_empty() || !kinds.received.is_empty()).collect()
}
