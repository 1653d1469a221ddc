//! Merges all threads' stacks into one tree.

use crate::model::{Frame, Process, State};
use indexmap::IndexMap;
use serde::Serialize;
use std::fmt::{self, Display, Formatter};

/// Deeper stacks lose their outer frames, since JSON parsers limit the nesting.
const MAX_DEPTH: usize = 48;

#[derive(Debug, Serialize)]
pub struct StackNode {
    #[serde(flatten)]
    pub frame: Frame,
    /// Sorted. In a job without MPI, these are process ids.
    pub ranks: Vec<u32>,
    pub threads: usize,
    /// All its threads are idle ones that have no frame of the program.
    #[serde(skip)]
    pub is_background: bool,
    /// The one with the fewest ranks comes first.
    pub callees: Vec<StackNode>,
}

struct Stack<'a> {
    rank: u32,
    frames: &'a [Frame],
    is_background: bool,
}

/// `processes` is sorted by the number that stands for each.
pub fn merge<'a>(processes: impl Iterator<Item = (u32, &'a Process)>) -> Vec<StackNode> {
    let threads = processes.flat_map(|(rank, process)| process.threads.iter().map(move |thread| (rank, thread)));
    let stacks = threads.map(|(rank, thread)| {
        let is_background = matches!(thread.state, State::Idle) && thread.stack.iter().all(|frame| frame.is_runtime);
        Stack { rank, frames: &thread.stack[thread.stack.len().saturating_sub(MAX_DEPTH)..], is_background }
    });
    nodes(stacks.collect())
}

fn nodes(stacks: Vec<Stack<'_>>) -> Vec<StackNode> {
    let mut groups = IndexMap::<&Frame, Vec<Stack<'_>>>::new();
    for stack in stacks {
        if let Some((first, frames)) = stack.frames.split_first() {
            groups.entry(first).or_default().push(Stack { frames, ..stack });
        }
    }
    let node = |(frame, stacks): (&Frame, Vec<Stack<'_>>)| {
        let mut ranks: Vec<_> = stacks.iter().map(|stack| stack.rank).collect();
        ranks.dedup();
        let (threads, is_background) = (stacks.len(), stacks.iter().all(|stack| stack.is_background));
        StackNode { frame: frame.clone(), ranks, threads, is_background, callees: nodes(stacks) }
    };
    let mut all: Vec<_> = groups.into_iter().map(node).collect();
    all.sort_by_key(|node| (node.is_background, node.ranks.len()));
    all
}

/// Such as `solve (grid.f90:17)`.
impl Display for Frame {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.function)?;
        match self.file.as_deref().and_then(|path| path.rsplit('/').next()).zip(self.line) {
            Some((file, line)) => write!(out, " ({file}:{line})"),
            None => Ok(()),
        }
    }
}
