//! The blocks that the page draws for regions. Where there are too many, short neighbours become one.

use crate::trace::{Timeline, Trace};
use rayon::prelude::*;
use serde::Serialize;

/// Deeper regions are not drawn.
pub const MAX_DEPTH: usize = 24;
const MAX_BLOCKS: usize = 300_000;

/// The blocks of one location at one depth, in order. A start counts from the start before it.
#[derive(Default, Serialize)]
pub struct Lane {
    starts: Vec<i64>,
    lengths: Vec<i64>,
    /// For several, the region that takes most of the block.
    pub regions: Vec<u32>,
    counts: Vec<u32>,
    /// The percentage of the block that its regions fill.
    fills: Vec<u8>,
    #[serde(skip)]
    last_start: i64,
}

#[derive(Default)]
struct Block {
    start: i64,
    end: i64,
    count: u32,
    /// By region.
    times: Vec<(u32, i64)>,
}

impl Lane {
    fn add(&mut self, block: &mut Block) {
        let Some(&(region, _)) = block.times.iter().max_by_key(|(_, time)| time) else { return };
        let (length, filled) = (block.end - block.start, block.times.drain(..).map(|(_, time)| time).sum::<i64>());
        self.starts.push(block.start - std::mem::replace(&mut self.last_start, block.start));
        self.lengths.push(length);
        self.regions.push(region);
        self.counts.push(block.count);
        self.fills.push((100.0 * crate::ratio(filled as f64, length as f64)) as u8);
    }
}

/// Each location's lanes, and the length below which regions have been merged; 0 if none has.
pub fn lanes(trace: &Trace) -> (Vec<Vec<Lane>>, i64) {
    let (depths, length) = (trace.paths.depths(), trace.end - trace.start);
    let states: usize = trace.timelines.iter().map(|timeline| timeline.states.len()).sum();
    let busy = trace.timelines.iter().filter(|timeline| !timeline.states.is_empty()).count();
    let mut grain = if states > MAX_BLOCKS { (length as f64 * busy as f64 / MAX_BLOCKS as f64) as i64 + 1 } else { 0 };
    loop {
        let all: Vec<_> =
            trace.timelines.par_iter().map(|timeline| lanes_of(trace, timeline, &depths, grain)).collect();
        if all.iter().flatten().map(|lane| lane.starts.len()).sum::<usize>() <= MAX_BLOCKS || grain > length {
            return (all, grain);
        }
        grain = grain.saturating_mul(2);
    }
}

fn lanes_of(trace: &Trace, timeline: &Timeline, depths: &[u32], grain: i64) -> Vec<Lane> {
    let mut lanes: Vec<(Lane, Block)> = vec![];
    for state in &timeline.states {
        let (depth, region, length) =
            (depths[state.path as usize] as usize, trace.paths.get(state.path).region, state.end - state.start);
        if depth >= MAX_DEPTH {
            continue;
        }
        lanes.resize_with(lanes.len().max(depth + 1), Default::default);
        let ((lane, block), start, end) = (&mut lanes[depth], state.start - trace.start, state.end - trace.start);
        if block.times.is_empty()
            || length >= grain
            || end - block.start >= 2 * grain.min(i64::MAX / 2)
            || block.end - block.start >= grain
        {
            lane.add(block);
            (block.start, block.count) = (start, 0);
        }
        (block.end, block.count) = (end, block.count + 1);
        match block.times.iter_mut().find(|(known, _)| *known == region) {
            Some((_, time)) => *time += length,
            None => block.times.push((region, length)),
        }
    }
    lanes.iter_mut().for_each(|(lane, block)| lane.add(block));
    lanes.into_iter().map(|(lane, _)| lane).collect()
}
