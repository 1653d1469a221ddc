//! Hardware breakpoints on a thread. They show what a look cannot: that a call has returned, or that a thread which is
//! mostly asleep polls in between.

use super::capture::take_sample;
use crate::{arch::FIRST_ARGUMENTS, sampling::PerfRing};

/// Dropping it removes the breakpoint.
pub struct Breakpoint(PerfRing);

impl Breakpoint {
    /// It traps once at most. `None` if perf events are forbidden, or a debugger has the thread's breakpoints.
    pub fn set(tid: u32, address: u64) -> Option<Self> {
        PerfRing::for_breakpoint(tid, address, 1).ok().map(Self)
    }

    pub fn is_hit(&self) -> bool {
        self.0.count() > 0
    }

    /// For a breakpoint at the start of a function: the first arguments of the call that has hit it.
    pub fn arguments(&mut self) -> Option<[Option<u64>; FIRST_ARGUMENTS.len()]> {
        take_sample(&mut self.0).map(|capture| FIRST_ARGUMENTS.map(|number| capture.registers[number]))
    }
}
