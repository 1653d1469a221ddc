//! The critical path: the chain of work that determines the run time. It is traced backwards from the last event. At
//! the end of each wait, it moves to the location that caused the wait.

use crate::{trace::Trace, waits::Wait};

/// A part of the critical path that lies on one location.
#[derive(Clone, Copy)]
pub struct Segment {
    pub start: i64,
    pub end: i64,
    pub location: u32,
}

/// Returns the segments in time order. `waits` has each location's waits, sorted by their ends.
pub fn follow(trace: &Trace, waits: &[Vec<Wait>]) -> Vec<Segment> {
    let busy = trace.all().filter(|(_, timeline)| !timeline.states.is_empty());
    let last = busy.filter_map(|(location, timeline)| Some((timeline.span?.1, std::cmp::Reverse(location)))).max();
    let Some((mut end, std::cmp::Reverse(mut location))) = last else { return vec![] };
    let mut path = vec![];
    // Each wait is consumed once, so the loop ends even if skewed clocks make waits depend on each other.
    let mut earlier: Vec<_> = waits.iter().map(|waits| waits.iter().rev()).collect();
    while let Some(wait) = earlier[location as usize].find(|wait| wait.end <= end) {
        path.push(Segment { start: wait.end, end, location });
        (end, location) = (wait.end, wait.cause.location);
    }
    path.push(Segment {
        start: trace.timelines[location as usize].span.map_or(end, |span| span.0.min(end)),
        end,
        location,
    });
    path.reverse();
    path
}
