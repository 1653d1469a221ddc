//! The time that threads were runnable but had no processor. It needs a recording with `--sched`.

use crate::{
    analysis::Analysis,
    report::Place,
    trace::Role,
    units::{longest_first, seconds},
};
use serde::Serialize;

#[derive(Serialize)]
pub struct Preemption {
    pub seconds: f64,
    pub locations: Vec<Preempted>,
}

#[derive(Serialize)]
pub struct Preempted {
    pub rank: u32,
    pub location: String,
    pub seconds: f64,
    pub count: u64,
    #[serde(skip)]
    pub longest: Place,
}

pub fn compute(Analysis { trace, .. }: &Analysis) -> Option<Preemption> {
    trace.definitions.regions.iter().find(|region| region.role == Role::Preempted)?;
    let all = trace.selected().map(|(location, summary)| {
        let totals = summary.totals.iter().filter(|total| trace.region(total.path).role == Role::Preempted);
        let longest = totals.clone().map(|total| total.longest).max_by_key(|(start, end)| end - start);
        let (time, count) = totals.fold((0, 0), |sum, total| (sum.0 + total.inclusive, sum.1 + total.calls));
        Preempted {
            rank: trace.process(location),
            location: trace.definitions.location_name(location),
            seconds: seconds(time),
            count,
            longest: Place::new(trace, Some(location), longest.unwrap_or_default()),
        }
    });
    let mut locations: Vec<_> = all.filter(|location| location.count > 0).collect();
    longest_first(&mut locations, |location| location.seconds);
    Some(Preemption { seconds: locations.iter().fold(0.0, |sum, location| sum + location.seconds), locations })
}
