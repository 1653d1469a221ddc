//! One entry of the root causes.

use crate::{
    report::Place,
    sampled::CallTree,
    trace::{NONE, Trace},
};
use serde::Serialize;

/// One piece of code on one thread.
#[derive(Default, Serialize)]
pub struct RootCause {
    pub rank: u32,
    /// The index of the thread, or of the stream of a GPU, in its process.
    pub thread: u32,
    /// `None` for code that has neither a region nor samples, which is known only by the call that follows it.
    pub function: Option<String>,
    /// The callee that has most of the extra time, according to the samples.
    pub mostly_in: Option<String>,
    pub call_path: Vec<String>,
    /// Where `function` is defined, as `FILE:LINE`.
    pub source: Option<String>,
    /// The waiting that it causes, summed over ranks and threads.
    pub seconds: f64,
    /// The part of `seconds` in which others waited for this thread itself, and not for a thread that it had delayed.
    pub direct_seconds: f64,
    /// The call to which the thread came late most, with its enclosing regions, and its call site.
    pub late_call_path: Vec<String>,
    pub late_call_site: Option<String>,
    /// The calls in which the others waited directly, the costliest first.
    pub waiting_in: Vec<String>,
    /// The stack in which they waited most, according to the samples, outermost function first.
    pub waiting_call_path: Vec<String>,
    /// The user's own frame in that stack, as `FUNCTION, FILE:LINE`, if a wrapper made the call.
    pub waiting_site: Option<String>,
    /// How much longer the code takes on this thread than on the others on average.
    pub extra_seconds: f64,
    /// How much shorter the run would be at best if all shared this code evenly. It is the same for all its threads.
    pub gain_seconds: f64,
    /// Most of the waiting is that of OpenMP threads that are idle while the code runs.
    pub is_serial: bool,
    /// The interval in which it has caused the most waiting at once.
    pub place: Place,
    /// The code is an MPI call, whose time other threads could not share.
    #[serde(skip)]
    pub is_mpi: bool,
    /// Most of the waiting is for a lock that the thread holds.
    #[serde(skip)]
    pub is_lock: bool,
    #[serde(skip)]
    pub(crate) gpu_part: Option<GpuPart>,
    /// The same for all root causes with the same code.
    #[serde(skip)]
    pub code: Code,
    /// Such as "rank 3, thread 1".
    #[serde(skip)]
    pub location: String,
}

/// What a root cause has to do with a GPU.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GpuPart {
    Kernel,
    Copy,
    /// The time from a launch until the stream begins its work.
    Latency,
    /// It is the host's code, and most of the waiting is that of a GPU without work.
    Starves,
}

/// An activity, or a sampled function in it. Code that has neither a region nor samples is told apart by the call path
/// that it leads to.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Code {
    pub(super) activity: u32,
    /// A node of the call tree, or `NONE`.
    pub(super) node: u32,
    pub(super) next_call: u32,
}

impl RootCause {
    /// Has only what follows from the location and from the sampled functions. `hottest` is a node, or `NONE`.
    pub(super) fn new(trace: &Trace, tree: &CallTree<'_>, location: u32, code: Code, hottest: u32) -> Self {
        let rank = trace.process(location);
        let function = |node: u32| (node != NONE).then(|| tree.function(node));
        Self {
            rank,
            thread: trace.thread(location),
            function: function(code.node).map(|function| function.name.clone()),
            mostly_in: function(hottest).filter(|_| hottest != code.node).map(|function| function.name.clone()),
            call_path: tree.names(code.node),
            source: function(code.node).and_then(|function| function.source.clone()),
            code,
            location: trace.definitions.location_name(location),
            ..Self::default()
        }
    }

    /// `context` is the stack in which the others wait, or `NONE`.
    pub(super) fn waited_for_in(self, trace: &Trace, tree: &CallTree<'_>, context: u32) -> Self {
        if context == NONE {
            return self;
        }
        let waiting_site = tree.frame_behind_wrappers(context).map(|frame| trace.definitions.stacks.site(frame));
        Self { waiting_call_path: tree.names(tree.node_of(context)), waiting_site, ..self }
    }
}
