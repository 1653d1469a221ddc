//! The recorder's side of the in-process probes: it tells each process which calls to redirect, and drains the threads'
//! thread buffers. None of it needs privilege.

mod census;
mod control_block;
mod door;
mod drain;
mod exits;
mod failures;
mod library;
mod memory;
mod tables;
mod thread_buffer;

pub use control_block::ControlBlock;
pub use library::{Preload, is_own, is_preloaded};

use crate::{journal::Journal, namer::Newsdesk, orders::Remote, recorder::Options};
use anyhow::{Context, Result};
use census::Census;
use door::{Door, Reception};
use failures::Failures;
use nix::{sys::eventfd::EventFd, unistd::Pid};
use rtrace_daemon::join;
use std::{
    os::fd::OwnedFd,
    sync::{Arc, mpsc::channel},
    thread,
};
use tables::Tables;

const RING_BYTES: u32 = 2 << 20;

pub struct Fast {
    door: Door,
    pub control_block: Arc<ControlBlock>,
    /// Absent without eBPF.
    marks: Option<OwnedFd>,
}

/// What the threads that serve the job have in common.
#[derive(Clone, Copy)]
pub struct Stage<'a> {
    pub options: &'a Options,
    pub journal: &'a Journal,
    pub namer: &'a Newsdesk,
    pub remote: &'a Remote,
}

pub struct Served {
    pub has_seen_calls: bool,
    /// When the spool reached its limit.
    pub cut: Option<u64>,
}

impl Fast {
    pub fn new(marks: Option<OwnedFd>) -> Result<Self> {
        let open = || anyhow::Ok(Self { door: Door::open()?, control_block: Arc::new(ControlBlock::new()?), marks });
        open().context("cannot prepare the in-process probes")
    }

    pub fn address(&self) -> String {
        self.door.address()
    }

    /// Serves the descendants of `job` for as long as `meanwhile` runs.
    pub fn serve<T>(self, job: Pid, stage: Stage<'_>, meanwhile: impl FnOnce() -> T) -> Result<(T, Served)> {
        let (stop, (thread_buffers, arrivals)) = (EventFd::new()?, channel());
        let (control_block, marks) = (&*self.control_block, self.marks.as_ref());
        let ring_bytes = stage.options.ring_bytes.unwrap_or(RING_BYTES).max(memory::MIN_RING_BYTES);
        thread::scope(|scope| {
            let received = scope.spawn(|| {
                let (census, tables) = (Census::new(job, marks.is_none(), stage), Tables::new(stage));
                let failures = Failures::default();
                self.door.serve(
                    Reception { census, tables, failures, control_block, marks, ring_bytes, thread_buffers, stage },
                    &stop,
                )
            });
            let drained = scope.spawn(move || Ok(drain::run(control_block, &arrivals, stage)));
            let outcome = meanwhile();
            _ = stop.write(1);
            let received = join(received);
            control_block.stop();
            received.and(join(drained)).map(|served| (outcome, served))
        })
    }
}
