//! The call sites of one process: for each, its region, its label and its totals.

use super::refs::Refs;
use crate::{
    call::{Call, CallId},
    output::{Counts, ProcessContext},
    tree::Mapping,
};
use indexmap::IndexMap;
use rtrace_otf2::{RegionRef, StringRef};
use rustc_hash::FxBuildHasher;
use std::ops::Range;

/// One MPI function, as called from one address.
pub struct Site {
    pub region: RegionRef,
    pub name: Option<StringRef>,
    /// The times for which `name` is valid, since no code is mapped or unmapped at the address in between.
    valid: Range<u64>,
    pub calls: u64,
    pub time: u64,
    /// The index of the site that followed this one last time. In a loop, trying that is faster than a lookup.
    next: usize,
}

pub struct Sites<'a> {
    context: ProcessContext<'a>,
    refs: &'a Refs,
    mappings: Vec<Mapping>,
    known: IndexMap<(CallId, u64), Site, FxBuildHasher>,
    last: usize,
}

impl<'a> Sites<'a> {
    pub fn new(context: ProcessContext<'a>, refs: &'a Refs) -> Self {
        Self {
            context,
            refs,
            mappings: context.job.input.tree.mappings(context.process.index),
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
        if !site.valid.contains(&call.enter) {
            rename(site, &self.context, self.refs, &self.mappings, call);
        }
        site
    }

    /// The site that `of` has last returned.
    #[inline(always)]
    pub fn current(&mut self) -> &mut Site {
        &mut self.known[self.last]
    }

    fn look_up(&mut self, call: &Call) -> usize {
        let entry = self.known.entry((call.id, call.caller));
        let found = entry.index();
        entry.or_insert_with(|| {
            let region = self.refs.call_regions[&(self.context.process.host, call.id)];
            Site { region, name: None, valid: 0..0, calls: 0, time: 0, next: 0 }
        });
        self.known[self.last].next = found;
        found
    }

    /// The index in `Functions::call_sites` of the return address `caller`.
    pub fn place(&self, caller: u64, time: u64) -> Option<usize> {
        place(&self.context, &self.mappings, caller, time)
    }

    pub fn add_to(self, counts: &mut Counts) {
        let called = self.known.into_values().filter(|site| site.calls > 0);
        called.for_each(|site| counts.add(site.region, site.calls, site.time));
    }
}

#[cold]
fn rename(site: &mut Site, context: &ProcessContext<'_>, refs: &Refs, mappings: &[Mapping], call: &Call) {
    let there = mappings.iter().filter(|mapping| mapping.code.contains(&call.caller));
    let next_change = there.flat_map(|mapping| [mapping.since, mapping.until]).filter(|&time| time > call.enter).min();
    site.valid = call.enter..next_change.unwrap_or(u64::MAX);
    site.name = place(context, mappings, call.caller, call.enter).map(|at| refs.call_sites[context.process.host][at]);
}

/// If no mapping was known at `time`, the earliest later one is used, since the recorder may note a mapping late.
fn place(context: &ProcessContext<'_>, mappings: &[Mapping], caller: u64, time: u64) -> Option<usize> {
    let mut mappings = mappings.iter().filter(|mapping| mapping.code.contains(&caller) && time < mapping.until);
    let mapping = mappings.clone().find(|mapping| mapping.since <= time).or_else(|| mappings.next_back())?;
    context.host.functions.call_site_at.get(&(mapping.module, caller.wrapping_sub(mapping.bias))).copied()
}
