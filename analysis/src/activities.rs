//! Activities: call paths in a form that can be compared between threads.
//!
//! - An activity starts at its outermost parallel region, because only a team's primary thread has the regions around that.
//! - All that happens inside an MPI call or a barrier belongs to that call.
//! - The time that a function sleeps, or spends on files or in OpenMP's loops and critical sections, belongs to it.

use crate::trace::{CallPath, NONE, Paths, RegionKind, Role, Trace};

/// The activity of the time outside all regions.
pub const UNTRACED: u32 = 0;

#[derive(Clone, Copy, Default)]
struct Context {
    activity: u32,
    is_in_mpi: bool,
    is_in_parallel: bool,
}

/// The methods take call paths, which may be `NONE`.
pub struct Activities {
    by_path: Vec<Context>,
    count: usize,
}

impl Activities {
    pub fn new(trace: &Trace) -> Self {
        let mut activities = Paths::default();
        activities.add(CallPath { parent: NONE, region: NONE, site: NONE });
        let mut by_path: Vec<Context> = vec![];
        for number in 0..trace.paths.count() as u32 {
            let (path, region) = (trace.paths.get(number), trace.region(number));
            let outer = by_path.get(path.parent as usize).copied().unwrap_or_default();
            let is_parallel = region.role == Role::Parallel;
            let parent = if is_parallel && !outer.is_in_parallel { UNTRACED } else { outer.activity };
            // A barrier may run tasks, which are activities of their own.
            let is_off_cpu = matches!(region.role, Role::Preempted | Role::Blocked);
            let is_in_barrier = is_off_cpu && trace.role(path.parent).waits_for_threads();
            let is_callers = matches!(region.role, Role::Blocked | Role::Construct) || region.kind == RegionKind::Io;
            by_path.push(match outer.is_in_mpi || is_in_barrier || is_callers {
                true => outer,
                false => Context {
                    activity: activities.add(CallPath { parent, ..path }),
                    is_in_mpi: region.kind.communicates(),
                    is_in_parallel: outer.is_in_parallel || is_parallel,
                },
            });
        }
        Self { by_path, count: activities.count() }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    #[inline]
    pub fn of_path(&self, path: u32) -> u32 {
        self.by_path.get(path as usize).map_or(UNTRACED, |context| context.activity)
    }

    #[inline]
    pub fn is_in_mpi(&self, path: u32) -> bool {
        self.by_path.get(path as usize).is_some_and(|context| context.is_in_mpi)
    }

    pub fn is_in_parallel(&self, path: u32) -> bool {
        self.by_path.get(path as usize).is_some_and(|context| context.is_in_parallel)
    }
}
