//! What all of a process's locations are written from.

use super::registry::Registry;
use crate::{
    hosts::Host,
    job::Job,
    locations::Group,
    tree::{Process, Switch, Thread},
};

#[derive(Clone, Copy)]
pub struct ProcessContext<'a> {
    pub job: &'a Job<'a>,
    pub registry: &'a Registry,
    pub process: &'a Process,
    pub host: &'a Host,
    pub group: &'a Group,
    /// As `switches` returns them.
    pub switches: &'a [Switch],
}

impl<'a> ProcessContext<'a> {
    /// The thread of the process's `nth` location.
    pub fn thread(&self, nth: usize) -> &'a Thread {
        &self.process.threads[self.group.threads[nth]]
    }

    /// Whether the recording is on, not paused, at `time`.
    pub fn is_on(&self, time: u64) -> bool {
        self.switches[..self.switches.partition_point(|switch| switch.time <= time)]
            .last()
            .is_none_or(|switch| switch.on)
    }
}

/// The pauses and resumptions of the job and of the process that change the state, in order. The first may lie before
/// the process's creation.
pub fn switches(job: &Job<'_>, process: &Process) -> Vec<Switch> {
    let own = job.overviews[process.index.0].switches.iter().chain(&process.inherited_switch);
    let mut all: Vec<Switch> = job.input.tree.recording(process).switches.iter().chain(own).copied().collect();
    all.sort_unstable();
    let mut is_on = true;
    all.retain(|switch| std::mem::replace(&mut is_on, switch.on) != switch.on);
    all
}
