//! The critical path. It runs back from the last event, and at the end of each wait moves to the rank that caused it.

use crate::{trace::Trace, waits::Wait};

#[derive(Clone, Copy)]
pub struct Stretch {
    pub start: i64,
    pub end: i64,
    pub location: u32,
}

/// In the order of time.
pub fn follow(trace: &Trace, waits: &[Vec<Wait>]) -> Vec<Stretch> {
    let busy = trace.all().filter(|(_, timeline)| !timeline.states.is_empty());
    let last = busy.filter_map(|(location, timeline)| Some((timeline.span?.1, std::cmp::Reverse(location)))).max();
    let Some((mut end, std::cmp::Reverse(mut location))) = last else { return vec![] };
    let (mut path, mut earlier): (_, Vec<_>) = (vec![], waits.iter().map(|own| own.iter().rev()).collect());
    while let Some(wait) = earlier[location as usize].find(|wait| wait.end <= end) {
        path.push(Stretch { start: wait.end, end, location });
        (end, location) = (wait.end, wait.cause.location);
    }
    path.push(Stretch {
        start: trace.timelines[location as usize].span.map_or(end, |span| span.0.min(end)),
        end,
        location,
    });
    path.reverse();
    path
}
