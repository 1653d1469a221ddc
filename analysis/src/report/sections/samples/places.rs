//! The sampled time by source line and by library.

use super::selection::{Selection, Sum};
use crate::{
    trace::{NONE, Owner, SampleKind, Trace},
    units::longest_first,
};
use serde::Serialize;
use std::collections::BTreeMap;

/// A line's time includes that of the runtime's functions that it calls, and of packages if it is a script's.
#[derive(Serialize)]
pub struct SampledLine {
    pub source: String,
    pub function: String,
    pub samples: u64,
    pub seconds: f64,
}

#[derive(Serialize)]
pub struct SampledLibrary {
    pub path: String,
    pub samples: u64,
    pub seconds: f64,
    /// The running time in its functions that have no symbol.
    pub unnamed_seconds: f64,
    #[serde(skip)]
    pub is_runtime: bool,
}

pub fn lines(trace: &Trace, selection: &Selection) -> Vec<SampledLine> {
    let (stacks, mut sums) = (&trace.definitions.stacks, BTreeMap::<(u32, u32), Sum>::new());
    for (context, sum) in selection.all() {
        let mut frames = stacks.outwards(context);
        let in_script = frames.clone().find(|frame| stacks.function(frame).owner == Owner::Script);
        let frame = in_script.or_else(|| frames.find(|frame| stacks.function(frame).owner != Owner::Runtime));
        if let Some(frame) = frame.filter(|frame| frame.line != NONE) {
            *sums.entry((frame.line, frame.function)).or_default() += sum;
        }
    }
    let describe = |((line, function), sum): ((u32, u32), Sum)| {
        let (file, line) = &stacks.lines[line as usize];
        let function = stacks.functions[function as usize].name.clone();
        SampledLine { source: format!("{file}:{line}"), function, samples: sum.samples, seconds: sum.seconds() }
    };
    let mut all: Vec<_> = sums.into_iter().map(describe).collect();
    longest_first(&mut all, |line| line.seconds);
    all
}

pub fn libraries(trace: &Trace, selection: &Selection) -> Vec<SampledLibrary> {
    let (stacks, mut by_path) = (&trace.definitions.stacks, BTreeMap::new());
    for (context, sum) in selection.all() {
        let Some(function) = stacks.functions.get(stacks.symbol(context) as usize) else { continue };
        let path = if function.module.is_empty() { &function.name } else { &function.module };
        let library = by_path.entry(path).or_insert_with(|| SampledLibrary {
            path: path.clone(),
            samples: 0,
            seconds: 0.0,
            unnamed_seconds: 0.0,
            is_runtime: function.owner == Owner::Runtime,
        });
        library.samples += sum.samples;
        library.seconds += sum.seconds();
        library.unnamed_seconds += if function.is_unnamed() { sum.of(SampleKind::Running) } else { 0.0 };
    }
    let mut all: Vec<_> = by_path.into_values().collect();
    longest_first(&mut all, |library| library.seconds);
    all
}
