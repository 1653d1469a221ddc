//! The sampled time of each function, and where it was called from. Inlined code counts for the function around it.

use super::selection::{Selection, Sum};
use crate::{
    trace::{NONE, Owner, SampleKind, Trace},
    units::{longest_first, ratio},
};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Serialize)]
pub struct SampledFunction {
    pub name: String,
    /// The path of the program, library or script.
    pub module: String,
    pub source: Option<String>,
    /// The number of samples behind `exclusive`.
    pub samples: u64,
    pub exclusive: ThreadSpread,
    pub inclusive: ThreadSpread,
    /// The part of `exclusive` on a processor, and its share of all such time.
    pub running_seconds: f64,
    pub running_share: f64,
    /// The nearest callers outside the runtime, with their parts of `exclusive`.
    pub callers: Vec<Caller>,
}

#[derive(Serialize)]
pub struct Caller {
    pub name: String,
    pub seconds: f64,
}

/// A time in seconds: its sum, and its distribution over the sampled threads.
#[derive(Clone, Copy, Default, Serialize)]
pub struct ThreadSpread {
    pub seconds: f64,
    pub min: f64,
    pub mean: f64,
    pub max: f64,
    pub max_rank: u32,
    pub max_thread: u32,
    #[serde(skip)]
    threads: usize,
}

impl ThreadSpread {
    fn add(&mut self, (rank, thread): (u32, u32), seconds: f64) {
        self.min = if self.threads == 0 { seconds } else { self.min.min(seconds) };
        if seconds > self.max {
            (self.max, self.max_rank, self.max_thread) = (seconds, rank, thread);
        }
        (self.seconds, self.threads) = (self.seconds + seconds, self.threads + 1);
    }

    fn over(self, threads: usize) -> Self {
        Self { min: if self.threads < threads { 0.0 } else { self.min }, mean: self.seconds / threads as f64, ..self }
    }
}

#[derive(Default)]
struct Totals {
    own: Sum,
    exclusive: ThreadSpread,
    inclusive: ThreadSpread,
    callers: BTreeMap<u32, f64>,
}

pub fn compute(trace: &Trace, selection: &Selection, running_seconds: f64) -> Vec<SampledFunction> {
    let (stacks, mut all) = (&trace.definitions.stacks, BTreeMap::<u32, Totals>::new());
    for (location, sums) in &selection.threads {
        // The exclusive and the inclusive seconds, and the context that was last added to those.
        let mut own = FxHashMap::<u32, (f64, f64, u32)>::default();
        for (&context, &sum) in sums {
            let mut symbols = stacks.outwards(context).filter(|frame| !frame.is_inlined);
            for frame in symbols.clone() {
                let (_, inclusive, last) = own.entry(frame.function).or_insert((0.0, 0.0, NONE));
                *inclusive += if std::mem::replace(last, context) == context { 0.0 } else { sum.seconds() };
            }
            let Some(innermost) = symbols.next() else { continue };
            own.entry(innermost.function).and_modify(|(exclusive, ..)| *exclusive += sum.seconds());
            let totals = all.entry(innermost.function).or_default();
            totals.own += sum;
            if let Some(caller) = symbols.find(|frame| stacks.function(frame).owner != Owner::Runtime) {
                *totals.callers.entry(caller.function).or_default() += sum.seconds();
            }
        }
        let place = (trace.process(*location), trace.thread(*location));
        for (function, (exclusive, inclusive, _)) in own {
            let totals = all.entry(function).or_default();
            totals.exclusive.add(place, exclusive);
            totals.inclusive.add(place, inclusive);
        }
    }
    let describe = |(function, totals): (u32, Totals)| {
        let function = &stacks.functions[function as usize];
        let caller =
            |(caller, seconds): (u32, f64)| Caller { name: stacks.functions[caller as usize].name.clone(), seconds };
        let mut callers: Vec<_> = totals.callers.into_iter().map(caller).collect();
        longest_first(&mut callers, |caller| caller.seconds);
        SampledFunction {
            name: function.name.clone(),
            module: function.module.clone(),
            source: function.source.clone(),
            samples: totals.own.samples,
            exclusive: totals.exclusive.over(selection.threads.len()),
            inclusive: totals.inclusive.over(selection.threads.len()),
            running_seconds: totals.own.of(SampleKind::Running),
            running_share: ratio(totals.own.of(SampleKind::Running), running_seconds),
            callers,
        }
    };
    let mut functions: Vec<_> = all.into_iter().map(describe).collect();
    longest_first(&mut functions, |function| function.exclusive.seconds);
    functions
}
