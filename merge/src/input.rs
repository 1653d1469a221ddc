//! What every stage of the merge reads: the spools and the process tree.

use crate::{
    hosts::{self, Host},
    tree::{Process, Tree},
};
use anyhow::Result;
use rtrace_spool::Metadata;
use std::{
    path::PathBuf,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

/// How many times the merge reads each thread's events.
const PASSES: u64 = 2;

pub struct Input<'a> {
    pub hosts: Vec<Host>,
    pub tree: Tree,
    bytes_read: AtomicU64,
    bytes_to_read: u64,
    progress: &'a (dyn Fn(f64) + Sync),
}

impl<'a> Input<'a> {
    pub fn open(spools: &[PathBuf], progress: &'a (dyn Fn(f64) + Sync)) -> Result<Self> {
        let hosts = hosts::open(spools)?;
        let frames = hosts.iter().flat_map(|Host { spool, .. }| spool.callers().flat_map(|thread| spool.calls(thread)));
        let (bytes, tree) = (frames.map(|frame| frame.bytes()).sum::<u64>(), Tree::read(&hosts)?);
        tracing::info!(hosts = hosts.len(), processes = tree.processes.len(), bytes, "read the spools' process trees");
        Ok(Self { hosts, tree, bytes_read: AtomicU64::new(0), bytes_to_read: PASSES * bytes, progress })
    }

    pub fn host(&self, process: &Process) -> &Host {
        &self.hosts[process.host]
    }

    /// The metadata of all hosts.
    pub fn metadata(&self) -> impl Iterator<Item = &Metadata> {
        self.hosts.iter().flat_map(|host| &host.spool.metadata)
    }

    /// Reports the progress after `bytes` more of events have been read.
    pub fn advance(&self, bytes: u64) {
        let read = self.bytes_read.fetch_add(bytes, Relaxed) + bytes;
        (self.progress)((read as f64 / self.bytes_to_read as f64).min(1.0));
    }
}
