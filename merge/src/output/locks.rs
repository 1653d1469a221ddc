//! Says which lock a thread has waited for, and which thread has held it.

use super::registry::Registry;
use anyhow::Result;
use rtrace_otf2::{AttributeRef, Events, Type};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// A wait that spans more releases than this is charged by the latest ones.
const KEPT_RELEASES: usize = 64;

#[derive(Clone, Copy)]
pub struct LockAttributes {
    lock: AttributeRef,
    holder: AttributeRef,
}

impl LockAttributes {
    pub fn define(registry: &mut Registry) -> Self {
        let lock = registry.add_attribute("Lock", "The address of the lock that the thread waits for", Type::UINT64);
        let holder = registry.add_attribute("Holder", "The number of the thread that holds the lock", Type::UINT64);
        Self { lock, holder }
    }

    /// `holder` is the number of a location within the process.
    pub fn of(self, address: u64, holder: Option<usize>) -> impl Iterator<Item = (AttributeRef, u64)> {
        [(self.lock, address)].into_iter().chain(holder.map(|holder| (self.holder, holder as u64)))
    }

    /// Adds them to the next event.
    pub fn add(self, events: &mut Events<'_>, address: u64, holder: Option<usize>) -> Result<()> {
        Ok(self.of(address, holder).try_for_each(|(attribute, value)| events.attribute(attribute, value))?)
    }
}

/// The latest releases of one lock, each with its time and its location.
#[derive(Default)]
pub struct Releases(VecDeque<(u64, usize)>);

impl Releases {
    #[inline]
    pub fn add(&mut self, time: u64, nth: usize) {
        if self.0.len() == KEPT_RELEASES {
            self.0.pop_front();
        }
        self.0.push_back((time, nth));
    }

    /// The location that has held the lock longest since `start`, if any has released it since.
    #[inline]
    pub fn holder_since(&self, start: u64) -> Option<usize> {
        self.0.back().filter(|&&(time, _)| time > start)?;
        let (mut held, mut since) = (FxHashMap::<usize, u64>::default(), start);
        for &(time, nth) in self.0.iter().skip_while(|&&(time, _)| time <= start) {
            *held.entry(nth).or_default() += time.saturating_sub(std::mem::replace(&mut since, time));
        }
        held.into_iter().max_by_key(|&(nth, time)| (time, nth)).map(|(nth, _)| nth)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_charged_to_the_thread_that_held_the_lock_longest_during_it() {
        let mut releases = Releases::default();
        [(100, 1), (110, 2), (150, 3), (160, 2)].into_iter().for_each(|(time, nth)| releases.add(time, nth));
        assert_eq!([0, 95, 140, 160].map(|start| releases.holder_since(start)), [Some(1), Some(3), Some(3), None]);
    }
}
