//! The definitions that Perfetto's samples refer to. An id is an index plus one, since 0 means none.

use super::schema::{Frame, Interned, Mapping, Name, Stack};
use crate::trace::Trace;
use indexmap::IndexSet;
use std::collections::BTreeSet;

pub fn interned(trace: &Trace) -> Interned {
    let (stacks, mut modules, mut interned) = (&trace.definitions.stacks, IndexSet::new(), Interned::default());
    for (id, function) in (1..).zip(&stacks.functions) {
        let mapping = modules.insert_full(function.module.trim_start_matches('/')).0 as u64 + 1;
        interned.function_names.push(Name { id, text: function.name.clone() });
        interned.frames.push(Frame { id, function_name: id, mapping, address: id });
    }
    for (id, path) in (1..).zip(modules) {
        interned.mapping_paths.push(Name { id, text: path.into() });
        interned.mappings.push(Mapping { id, path: id });
    }
    let sampled: BTreeSet<_> =
        trace.selected().flat_map(|(_, own)| &own.samples).map(|sample| sample.context).collect();
    for context in sampled {
        let mut frames: Vec<_> = stacks.outwards(context).map(|frame| u64::from(frame.function) + 1).collect();
        frames.reverse();
        interned.stacks.push(Stack { id: u64::from(context) + 1, frames });
    }
    interned
}
