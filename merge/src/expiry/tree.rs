//! Chooses the tree's records and the metadata that a checkpoint keeps. Threads and processes that have ended go.

use crate::{
    input::Input,
    tree::{ProcessIndex, Thread, pids::Pids},
};
use anyhow::Result;
use rtrace_probes::{
    Record, Records,
    layout::{Creation, Kind},
};
use rtrace_spool::{Boundary, Frame, Metadata, Stream, ThreadId, Writer, checkpoint::Checkpoint};
use rustc_hash::{FxHashMap, FxHashSet};

/// In nanoseconds. All about a thread has reached the spool this long after its end.
const GRACE: u64 = 2_000_000_000;
const FRAME_BYTES: usize = 1 << 20;

pub struct Retention<'a> {
    input: &'a Input<'a>,
    metadata: &'a [Metadata],
    since: u64,
    records: Vec<u8>,
    /// The ids of the threads that go, and of their thread buffers.
    gone: FxHashSet<u32>,
    gone_samples: FxHashSet<u32>,
}

/// Of the entries with the same key, only the last is kept.
#[derive(PartialEq, Eq, Hash)]
enum Key<'a> {
    Hang,
    Switched,
    MissingCalls,
    Warning(&'a str),
}

impl<'a> Retention<'a> {
    pub fn new(input: &'a Input<'a>, boundary: Boundary, checkpoint: &Checkpoint) -> Result<Self> {
        let (spool, since) = (&input.hosts[0].spool, checkpoint.since);
        let (metadata, mut records, mut frame) = (&spool.metadata[..boundary.metadata], vec![], vec![]);
        for &expired in spool.tree.iter().filter(|frame| frame.is_before(boundary)) {
            spool.read(expired, &mut frame)?;
            records.extend_from_slice(&frame);
        }
        let (is_over, has_expired) = (
            |time: u64| time.saturating_add(GRACE) < since,
            |frames: &[Frame]| frames.iter().all(|it| it.is_before(boundary)),
        );
        let ended_samples = metadata.iter().filter_map(|entry| match *entry {
            Metadata::SamplingEnded { id, time, .. } => (is_over(time) && has_expired(spool.samples(id))).then_some(id),
            _ => None,
        });
        let gone_samples: FxHashSet<_> = ended_samples.collect();

        let with_kept = checkpoint.threads.iter().filter(|state| !state.kept.is_empty()).map(|state| state.thread);
        let with_head = checkpoint.streams.iter().filter(|rest| !rest.head.is_empty()).map(|rest| rest.stream);
        let has_records: FxHashSet<_> = with_kept.chain(with_head).collect();
        let ids = |thread: &'a Thread| thread.streams().map(|stream| stream.rest.stream);
        let threads =
            || input.tree.processes.iter().flat_map(|process| process.threads.iter().map(move |it| (process, it)));
        let needed = threads().filter(|&(process, thread)| {
            !thread.ended.or(process.ended.map(|(time, _)| time)).is_some_and(is_over)
                || ids(thread).any(|id| has_records.contains(&id) || !has_expired(spool.calls(ThreadId(id))))
                || !has_expired(spool.off_cpu_intervals(thread.id))
                || thread.samples.iter().any(|samples| !gone_samples.contains(&samples.id))
        });
        let kept = with_ancestors(
            needed.flat_map(|(process, thread)| [thread.id.0, process.threads[0].id.0]).collect(),
            &records,
        );
        let gone =
            threads().filter(|(_, thread)| !kept.contains(&thread.id.0)).flat_map(|(_, thread)| ids(thread)).collect();
        Ok(Self { input, metadata, since, records, gone, gone_samples })
    }

    pub fn keeps(&self, id: u32) -> bool {
        !self.gone.contains(&id)
    }

    pub fn write(&self, writer: &mut Writer) -> Result<()> {
        self.kept_metadata().iter().try_for_each(|entry| writer.write_metadata(entry))?;
        let mut has_tally = FxHashSet::default();
        let mut kept: Vec<_> = Records(&self.records).filter(|record| self.keeps(record.header.thread)).collect();
        kept.reverse();
        kept.retain(|Record { header, .. }| header.kind != Kind::TALLY || has_tally.insert(header.thread));
        let mut frame = vec![];
        while let Some(record) = kept.pop() {
            record.append_to(&mut frame);
            if frame.len() >= FRAME_BYTES || kept.is_empty() {
                writer.append(Stream::Tree, &std::mem::take(&mut frame))?;
            }
        }
        Ok(())
    }

    fn kept_metadata(&self) -> Vec<&'a Metadata> {
        let (tree, mut seen) = (&self.input.tree, FxHashSet::default());
        let pids = Pids::new(&tree.processes);
        let is_alive = |process: ProcessIndex| self.keeps(tree.process(process).threads[0].id.0);
        let keeps_process = |pid, time| pids.find(0, pid, time).is_none_or(is_alive);
        let keeps = |entry: &&'a Metadata| match **entry {
            Metadata::Checkpoint(_) => false,
            Metadata::Hang { .. } => seen.insert(Key::Hang),
            Metadata::Switched { .. } => seen.insert(Key::Switched),
            Metadata::MissingCalls => seen.insert(Key::MissingCalls),
            Metadata::Warning { ref text } => seen.insert(Key::Warning(text)),
            Metadata::Readings { ref values, .. } => values.iter().any(|&(time, _)| time >= self.since),
            Metadata::ThreadBuffer { id, .. } | Metadata::ThreadBufferCost { id, .. } => self.keeps(id),
            Metadata::SampledThread { id, .. } | Metadata::SamplingEnded { id, .. } => !self.gone_samples.contains(&id),
            Metadata::Launch(ref launch) => keeps_process(launch.pid, launch.time),
            Metadata::Attached { pid, time, .. }
            | Metadata::Left { pid, time }
            | Metadata::Mapped { pid, time, .. } => keeps_process(pid, time),
            _ => true,
        };
        let mut kept: Vec<_> = self.metadata.iter().rev().filter(keeps).collect();
        kept.reverse();
        kept
    }
}

/// A process inherits its program and its mappings, so it needs the thread that has forked it.
fn with_ancestors(mut wanted: Vec<u32>, records: &[u8]) -> FxHashSet<u32> {
    let creations = Records(records).filter(|record| record.header.kind == Kind::CREATION);
    let creations: FxHashMap<_, Creation> =
        creations.map(|record| (record.header.thread, record.read_padded())).collect();
    let mut all = FxHashSet::default();
    while let Some(id) = wanted.pop() {
        let creation = creations.get(&id).filter(|_| !all.contains(&id));
        wanted.extend(creation.map(|creation| if creation.process == id { creation.parent } else { creation.process }));
        all.insert(id);
    }
    all
}
