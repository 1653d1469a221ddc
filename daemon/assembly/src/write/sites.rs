//! The places from which one process calls MPI.

use super::{process::Stage, timeline::Counts};
use crate::{
    call::{Call, CallId},
    tree::Mapping,
};
use rtrace_otf2::{RegionRef, StringRef};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// One function, as it is called from one address.
pub struct Site {
    pub region: RegionRef,
    pub name: Option<StringRef>,
    /// No code comes or goes at that address during this time, so the name holds.
    holds: Range<u64>,
    pub calls: u64,
    pub time: u64,
}

pub struct Sites<'a> {
    stage: Stage<'a>,
    mappings: Vec<Mapping>,
    known: FxHashMap<(CallId, u64), Site>,
}

impl<'a> Sites<'a> {
    pub fn new(stage: Stage<'a>) -> Self {
        Self { stage, mappings: stage.job.source.tree.mappings(stage.process.index), known: FxHashMap::default() }
    }

    #[inline(always)]
    pub fn of(&mut self, call: &Call) -> &mut Site {
        let Self { stage, mappings, known } = self;
        let site = known.entry((call.id, call.caller)).or_insert_with(|| {
            let region = stage.refs.call_region(stage.process.host, call.id);
            Site { region, name: None, holds: 0..0, calls: 0, time: 0 }
        });
        if !site.holds.contains(&call.enter) {
            rename(site, stage, mappings, call);
        }
        site
    }

    /// Its place among all call sites.
    pub fn place(&self, caller: u64, time: u64) -> Option<usize> {
        place(&self.stage, &self.mappings, caller, time)
    }

    pub fn add_to(self, counts: &mut Counts) {
        let called = self.known.into_values().filter(|site| site.calls > 0);
        called.for_each(|site| counts.add(site.region, site.calls, site.time));
    }
}

#[cold]
fn rename(site: &mut Site, stage: &Stage<'_>, mappings: &[Mapping], call: &Call) {
    let there = mappings.iter().filter(|mapping| mapping.code.contains(&call.caller));
    let next_change = there.flat_map(|mapping| [mapping.since, mapping.until]).filter(|&time| time > call.enter).min();
    site.holds = call.enter..next_change.unwrap_or(u64::MAX);
    site.name =
        place(stage, mappings, call.caller, call.enter).map(|at| stage.refs.code.call_sites[stage.process.host][at]);
}

/// A mapping that was noted late serves if no other does.
fn place(stage: &Stage<'_>, mappings: &[Mapping], caller: u64, time: u64) -> Option<usize> {
    let mut mappings = mappings.iter().filter(|mapping| mapping.code.contains(&caller) && time < mapping.until);
    let mapping = mappings.clone().find(|mapping| mapping.since <= time).or_else(|| mappings.next_back())?;
    stage.host.functions.call_site_at.get(&(mapping.module, caller.wrapping_sub(mapping.bias))).copied()
}
