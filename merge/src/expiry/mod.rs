//! `--last`: folds the oldest segments of a spool into a checkpoint, while the job runs.
//!
//! It reads the spool as a merge would, the last checkpoint included, and stops at the time of the cut. Then it keeps
//! the few events and counts without which the later events could not be understood.

mod lasting;
mod messages;
mod objects;
mod process;
mod records;
mod tree;

use crate::{hosts::Host, input::Input, tree::Tree};
use anyhow::Result;
use process::Folded;
use rtrace_probes::layout::Activity;
use rtrace_spool::{
    Boundary, Calls, Event, EventBuffer, Metadata, Spool, ThreadId, Total, Totals, Writer,
    checkpoint::{Checkpoint, StreamRest},
};
use rustc_hash::FxHashMap;
use zerocopy::FromZeros;

/// Returns the frames that replace the segments before `first_kept`, which began at the time `since`.
pub fn checkpoint(spool: Spool, first_kept: u32, since: u64) -> Result<Vec<u8>> {
    let (boundary, host) = (spool.boundary(first_kept), Host::new(spool));
    let mut tree = Tree::of_one(&host)?;
    // A call that has no end yet goes on.
    tree.recordings[0].stopped = u64::MAX;
    // A run of polls or a loss that is under way will get its record later.
    for stream in tree.processes.iter_mut().flat_map(|process| &mut process.threads).flat_map(|it| it.streams_mut()) {
        let unwritten = &mut stream.unwritten;
        (unwritten.tally.lost.since != 0).then(|| unwritten.events.clear());
        (unwritten.tally.polls, unwritten.tally.lost) = (FromZeros::new_zeroed(), FromZeros::new_zeroed());
    }
    let input = &Input::new(vec![host], tree, &|_| {});
    let host = &input.hosts[0];

    let (mut totals, mut checkpoint) = (earlier_totals(host), Checkpoint { since, ..Checkpoint::default() });
    for process in &input.tree.processes {
        let Folded { positions, threads, state } = process::fold(input, process, since, &mut totals)?;
        let positions: FxHashMap<_, _> = positions.into_iter().collect();
        for stream in process.threads.iter().flat_map(|thread| thread.streams()) {
            let position = positions.get(&ThreadId(stream.rest.stream)).copied().unwrap_or(0);
            let rest = Calls::rest(&host.spool, &stream.rest, boundary, position)?;
            checkpoint
                .streams
                .extend((rest != StreamRest { stream: rest.stream, ..StreamRest::default() }).then_some(rest));
        }
        checkpoint.threads.extend(threads);
        checkpoint.processes.extend(state);
    }
    (checkpoint.totals, checkpoint.samples) = (totals.into_list(), samples(host, boundary)?);

    let retention = tree::Retention::new(input, boundary, &checkpoint)?;
    checkpoint.streams.retain(|rest| retention.keeps(rest.stream));
    checkpoint.threads.retain(|state| retention.keeps(state.thread));
    Writer::collect(|writer| {
        writer.write_metadata(&Metadata::Checkpoint(checkpoint.into()))?;
        retention.write(writer)
    })
}

/// What one host has recorded since its start.
pub struct WholeRun {
    pub totals: Vec<Total>,
    pub lost: u64,
    /// The nanoseconds of each stack's samples.
    pub samples: Vec<(u32, u64)>,
}

pub fn whole_run(input: &Input<'_>, nth_host: usize) -> Result<WholeRun> {
    let host = &input.hosts[nth_host];
    let mut totals = earlier_totals(host);
    for process in input.tree.processes.iter().filter(|process| process.host == nth_host) {
        process::count(input, process, &mut totals)?;
    }
    Ok(WholeRun {
        lost: totals.lost,
        totals: totals.into_list(),
        samples: samples(host, host.spool.boundary(u32::MAX))?,
    })
}

fn earlier_totals(host: &Host) -> Totals {
    Totals::starting_with(host.checkpoint().map_or(&[], |checkpoint| &checkpoint.totals))
}

fn samples(host: &Host, boundary: Boundary) -> Result<Vec<(u32, u64)>> {
    let mut sums: FxHashMap<u32, u64> =
        host.checkpoint().iter().flat_map(|earlier| earlier.samples.iter().copied()).collect();
    let mut events = EventBuffer::default();
    for frame in host.spool.all_samples().filter(|frame| frame.is_before(boundary)) {
        events.load(&host.spool, frame)?;
        for stamped in events.iter() {
            // Most of the waiting is that of idle threads.
            let Event::Sample { sample, activity: Activity::RUNNING | Activity::BLOCKED, .. } = stamped.event else {
                continue;
            };
            let sum = sums.entry(sample.stack).or_default();
            *sum = sum.saturating_add(sample.nanoseconds.into());
        }
    }
    Ok(sums.into_iter().collect())
}
