//! Collects records into frames, one stream for each thread, and stops at the spool's size limit.

use crate::spool::SpoolWriter;
use rtrace_probes::Records;
use rtrace_spool::Stream;
use rustc_hash::FxHashMap;

/// Small enough for a frame to stay in the processor's cache while it is packed and written.
const FRAME_BYTES: usize = 64 << 10;

pub struct Frames<'a> {
    pub spool: &'a SpoolWriter,
    /// Pending records of the process tree.
    pub tree: Vec<u8>,
    threads: FxHashMap<Stream, Vec<u8>>,
    /// The bytes that still fit in the spool, assuming that the pending records cannot be packed.
    room: u64,
    pub is_full: bool,
}

impl<'a> Frames<'a> {
    pub fn new(spool: &'a SpoolWriter) -> Self {
        Self { spool, tree: vec![], threads: FxHashMap::default(), room: spool.free_bytes(), is_full: false }
    }

    #[inline]
    pub fn add(&mut self, stream: Stream, records: &[u8]) {
        if self.is_full {
            return;
        }
        self.room = self.room.saturating_sub(records.len() as u64);
        let frame = self.threads.entry(stream).or_default();
        frame.extend_from_slice(records);
        if frame.len() >= FRAME_BYTES {
            self.spool.append(stream, frame);
            frame.clear();
        }
        if self.room == 0 {
            self.write_threads();
        }
    }

    pub fn write_all(&mut self) {
        let mut rest = self.tree.as_slice();
        while !rest.is_empty() {
            let ends = Records(rest).scan(0, |end, record| {
                *end += record.size();
                Some(*end)
            });
            let (frame, after) = rest.split_at(ends.take_while(|&end| end <= FRAME_BYTES).last().unwrap_or(rest.len()));
            self.spool.append(Stream::Tree, frame);
            rest = after;
        }
        self.tree.clear();
        self.write_threads();
    }

    /// Also frees the buffers of threads that have had no record since the last call.
    fn write_threads(&mut self) {
        self.threads.retain(|_, frame| !frame.is_empty());
        for (&stream, frame) in &mut self.threads {
            self.spool.append(stream, frame);
            frame.clear();
        }
        // A full spool stays full: a dropped record must not be followed by later ones.
        self.room =
            Some(self.spool.free_bytes()).filter(|&room| room >= FRAME_BYTES as u64 && !self.is_full).unwrap_or(0);
        self.is_full = self.room == 0;
    }
}
