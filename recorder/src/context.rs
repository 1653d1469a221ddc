//! What all parts of a running recording have access to.

use crate::{
    commands::Remote,
    options::Options,
    sampling::Sampler,
    spool::{SpoolWriter, Stalls},
    symbolizer::Symbolizer,
};
use nix::unistd::Pid;
use std::sync::mpsc::Sender;

#[derive(Clone, Copy)]
pub struct SessionContext<'a> {
    pub options: &'a Options,
    pub spool: &'a SpoolWriter,
    pub symbolizer: &'a Symbolizer,
    pub stalls: &'a Stalls,
    pub sampler: &'a Sampler,
    /// Tells the watchdog of each of the job's first processes.
    pub roots: &'a Sender<Pid>,
    /// Sends commands to the event loop.
    pub remote: &'a Remote,
}
