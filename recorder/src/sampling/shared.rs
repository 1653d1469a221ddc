//! What all of the sampler's threads have in common.

use super::{losses::Losses, modules::Modules, perf::PerfAccess, return_probes::SavedReturns, stacks::StackTable};
use crate::spool::SpoolWriter;
use parking_lot::Mutex;
use std::sync::atomic::AtomicU32;

pub struct Shared<'a> {
    pub spool: &'a SpoolWriter,
    /// The mean nanoseconds between two samples of a thread.
    pub period: u64,
    /// `None` if the kernel refuses perf events.
    pub perf: Option<PerfAccess>,
    /// `None` without eBPF.
    pub saved_returns: Option<SavedReturns>,
    pub modules: Mutex<Modules>,
    pub stacks: Mutex<StackTable>,
    /// The number of streams of samples.
    pub streams: AtomicU32,
    pub losses: Losses,
}
