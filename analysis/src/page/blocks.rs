//! Turns regions into the blocks that the page draws. If there are too many, short neighbours are merged into one
//! block.

use crate::{
    trace::{Timeline, Trace},
    units::ratio,
};
use rayon::prelude::*;
use serde::Serialize;

/// Deeper regions are not drawn.
pub const MAX_DEPTH: usize = 24;
const MAX_BLOCKS: usize = 300_000;

/// The blocks of one location at one nesting depth, in time order. Each start is relative to the previous start, which
/// keeps the JSON small.
#[derive(Default, Serialize)]
pub struct Track {
    starts: Vec<i64>,
    lengths: Vec<i64>,
    /// The region of each block. For a merged block, the region that fills most of it.
    pub regions: Vec<u32>,
    /// The number of regions merged into each block.
    counts: Vec<u32>,
    /// The percentage of each block that its regions fill.
    fills: Vec<u8>,
    #[serde(skip)]
    last_start: i64,
}

#[derive(Default)]
struct Block {
    start: i64,
    end: i64,
    count: u32,
    /// The time of each region in the block.
    times: Vec<(u32, i64)>,
}

impl Track {
    /// Appends `block` unless it is empty, and empties it.
    fn add(&mut self, block: &mut Block) {
        let Some(&(region, _)) = block.times.iter().max_by_key(|(_, time)| time) else { return };
        let length = block.end - block.start;
        let filled = block.times.drain(..).map(|(_, time)| time).sum::<i64>();
        self.starts.push(block.start - std::mem::replace(&mut self.last_start, block.start));
        self.lengths.push(length);
        self.regions.push(region);
        self.counts.push(block.count);
        self.fills.push((100.0 * ratio(filled as f64, length as f64)) as u8);
    }
}

/// Returns each location's tracks, and the length below which regions were merged, or 0 if none were.
pub fn tracks(trace: &Trace) -> (Vec<Vec<Track>>, i64) {
    let depths = trace.paths.depths();
    let length = trace.end - trace.start;
    let states: usize = trace.timelines.iter().map(|timeline| timeline.states.len()).sum();
    let busy = trace.timelines.iter().filter(|timeline| !timeline.states.is_empty()).count();
    let mut merge_below =
        if states > MAX_BLOCKS { (length as f64 * busy as f64 / MAX_BLOCKS as f64) as i64 + 1 } else { 0 };
    loop {
        let all: Vec<_> =
            trace.timelines.par_iter().map(|timeline| tracks_of(trace, timeline, &depths, merge_below)).collect();
        if all.iter().flatten().map(|track| track.starts.len()).sum::<usize>() <= MAX_BLOCKS || merge_below > length {
            return (all, merge_below);
        }
        merge_below = merge_below.saturating_mul(2);
    }
}

fn tracks_of(trace: &Trace, timeline: &Timeline, depths: &[u32], merge_below: i64) -> Vec<Track> {
    let mut tracks: Vec<(Track, Block)> = vec![];
    for state in &timeline.states {
        let depth = depths[state.path as usize] as usize;
        let region = trace.paths.get(state.path).region;
        let length = state.end - state.start;
        if depth >= MAX_DEPTH {
            continue;
        }
        tracks.resize_with(tracks.len().max(depth + 1), Default::default);
        let (track, block) = &mut tracks[depth];
        let start = state.start - trace.start;
        let end = state.end - trace.start;
        if block.times.is_empty()
            || length >= merge_below
            || end - block.start >= 2 * merge_below.min(i64::MAX / 2)
            || block.end - block.start >= merge_below
        {
            track.add(block);
            (block.start, block.count) = (start, 0);
        }
        (block.end, block.count) = (end, block.count + 1);
        match block.times.iter_mut().find(|(known, _)| *known == region) {
            Some((_, time)) => *time += length,
            None => block.times.push((region, length)),
        }
    }
    tracks.iter_mut().for_each(|(track, block)| track.add(block));
    tracks.into_iter().map(|(track, _)| track).collect()
}
