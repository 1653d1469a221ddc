//! `--profile`: adds up calls and times instead of keeping the records.

use crate::{clock::now, spool::SpoolWriter};
use rtrace_probes::{
    Record, Records,
    layout::{Kind, Tally},
};
use rtrace_spool::{Event, Metadata, ThreadId, ThreadTotals, Totals};
use rustc_hash::FxHashMap;
use zerocopy::FromZeros;

/// This many totals always fit in one frame of the spool.
const TOTALS_PER_FRAME: usize = 1024;

#[derive(Default)]
struct Thread {
    totals: ThreadTotals,
    bytes: u64,
    /// The thread's latest EXIT or TALLY record: the exit time or 0, the tally, and the buffered records.
    last: Option<(u64, Tally, Vec<u8>)>,
}

#[derive(Default)]
pub struct Profile {
    totals: Totals,
    threads: FxHashMap<ThreadId, Thread>,
}

impl Profile {
    pub fn add(&mut self, thread: ThreadId, records: &[u8]) {
        let thread = self.threads.entry(thread).or_default();
        thread.bytes += records.len() as u64;
        Records(records).for_each(|record| thread.add(record, &mut self.totals));
    }

    /// The last `counted` bytes that were added stand for `actual` bytes in the thread's tally.
    pub fn recount(&mut self, thread: ThreadId, counted: u64, actual: u64) {
        self.threads.entry(thread).and_modify(|thread| thread.bytes = thread.bytes + actual - counted);
    }

    pub fn end(&mut self, thread: ThreadId, time: u64) {
        self.threads.entry(thread).or_default().last.get_or_insert((0, Tally::new_zeroed(), vec![])).0 = time;
    }

    pub fn add_tree_record(&mut self, record: Record<'_>) {
        let (time, buffered) = match record.header.kind {
            Kind::EXIT => (record.header.time, &[][..]),
            Kind::TALLY => (0, record.body.get(size_of::<Tally>()..).unwrap_or_default()),
            _ => return,
        };
        let last = &mut self.threads.entry(ThreadId(record.header.thread)).or_default().last;
        if last.as_ref().is_none_or(|(ended, ..)| *ended == 0) {
            *last = Some((time, record.read_padded(), buffered.into()));
        }
    }

    pub fn write(mut self, spool: &SpoolWriter) {
        for mut thread in self.threads.into_values() {
            let last = thread.last.take();
            if let Some((_, tally, buffered)) =
                last.as_ref().filter(|(_, tally, _)| tally.written_bytes == thread.bytes)
            {
                Records(buffered).for_each(|record| thread.add(record, &mut self.totals));
                self.totals.add_polls(&tally.polls);
                self.totals.lost += tally.lost.events;
            }
            let ended = last.map(|(ended, ..)| ended).filter(|&ended| ended != 0).unwrap_or_else(now);
            thread.totals.end(ended, &mut self.totals);
        }
        spool.write_metadata(&Metadata::Totals { totals: vec![], lost: self.totals.lost });
        self.totals
            .into_list()
            .chunks(TOTALS_PER_FRAME)
            .for_each(|totals| spool.write_metadata(&Metadata::Totals { totals: totals.into(), lost: 0 }));
    }
}

impl Thread {
    fn add(&mut self, record: Record<'_>, totals: &mut Totals) {
        self.totals.add(record.header.time, &Event::decode(record), totals);
    }
}
