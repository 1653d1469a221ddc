//! Moves records from the rings to the spool, sorted into a stream for each thread.

use crate::{
    bpf::{Ring, Rings, Tallies},
    journal::Journal,
};
use anyhow::Result;
use nix::{
    errno::Errno,
    sys::{
        epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags},
        eventfd::EventFd,
    },
};
use rtrace_probes::{Record, Records};
use rtrace_spool::{Stream, ThreadId};
use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};

const FRAME_BYTES: usize = 256 << 10;
/// How long a record may stay in a ring that is not filling up, and in a frame that is not.
const RING_MILLISECONDS: u8 = 100;
const FRAME_PATIENCE: Duration = Duration::from_millis(400);
/// A busy ring gives way to the others after this many items.
const TURN: usize = 2048;

pub struct Drain<'a> {
    rings: Rings,
    tallies: Tallies,
    frames: Frames<'a>,
}

impl<'a> Drain<'a> {
    pub fn new(rings: Rings, tallies: Tallies, journal: &'a Journal) -> Self {
        Self { rings, tallies, frames: Frames { journal, tree: vec![], calls: FxHashMap::default() } }
    }

    /// Runs until `stop` is signalled, and then takes what is left.
    pub fn run(&mut self, stop: &EventFd) -> Result<()> {
        const STOP: u64 = 1;
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        epoll.add(stop, EpollEvent::new(EpollFlags::EPOLLIN, STOP))?;
        for ring in self.rings.calls.iter().chain([&self.rings.tree]) {
            // Edge-triggered: a ring that merely holds something must not wake the drain.
            epoll.add(ring, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0))?;
        }
        let (mut events, mut written, mut busy) = ([EpollEvent::empty(); 64], Instant::now(), false);
        loop {
            let ready = match epoll.wait(&mut events, if busy { 0 } else { RING_MILLISECONDS }) {
                Err(Errno::EINTR) => 0,
                ready => ready?,
            };
            if events[..ready].iter().any(|event| event.data() == STOP) {
                return self.finish();
            }
            busy = self.take_turn(u64::MAX);
            if written.elapsed() >= FRAME_PATIENCE {
                self.tallies.read(&mut self.frames.tree)?;
                self.frames.write_all();
                written = Instant::now();
            }
        }
    }

    /// Survivors go on filling the rings, so each ring is read up to the present only.
    fn finish(&mut self) -> Result<()> {
        let mut tallies = vec![];
        self.tallies.read(&mut tallies)?;
        let present = crate::journal::now();
        while self.take_turn(present) {}
        // After the births of their threads.
        self.frames.tree.append(&mut tallies);
        self.frames.write_all();
        Ok(())
    }

    /// Returns whether a ring has more from before `until`.
    fn take_turn(&mut self, until: u64) -> bool {
        let mut more = false;
        for ring in &mut self.rings.calls {
            more |= take(ring, until, |thread, records| self.frames.add_calls(thread, records));
        }
        more | take(&mut self.rings.tree, until, |_, record| self.frames.tree.extend_from_slice(record))
    }
}

fn take(ring: &mut Ring, until: u64, mut add: impl FnMut(ThreadId, &[u8])) -> bool {
    let mut latest = 0;
    for _ in 0..TURN {
        let Some(item) = ring.next() else { return false };
        let Some(Record { header, .. }) = Record::first(&item) else { continue };
        add(ThreadId(header.thread), &item);
        latest = header.time;
    }
    latest < until
}

struct Frames<'a> {
    journal: &'a Journal,
    tree: Vec<u8>,
    calls: FxHashMap<ThreadId, Vec<u8>>,
}

impl Frames<'_> {
    fn add_calls(&mut self, thread: ThreadId, records: &[u8]) {
        let frame = self.calls.entry(thread).or_default();
        frame.extend_from_slice(records);
        if frame.len() >= FRAME_BYTES {
            self.journal.append(Stream::Calls(thread), frame);
            frame.clear();
        }
    }

    /// A thread that has been quiet since the last time gives up its buffer.
    fn write_all(&mut self) {
        let mut rest = self.tree.as_slice();
        while !rest.is_empty() {
            let ends = Records(rest).scan(0, |end, record| {
                *end += record.size();
                Some(*end)
            });
            let (frame, after) = rest.split_at(ends.take_while(|&end| end <= FRAME_BYTES).last().unwrap_or(rest.len()));
            self.journal.append(Stream::Tree, frame);
            rest = after;
        }
        self.tree.clear();
        self.calls.retain(|_, frame| !frame.is_empty());
        for (&thread, frame) in &mut self.calls {
            self.journal.append(Stream::Calls(thread), frame);
            frame.clear();
        }
    }
}
