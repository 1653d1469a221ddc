//! The places from which one process calls MPI.

use super::{process::Stage, timeline::Counts};
use crate::{
    call::{Call, CallId},
    tree::Mapping,
};
use indexmap::IndexMap;
use rtrace_otf2::{RegionRef, StringRef};
use rustc_hash::FxBuildHasher;
use std::ops::Range;

/// One function, as it is called from one address.
pub struct Site {
    pub region: RegionRef,
    pub name: Option<StringRef>,
    /// No code comes or goes at that address during this time, so the name holds.
    holds: Range<u64>,
    pub calls: u64,
    pub time: u64,
    /// The place of the one that followed it last time. In a loop, trying that is quicker than a lookup.
    next: usize,
}

pub struct Sites<'a> {
    stage: Stage<'a>,
    mappings: Vec<Mapping>,
    known: IndexMap<(CallId, u64), Site, FxBuildHasher>,
    last: usize,
}

impl<'a> Sites<'a> {
    pub fn new(stage: Stage<'a>) -> Self {
        Self {
            stage,
            mappings: stage.job.source.tree.mappings(stage.process.index),
            known: IndexMap::default(),
            last: 0,
        }
    }

    #[inline(always)]
    pub fn of(&mut self, call: &Call) -> &mut Site {
        let guess = self.known.get_index(self.last).map_or(0, |(_, last)| last.next);
        let is_right = self.known.get_index(guess).is_some_and(|(key, _)| *key == (call.id, call.caller));
        self.last = if is_right { guess } else { self.look_up(call) };
        let site = &mut self.known[self.last];
        if !site.holds.contains(&call.enter) {
            rename(site, &self.stage, &self.mappings, call);
        }
        site
    }

    fn look_up(&mut self, call: &Call) -> usize {
        let entry = self.known.entry((call.id, call.caller));
        let found = entry.index();
        entry.or_insert_with(|| {
            let region = self.stage.refs.call_region(self.stage.process.host, call.id);
            Site { region, name: None, holds: 0..0, calls: 0, time: 0, next: 0 }
        });
        self.known[self.last].next = found;
        found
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
