//! The tree of the job's own functions. It leaves out the runtime's frames and all line numbers, and starts again inside
//! each OpenMP region, so that the same work is the same node on every thread.

use crate::trace::{Context, Function, NONE, Owner, Role, SampleKind, Stacks, Trace};
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

/// The libraries, and the function, whose callees are roots.
const OPENMP_RUNTIMES: [&str; 3] = ["libgomp", "libomp", "libiomp"];
const START_UP: &str = "__libc_start_main";

#[derive(Default)]
pub struct Node {
    pub is_inlined: bool,
    /// The sampled seconds of all threads in the function and its callees.
    pub seconds: f64,
    /// The function or a callee calls MPI, or waits for other threads.
    pub synchronises: bool,
}

pub struct CallTree<'a> {
    stacks: &'a Stacks,
    /// The key is the parent, which is a lower number or `NONE`, and the function.
    nodes: IndexMap<(u32, u32), Node, FxBuildHasher>,
    /// The node of each context, or `NONE` if the stack has only frames of the runtime.
    by_context: Vec<u32>,
    /// For each function, one that calls it; `None` if there are several.
    only_caller: FxHashMap<u32, Option<u32>>,
}

/// Stands for rtrace's own time where a node is expected. It is not in the tree.
pub const TRACER: u32 = NONE - 1;

impl<'a> CallTree<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        let stacks = &trace.definitions.stacks;
        let mut tree =
            Self { stacks, nodes: IndexMap::default(), by_context: vec![], only_caller: FxHashMap::default() };
        // For each context, the parent that a callee's node gets.
        let mut parents: Vec<u32> = vec![];
        for context in &stacks.contexts {
            let (function, caller) = (stacks.function(context), context.caller as usize);
            let (outer, parent) = (tree.by_context.get(caller).copied(), parents.get(caller).copied().unwrap_or(NONE));
            let node = (function.owner != Owner::Runtime).then(|| tree.add(parent, context));
            let starts_again = function.name.starts_with(START_UP)
                || OPENMP_RUNTIMES.iter().any(|name| function.module_name().starts_with(name));
            tree.by_context.push(node.or(outer).unwrap_or(NONE));
            parents.push(if starts_again { NONE } else { node.unwrap_or(parent) });
        }
        for sum in trace.summaries.iter().flat_map(|summary| &summary.samples) {
            let Some((_, node)) = tree.nodes.get_index_mut(tree.by_context[sum.context as usize] as usize) else {
                continue;
            };
            node.seconds += sum.seconds();
            node.synchronises |= sum.kind == SampleKind::Waiting
                || trace.mpi_call(sum.path).is_some()
                || trace.role(sum.path) == Role::TeamBarrier;
        }
        for number in (0..tree.nodes.len()).rev() {
            let (Node { seconds, synchronises, .. }, parent) = (&tree.nodes[number], tree.parent(number as u32));
            let (seconds, synchronises) = (*seconds, *synchronises);
            if let Some((_, parent)) = tree.nodes.get_index_mut(parent as usize) {
                (parent.seconds, parent.synchronises) = (parent.seconds + seconds, parent.synchronises || synchronises);
            }
        }
        tree
    }

    fn add(&mut self, parent: u32, context: &Context) -> u32 {
        if let Some((&(_, caller), _)) = self.nodes.get_index(parent as usize) {
            let known = self.only_caller.entry(context.function).or_insert(Some(caller));
            *known = known.filter(|&known| known == caller);
        }
        let entry = self.nodes.entry((parent, context.function));
        let number = entry.index() as u32;
        entry.or_default().is_inlined |= context.is_inlined;
        number
    }

    pub fn node_of(&self, context: u32) -> u32 {
        self.by_context[context as usize]
    }

    /// As `node_of`, but `TRACER` for a sample in rtrace itself, which is no fault of the function that it interrupts.
    pub fn node_to_blame(&self, context: u32) -> u32 {
        let function = self.stacks.function(&self.stacks.contexts[context as usize]);
        if function.owner == Owner::Runtime && function.name == "[rtrace]" { TRACER } else { self.node_of(context) }
    }

    pub fn node(&self, node: u32) -> &Node {
        &self.nodes[node as usize]
    }

    pub fn parent(&self, node: u32) -> u32 {
        self.nodes.get_index(node as usize).map_or(NONE, |(&(parent, _), _)| parent)
    }

    /// The node itself, then its parent, and so on. Nothing for `NONE`.
    pub fn outwards(&self, node: u32) -> impl Iterator<Item = u32> {
        let existing = |node: u32| Some(node).filter(|&node| node != NONE);
        std::iter::successors(existing(node), move |&node| existing(self.parent(node)))
    }

    fn function_number(&self, node: u32) -> u32 {
        self.nodes.get_index(node as usize).map_or(NONE, |(&(_, function), _)| function)
    }

    pub fn function(&self, node: u32) -> &'a Function {
        &self.stacks.functions[self.function_number(node) as usize]
    }

    /// Whether several functions call the node's function.
    pub fn is_shared(&self, node: u32) -> bool {
        self.only_caller.get(&self.function_number(node)) == Some(&None)
    }

    /// The functions' names, outermost first.
    pub fn names(&self, node: u32) -> Vec<String> {
        let mut names: Vec<_> = self.outwards(node).map(|node| self.function(node).name.clone()).collect();
        names.reverse();
        names
    }

    /// The frame of a stack from which the user would say that an MPI call is made. It lies outside the packages of a
    /// script, and outside a wrapper, which is a function that several others call. `None` if it is the direct caller.
    pub fn frame_behind_wrappers(&self, context: u32) -> Option<&'a Context> {
        let owner = |frame: &Context| self.stacks.function(frame).owner;
        let frames: Vec<_> = self.stacks.outwards(context).filter(|frame| owner(frame) != Owner::Runtime).collect();
        // The outermost two are the program's entry point and its main function, which tell nothing.
        let has_own_frame = frames.iter().rev().skip(2).any(|frame| owner(frame) == Owner::Program);
        let is_wrapper = |frame: &Context| {
            self.only_caller.get(&frame.function) == Some(&None) || has_own_frame && owner(frame) == Owner::Library
        };
        let in_script = frames.iter().position(|frame| owner(frame) == Owner::Script);
        in_script
            .or_else(|| frames.iter().position(|frame| !is_wrapper(frame)).filter(|&at| at > 0))
            .map(|at| frames[at])
    }
}
