//! What every stage of the merge reads: the spools and the process tree.

use crate::{
    clock::ATTACHED_SKEW,
    hosts::{self, Host},
    tree::{Process, Tree},
};
use anyhow::Result;
use rtrace_spool::{Metadata, checkpoint::ProcessState};
use std::{
    path::PathBuf,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

/// How many times the merge reads each thread's events.
const PASSES: u64 = 2;

pub struct Input<'a> {
    pub hosts: Vec<Host>,
    pub tree: Tree,
    /// The spools are copies from a job that is still being recorded.
    pub is_snapshot: bool,
    bytes_read: AtomicU64,
    bytes_to_read: u64,
    progress: &'a (dyn Fn(f64) + Sync),
}

impl<'a> Input<'a> {
    pub fn open(spools: &[PathBuf], progress: &'a (dyn Fn(f64) + Sync)) -> Result<Self> {
        let hosts = hosts::open(spools)?;
        let tree = Tree::read(&hosts)?;
        let input = Self::new(hosts, tree, progress);
        let (hosts, processes, bytes) = (input.hosts.len(), input.tree.processes.len(), input.bytes_to_read / PASSES);
        tracing::info!(hosts, processes, bytes, "read the spools' process trees");
        Ok(input)
    }

    pub fn new(hosts: Vec<Host>, tree: Tree, progress: &'a (dyn Fn(f64) + Sync)) -> Self {
        let frames = hosts.iter().flat_map(|Host { spool, .. }| spool.callers().flat_map(|thread| spool.calls(thread)));
        let bytes_to_read = PASSES * frames.map(|frame| frame.bytes()).sum::<u64>();
        Self { hosts, tree, is_snapshot: false, bytes_read: AtomicU64::new(0), bytes_to_read, progress }
    }

    pub fn host(&self, process: &Process) -> &Host {
        &self.hosts[process.host]
    }

    /// What a checkpoint of `--last` has on the process's MPI calls.
    pub fn expired(&self, process: &Process) -> Option<&ProcessState> {
        self.host(process).checkpoint()?.processes.iter().find(|state| state.process == process.threads[0].id.0)
    }

    /// After an attach: how far two hosts' dates may differ, in nanoseconds.
    pub fn skew(&self) -> u64 {
        let error = self.hosts.iter().map(|host| host.wall_error).max().unwrap_or(0);
        error.min(1 << 60).saturating_mul(2).max(ATTACHED_SKEW)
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
