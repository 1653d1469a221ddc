//! The sampled time by call path: of all stacks from the top down, and of the stacks inside MPI calls.

use super::selection::{Selection, Sum};
use crate::{
    sampled::CallTree,
    trace::{NONE, Owner, Trace},
    units::longest_first,
};
use indexmap::IndexMap;
use serde::Serialize;

#[derive(Serialize)]
pub struct SampledPath {
    pub id: u32,
    pub parent: Option<u32>,
    pub name: String,
    pub is_inlined: bool,
    /// The number of samples behind `inclusive_seconds`.
    pub samples: u64,
    pub inclusive_seconds: f64,
    pub exclusive_seconds: f64,
    #[serde(skip)]
    pub is_runtime: bool,
}

#[derive(Serialize)]
pub struct SampledMpiCall {
    pub name: String,
    /// The functions outside MPI, outermost first.
    pub call_path: Vec<String>,
    /// The user's own frame, as `FUNCTION, FILE:LINE`, if a wrapper made the call.
    pub site: Option<String>,
    pub samples: u64,
    pub seconds: f64,
}

pub fn top_down(trace: &Trace, selection: &Selection) -> Vec<SampledPath> {
    let stacks = &trace.definitions.stacks;
    let mut sums = vec![[Sum::default(); 2]; stacks.contexts.len()];
    selection.all().for_each(|(context, sum)| sums[context as usize] = sums[context as usize].map(|known| known + sum));
    for (number, context) in stacks.contexts.iter().enumerate().rev() {
        let [inclusive, _] = sums[number];
        sums.get_mut(context.caller as usize).into_iter().for_each(|[outer, _]| *outer += inclusive);
    }
    let (mut paths, mut by_context) = (IndexMap::<_, SampledPath>::new(), vec![NONE; sums.len()]);
    for (number, (context, [inclusive, exclusive])) in stacks.contexts.iter().zip(sums).enumerate() {
        if inclusive.samples == 0 {
            continue;
        }
        let (parent, function) = (by_context.get(context.caller as usize).copied(), stacks.function(context));
        let id = paths.len() as u32;
        let path = paths.entry((parent, context.function)).or_insert_with(|| SampledPath {
            id,
            parent,
            name: function.name.clone(),
            is_inlined: context.is_inlined,
            samples: 0,
            inclusive_seconds: 0.0,
            exclusive_seconds: 0.0,
            is_runtime: function.owner == Owner::Runtime,
        });
        path.samples += inclusive.samples;
        path.inclusive_seconds += inclusive.seconds();
        path.exclusive_seconds += exclusive.seconds();
        by_context[number] = path.id;
    }
    paths.into_values().collect()
}

pub fn mpi_calls(trace: &Trace, tree: &CallTree<'_>) -> Vec<SampledMpiCall> {
    let mut by_context = IndexMap::<(u32, u32), Sum>::new();
    for sample in trace.selected().flat_map(|(_, summary)| &summary.samples) {
        let Some(call) = trace.mpi_call(sample.path) else { continue };
        *by_context.entry((trace.paths.get(call).region, sample.context)).or_default() += sample.into();
    }
    let mut sums = IndexMap::<_, Sum>::new();
    for ((region, context), sum) in by_context {
        let site = tree.frame_behind_wrappers(context).map(|frame| trace.definitions.stacks.site(frame));
        *sums.entry((region, tree.node_of(context), site)).or_default() += sum;
    }
    let describe = |((region, node, site), sum): ((u32, u32, Option<String>), Sum)| SampledMpiCall {
        name: trace.definitions.regions[region as usize].name.clone(),
        call_path: tree.names(node),
        site,
        samples: sum.samples,
        seconds: sum.seconds(),
    };
    let mut all: Vec<_> = sums.into_iter().map(describe).collect();
    longest_first(&mut all, |call| call.seconds);
    all
}
