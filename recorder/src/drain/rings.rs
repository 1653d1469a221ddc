//! Moves records from the kernel's ring buffers to the spool.

use super::{frames::Frames, observer::Observer};
use crate::{clock::now, commands::Remote, helper::Helper, spool::SpoolWriter};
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
    Record,
    layout::{Header, Kind},
};
use rtrace_spool::{Stream, ThreadId};
use std::time::{Duration, Instant};

/// The longest that a record takes to reach the spool. On a full node, every wake-up of the drain preempts a rank.
pub const FLUSH_INTERVAL: Duration = Duration::from_millis(400);
/// With `--budget` the rings are read this often, so that costly functions are dropped soon.
const BUDGET_INTERVAL: Duration = Duration::from_millis(10);
/// After this many items of one ring, the drain moves on to the next ring.
const MAX_ITEMS_PER_PASS: usize = 2048;

pub type Ring = RingBuf<MapData>;

pub struct Rings {
    /// Creations, execs and exits of threads.
    pub tree: Ring,
    /// All other records. Each thread writes to one of these rings.
    pub calls: Vec<Ring>,
}

pub struct Drain<'a> {
    rings: Rings,
    helper: Helper,
    frames: Frames<'a>,
    observer: Observer,
    /// When the spool reached its limit.
    full_at: Option<u64>,
}

impl<'a> Drain<'a> {
    pub fn new(rings: Rings, helper: Helper, observer: Observer, spool: &'a SpoolWriter) -> Self {
        Self { rings, helper, observer, frames: Frames::new(spool), full_at: None }
    }

    /// Returns the time at which the spool reached its limit, if it did.
    pub fn end(self) -> Option<u64> {
        self.observer.finish(self.frames.spool);
        self.full_at
    }

    /// Runs until `stop` is signalled, and then reads what is left. Stops the recording if the spool is full or broken.
    pub fn run(&mut self, stop: &EventFd, remote: &Remote) -> Result<()> {
        const STOP: u64 = 1;
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        epoll.add(stop, EpollEvent::new(EpollFlags::EPOLLIN, STOP))?;
        for ring in self.rings.calls.iter().chain([&self.rings.tree]) {
            // Edge-triggered: the drain wakes when a probe asks for it, not whenever a ring has data.
            epoll.add(ring, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0))?;
        }
        let (mut events, mut written, mut busy) = ([EpollEvent::empty(); 64], Instant::now(), false);
        let longest = if self.observer.has_budget() { BUDGET_INTERVAL } else { FLUSH_INTERVAL };
        loop {
            let pause =
                if busy { Duration::ZERO } else { longest.min(FLUSH_INTERVAL.saturating_sub(written.elapsed())) };
            let ready = match epoll.wait(&mut events, pause.as_micros().div_ceil(1000) as u16) {
                Err(Errno::EINTR) => 0,
                ready => ready?,
            };
            if events[..ready].iter().any(|event| event.data() == STOP) {
                self.finish();
                return Ok(());
            }
            busy = self.drain_once(u64::MAX);
            self.observer.enforce_budget();
            if self.full_at.is_some() || self.frames.spool.failure().is_some() {
                remote.stop();
                self.write_all();
                return Ok(());
            }
            if written.elapsed() >= FLUSH_INTERVAL {
                let tallies = self.tallies();
                self.frames.tree.extend(tallies);
                self.write_all();
                written = Instant::now();
            }
        }
    }

    /// Processes that outlive the recording keep filling the rings, so each ring is read only up to the current time.
    fn finish(&mut self) {
        let mut tallies = self.tallies();
        let present = now();
        while self.drain_once(present) {}
        // A tally must come after the creation record of its thread.
        self.frames.tree.append(&mut tallies);
        self.write_all();
    }

    /// TALLY records, with what each thread has buffered and not yet sent to a ring. If the helper has gone there are
    /// none: the event loop reports that, and the rings can still be read.
    fn tallies(&self) -> Vec<u8> {
        self.helper.bytes(&Request::Tallies).unwrap_or_default()
    }

    fn write_all(&mut self) {
        self.observer.observe_tree(&self.frames.tree);
        self.frames.write_all();
    }

    /// Makes one pass over all rings. Returns whether any may have more records older than `until`.
    fn drain_once(&mut self, until: u64) -> bool {
        let mut more = false;
        for ring in &mut self.rings.calls {
            more |= take(ring, until, |first, records| match ThreadId(first.thread) {
                thread if first.kind == Kind::OFF_CPU => self.frames.add(Stream::OffCpu(thread), records),
                thread if self.observer.observe_calls(thread, records) => {
                    self.frames.add(Stream::Calls(thread), records)
                }
                _ => {}
            });
        }
        self.full_at = self.full_at.or(self.frames.is_full.then(now));
        let more = more && self.full_at.is_none();
        more | take(&mut self.rings.tree, until, |_, record| self.frames.tree.extend_from_slice(record))
    }
}

/// Passes the ring's next items to `add`. Returns whether it may have more that are older than `until`.
fn take(ring: &mut Ring, until: u64, mut add: impl FnMut(&Header, &[u8])) -> bool {
    let mut latest = 0;
    for _ in 0..MAX_ITEMS_PER_PASS {
        let Some(item) = ring.next() else { return false };
        let Some(Record { header, .. }) = Record::first(&item) else { continue };
        add(&header, &item);
        latest = header.time;
    }
    latest < until
}
