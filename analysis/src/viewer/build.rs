//! Fills the index's tracks during the replay. All times count from the archive's first event.

use super::{
    description::{self, Roots},
    file::Blocks,
    task_tracks,
    track::{Link, Series, Shape, Track},
};
use crate::{
    critical_path,
    history::Retired,
    replay::{Details, Value},
    report::Report,
    survey::Survey,
    trace::{Access, FileCall, NONE, Span, Summary, Trace},
    waits::{Executed, Jump, Message, Wait},
};
use anyhow::{Context, Result};
use rayon::prelude::*;
use std::{collections::BTreeMap, fs::File, os::unix::fs::FileExt};

impl Survey<'_> {
    /// Writes the index to an empty file. Needs a world of one.
    pub fn index(&self, file: &File) -> Result<Report> {
        let (trace, blocks) = (&self.trace, Blocks::new(file)?);
        let (mut own, depths) =
            ((0..trace.summaries.len()).map(|_| Tracks::new()).collect::<Vec<_>>(), trace.paths.depths());
        let mut jumps = JumpLog { file: tempfile::tempfile().context("cannot make a temporary file")?, rounds: vec![] };
        let mut observe = |details: Details| {
            let mut ends = vec![vec![]; own.len()];
            details
                .messages
                .iter()
                .flat_map(|message| message_ends(trace, message))
                .for_each(|(at, end)| ends[at].push(end));
            let mut launches: Vec<_> = details.gpu_work.iter().flat_map(|work| launch_ends(trace, work)).collect();
            launches.sort_unstable();
            launches.into_iter().try_for_each(|(at, end)| own[at].launches.add(&blocks, end))?;
            let selected = own.par_iter_mut().zip(ends).enumerate().filter(|(at, _)| trace.is_selected(*at as u32));
            selected.try_for_each(|(at, (tracks, mut ends))| {
                ends.sort_by_key(|end| end[0]);
                ends.into_iter().try_for_each(|end| tracks.messages.add(&blocks, end))?;
                details.files[at].iter().try_for_each(|call| tracks.files.add(&blocks, file_record(trace, call)))?;
                tracks.add_calls(trace, &blocks, &depths, trace.summaries[at].span, &details.retired[at])?;
                tracks.add_others(
                    trace,
                    &blocks,
                    &details.retired[at],
                    &details.released[at].waits,
                    &details.values[at],
                )
            })?;
            jumps.add(details.span, &details.jumps)
        };
        let analysis = self.replay(Some(&mut observe))?.context("only one process can write the index")?;
        let finish = |(tracks, summary): (Tracks, &Summary)| {
            tracks.finish(&blocks, summary.span.map_or(0, |span| span.1 - trace.origin))
        };
        let mut roots = own.into_par_iter().zip(&trace.summaries).map(finish).collect::<Result<Vec<_>>>()?;
        let mut shared = task_tracks::write(trace, &analysis.tasks, &blocks, &mut roots)?;
        if !shared.contains_key("path") {
            shared.extend(jumps.write_path(trace, &blocks)?.map(|root| ("path", root)));
        }
        let report = analysis.report();
        blocks.finish(&serde_json::to_vec(&description::of(&analysis, &report, roots, shared))?, &trace.anchor)?;
        Ok(report)
    }
}

struct Tracks {
    /// The key is twice the call path plus 1, or 0 for none, and then 1 more while the thread waits. The level is twice
    /// the number of open regions, less 1 if the record enters the innermost.
    calls: Track<4>,
    /// The key is four times the stack, plus the kind, or plus 3 in an MPI call.
    samples: Track<3>,
    /// After the fields of the shape: the other location or -1, the time from this end to the other, the tag, the
    /// communicator, and the kind's string or -1.
    messages: Track<10>,
    /// The two ends of the launches on GPUs. The fields are the first of a message's, with -1 as the bytes of a kernel.
    launches: Track<7>,
    /// The kind, the late location, the time from the wait's end to its arrival, and its call path or -1.
    waits: Track<6>,
    /// The call path, the string of the file's name, and the bytes of a read or write or else -1.
    files: Track<5>,
    counters: BTreeMap<u32, Series>,
}

/// `NONE` becomes -1.
fn signed(index: u32) -> i64 {
    index.cast_signed().into()
}

impl Tracks {
    fn new() -> Self {
        let (calls, samples) = (Track::new(Shape::Spans), Track::new(Shape::Spans));
        Self {
            calls,
            samples,
            messages: Track::new(Shape::Messages),
            launches: Track::new(Shape::Plain),
            waits: Track::new(Shape::Plain),
            files: Track::new(Shape::Plain),
            counters: BTreeMap::new(),
        }
    }

    fn add_calls(
        &mut self,
        trace: &Trace,
        blocks: &Blocks<'_>,
        depths: &[u32],
        life: Option<Span>,
        retired: &Retired,
    ) -> Result<()> {
        let (ends, Some(life)) = (retired.steps.iter().skip(1).map(|next| next.time).chain([retired.end]), life) else {
            return Ok(());
        };
        for (step, end) in retired.steps.iter().zip(ends) {
            let (start, end) =
                if step.is_waiting { (step.time, end) } else { (step.time.max(life.0), end.min(life.1)) };
            if start < end || step.is_entry {
                let (key, is_entry) =
                    (2 * (signed(step.path) + 1) + i64::from(step.is_waiting), i64::from(step.is_entry));
                let level = 2 * depths.get(step.path as usize).map_or(0, |&depth| i64::from(depth) + 1) - is_entry;
                self.calls
                    .add(blocks, [start - trace.origin, end.max(start) - trace.origin, 2 * key + is_entry, level])?;
            }
        }
        Ok(())
    }

    fn add_others(
        &mut self,
        trace: &Trace,
        blocks: &Blocks<'_>,
        retired: &Retired,
        waits: &[Wait],
        values: &[Value],
    ) -> Result<()> {
        for sample in &retired.samples {
            let kind = if trace.mpi_call(sample.path).is_some() { 3 } else { sample.kind as i64 };
            let (key, end) = (4 * i64::from(sample.context) + kind, sample.time - trace.origin);
            self.samples.add(blocks, [end - sample.length, end, 2 * key + 1])?;
        }
        for &Wait { start, end, kind, cause, .. } in waits {
            let (late, delay) = (cause.location.into(), cause.arrival - end);
            self.waits.add(
                blocks,
                [start - trace.origin, end - trace.origin, kind as i64, late, delay, signed(cause.path)],
            )?;
        }
        values.iter().try_for_each(|&Value { time, counter, value }| {
            self.counters.entry(counter).or_insert_with(Series::new).add(blocks, time - trace.origin, value)
        })
    }

    fn finish(self, blocks: &Blocks<'_>, end: i64) -> Result<Roots> {
        let mut roots = Roots::default();
        let all = [
            ("calls", self.calls.finish(blocks)?),
            ("samples", self.samples.finish(blocks)?),
            ("messages", self.messages.finish(blocks)?),
            ("launches", self.launches.finish(blocks)?),
            ("waits", self.waits.finish(blocks)?),
            ("files", self.files.finish(blocks)?),
        ];
        roots.tracks.extend(all.into_iter().filter_map(|(name, root)| Some((name, root?))));
        for (counter, series) in self.counters {
            roots.counters.extend(series.finish(blocks, end)?.map(|root| (counter, root)));
        }
        Ok(roots)
    }
}

fn file_record(trace: &Trace, &FileCall { visit, file, access, bytes, .. }: &FileCall) -> [i64; 5] {
    let bytes = if matches!(access, Access::Read | Access::Write) { bytes.min(1 << 53).cast_signed() } else { -1 };
    [visit.start - trace.origin, visit.end - trace.origin, signed(visit.path), signed(file.name), bytes]
}

fn message_ends(trace: &Trace, message: &Message) -> impl Iterator<Item = (usize, [i64; 10])> {
    let Message { sender, receiver, send, receive, envelope } = *message;
    let ends = [(1, send, receive, receiver), (0, receive, send, sender)];
    ends.into_iter().filter_map(move |(is_send, own, other, process)| {
        let (own, bytes) = (own?, envelope.bytes.min(1 << 53).cast_signed());
        let (location, delay) = other.map_or((NONE, 0), |other| (other.location, other.time - own.time));
        let (time, tag, comm, kind) =
            (own.time - trace.origin, envelope.tag.into(), envelope.comm.0.into(), signed(envelope.kind));
        Some((
            own.location as usize,
            [time, time, is_send, process.into(), bytes, signed(location), delay, tag, comm, kind],
        ))
    })
}

fn launch_ends(trace: &Trace, work: &Executed) -> impl Iterator<Item = (usize, [i64; 7])> {
    let (start, bytes) = (work.visit.start, work.bytes.map_or(-1, |bytes| bytes.min(1 << 53).cast_signed()));
    let (process, stream) = (trace.process(work.location).into(), (work.location, start));
    let end = |is_launch: bool, (location, time): (u32, i64), (other, its_time): (u32, i64)| {
        let own = time - trace.origin;
        (location as usize, [own, own, is_launch.into(), process, bytes, signed(other), its_time - time])
    };
    let launched = work.launch.map(|launch| end(true, launch, stream));
    launched.into_iter().chain([end(false, stream, work.launch.unwrap_or((NONE, start)))])
}

/// The jumps that the critical path may take. Which it does take is known only at the end.
struct JumpLog {
    file: File,
    /// Each round's span of time, and the end of its jumps in the file.
    rounds: Vec<(Span, u64)>,
}

impl JumpLog {
    fn start(&self, round: usize) -> u64 {
        self.rounds[..round].last().map_or(0, |&(_, end)| end)
    }

    fn add(&mut self, span: Span, jumps: &[Vec<Jump>]) -> Result<()> {
        let (bytes, start) = (postcard::to_stdvec(jumps)?, self.start(self.rounds.len()));
        self.rounds.push((span, start + bytes.len() as u64));
        self.file
            .write_all_at(&bytes, start)
            .context("cannot write a temporary file; set TMPDIR to a folder with more room")
    }

    /// The key of the path's track is the location.
    fn write_path(&self, trace: &Trace, blocks: &Blocks<'_>) -> Result<Option<Link>> {
        let Some((last, last_time)) = critical_path::last_event(trace) else { return Ok(None) };
        let parts = |round: usize, location: u32| {
            let (((start, end), until), from) = (self.rounds[round], self.start(round));
            let mut bytes = vec![0; (until - from) as usize];
            self.file.read_exact_at(&mut bytes, from)?;
            let jumps: Vec<Vec<Jump>> = postcard::from_bytes(&bytes)?;
            anyhow::Ok(critical_path::follow(&jumps, location, (start, last_time.clamp(start, end))))
        };
        // Going backwards finds the location at the end of each round.
        let mut locations = vec![last];
        for round in (1..self.rounds.len()).rev() {
            locations.extend(parts(round, locations[locations.len() - 1])?.last().map(|&(location, _)| location));
        }
        let (mut track, mut open) = (Track::new(Shape::Spans), None::<[i64; 3]>);
        for (round, location) in locations.into_iter().rev().enumerate() {
            for (location, (start, end)) in parts(round, location)?.into_iter().rev() {
                let start = start.max(trace.summaries[location as usize].span.map_or(end, |life| life.0));
                let part = [start - trace.origin, end - trace.origin, 2 * i64::from(location) + 1];
                match &mut open {
                    _ if start >= end => {}
                    Some(open) if open[2] == part[2] => open[1] = part[1],
                    _ => open.replace(part).map_or(Ok(()), |done| track.add(blocks, done))?,
                }
            }
        }
        open.map_or(Ok(()), |done| track.add(blocks, done))?;
        track.finish(blocks)
    }
}
