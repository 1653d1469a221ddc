//! Moves records from the rings to the spool, sorted into a stream for each thread.

use crate::{helper::Helper, journal::Journal, observe::Observer, orders::Remote};
use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use nix::{
    errno::Errno,
    sys::{
        epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags},
        eventfd::EventFd,
    },
};
use rtrace_daemon::protocol::Request;
use rtrace_probes::{
    Record, Records,
    layout::{Header, Kind},
};
use rtrace_spool::{Stream, ThreadId};
use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};

/// A frame stays in the processor's cache while it is packed and written.
const FRAME_BYTES: usize = 64 << 10;
/// How long a record may take to reach the spool. On a full node, each visit of the drain holds up a rank.
pub const TIMEOUT: Duration = Duration::from_millis(400);
/// How long it may stay in a ring while the budget waits for it.
const BUDGET_TIMEOUT: Duration = Duration::from_millis(10);
/// A busy ring gives way to the others after this many items.
const TURN: usize = 2048;

pub type Ring = RingBuf<MapData>;

pub struct Rings {
    pub tree: Ring,
    pub calls: Vec<Ring>,
}

pub struct Drain<'a> {
    rings: Rings,
    helper: Helper,
    frames: Frames<'a>,
    observer: Observer,
    /// When the spool reached its limit.
    cut: Option<u64>,
}

impl<'a> Drain<'a> {
    pub fn new(rings: Rings, helper: Helper, observer: Observer, journal: &'a Journal) -> Self {
        let frames =
            Frames { journal, tree: vec![], threads: FxHashMap::default(), room: journal.room(), is_full: false };
        Self { rings, helper, observer, frames, cut: None }
    }

    /// Returns when the spool reached its limit, if it has.
    pub fn end(self) -> Option<u64> {
        self.observer.finish(self.frames.journal);
        self.cut
    }

    /// Runs until `stop` is signalled, and then takes what is left. If no more can be kept, it has the recording ended.
    pub fn run(&mut self, stop: &EventFd, remote: &Remote) -> Result<()> {
        const STOP: u64 = 1;
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        epoll.add(stop, EpollEvent::new(EpollFlags::EPOLLIN, STOP))?;
        for ring in self.rings.calls.iter().chain([&self.rings.tree]) {
            // Edge-triggered: a ring that merely holds something must not wake the drain.
            epoll.add(ring, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0))?;
        }
        let (mut events, mut written, mut busy) = ([EpollEvent::empty(); 64], Instant::now(), false);
        let longest = if self.observer.is_impatient() { BUDGET_TIMEOUT } else { TIMEOUT };
        loop {
            let pause = if busy { Duration::ZERO } else { longest.min(TIMEOUT.saturating_sub(written.elapsed())) };
            let ready = match epoll.wait(&mut events, pause.as_micros().div_ceil(1000) as u16) {
                Err(Errno::EINTR) => 0,
                ready => ready?,
            };
            if events[..ready].iter().any(|event| event.data() == STOP) {
                self.finish();
                return Ok(());
            }
            busy = self.take_turn(u64::MAX);
            self.observer.reflect();
            if self.cut.is_some() || self.frames.journal.failure().is_some() {
                remote.stop();
                self.write_all();
                return Ok(());
            }
            if written.elapsed() >= TIMEOUT {
                let tallies = self.tallies();
                self.frames.tree.extend(tallies);
                self.write_all();
                written = Instant::now();
            }
        }
    }

    /// Survivors go on filling the rings, so each ring is read up to the present only.
    fn finish(&mut self) {
        let mut tallies = self.tallies();
        let present = crate::journal::now();
        while self.take_turn(present) {}
        // After the creations of their threads.
        self.frames.tree.append(&mut tallies);
        self.write_all();
    }

    /// That the helper has gone is reported elsewhere, and the rings are still there to be read.
    fn tallies(&self) -> Vec<u8> {
        self.helper.bytes(&Request::Tallies).unwrap_or_default()
    }

    fn write_all(&mut self) {
        self.observer.see_tree(&self.frames.tree);
        self.frames.write_all();
    }

    /// Returns whether a ring has more from before `until`.
    fn take_turn(&mut self, until: u64) -> bool {
        let mut more = false;
        for ring in &mut self.rings.calls {
            more |= take(ring, until, |first, records| match ThreadId(first.thread) {
                thread if first.kind == Kind::OFF_CPU => self.frames.add(Stream::OffCpu(thread), records),
                thread if self.observer.see_calls(thread, records) => self.frames.add(Stream::Calls(thread), records),
                _ => {}
            });
        }
        self.cut = self.cut.or(self.frames.is_full.then(crate::journal::now));
        let more = more && self.cut.is_none();
        more | take(&mut self.rings.tree, until, |_, record| self.frames.tree.extend_from_slice(record))
    }
}

fn take(ring: &mut Ring, until: u64, mut add: impl FnMut(&Header, &[u8])) -> bool {
    let mut latest = 0;
    for _ in 0..TURN {
        let Some(item) = ring.next() else { return false };
        let Some(Record { header, .. }) = Record::first(&item) else { continue };
        add(&header, &item);
        latest = header.time;
    }
    latest < until
}

struct Frames<'a> {
    journal: &'a Journal,
    tree: Vec<u8>,
    threads: FxHashMap<Stream, Vec<u8>>,
    /// What the spool may still take, if the records that wait could not be packed.
    room: u64,
    is_full: bool,
}

impl Frames<'_> {
    fn add(&mut self, stream: Stream, records: &[u8]) {
        if self.is_full {
            return;
        }
        self.room = self.room.saturating_sub(records.len() as u64);
        let frame = self.threads.entry(stream).or_default();
        frame.extend_from_slice(records);
        if frame.len() >= FRAME_BYTES {
            self.journal.append(stream, frame);
            frame.clear();
        }
        if self.room == 0 {
            self.write_threads();
        }
    }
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
        self.write_threads();
    }

    /// A thread that has been quiet since the last time gives up its buffer.
    fn write_threads(&mut self) {
        self.threads.retain(|_, frame| !frame.is_empty());
        for (&stream, frame) in &mut self.threads {
            self.journal.append(stream, frame);
            frame.clear();
        }
        // A record that has been dropped must not be followed by later ones.
        self.room = Some(self.journal.room()).filter(|&room| room >= FRAME_BYTES as u64 && !self.is_full).unwrap_or(0);
        self.is_full = self.room == 0;
    }
}
