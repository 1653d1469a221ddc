//! Divides the traced processes among the processes that merge them.

use crate::{input::Input, tree::Process};
use rtrace_parallel::World;

pub struct Division<'a> {
    pub world: &'a World,
    /// By `ProcessIndex`: which process of the world does the work, and whether that is this one. Each has a run of
    /// consecutive ones.
    pub owners: Vec<usize>,
    pub is_own: Vec<bool>,
}

impl<'a> Division<'a> {
    pub fn new(world: &'a World, input: &Input<'_>) -> Self {
        let bytes = |process: &Process| {
            let frames = process.threads.iter().flat_map(|thread| input.host(process).spool.calls(thread.id));
            frames.map(|frame| frame.bytes()).sum()
        };
        let owners = world.divide(input.tree.processes.iter().map(bytes));
        Self { world, is_own: owners.iter().map(|&owner| owner == world.rank()).collect(), owners }
    }
}
