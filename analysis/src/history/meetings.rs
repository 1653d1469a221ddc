//! The times from which a location may later be compared with others: when it last met each of them, and when it was last
//! synchronised with groups.

use std::cmp::Reverse;

const MAX_PARTNERS: usize = 32;
const MAX_GROUPS: usize = 16;

#[derive(Default)]
pub struct Meetings {
    /// The latest first, each with the other location.
    pairs: Vec<(i64, u32)>,
    groups: Vec<i64>,
}

impl Meetings {
    pub fn add_pairs(&mut self, new: impl DoubleEndedIterator<Item = (i64, u32)>) {
        // Most of a long list repeats a few partners, each in time order.
        let mut previous = None;
        self.pairs.extend(new.rev().filter(|&(_, partner)| previous.replace(partner) != Some(partner)));
        self.pairs.sort_unstable_by_key(|&(time, partner)| (partner, Reverse(time)));
        self.pairs.dedup_by_key(|&mut (_, partner)| partner);
        self.pairs.sort_unstable_by_key(|&pair| Reverse(pair));
        self.pairs.dedup_by_key(|&mut (time, _)| time);
        self.pairs.truncate(MAX_PARTNERS);
    }

    pub fn add_groups(&mut self, new: &[i64]) {
        self.groups.extend(&new[new.len().saturating_sub(MAX_GROUPS)..]);
        self.groups.drain(..self.groups.len().saturating_sub(MAX_GROUPS));
    }

    /// In time order.
    pub fn times(&self) -> Vec<i64> {
        let mut all: Vec<_> = self.pairs.iter().map(|&(time, _)| time).chain(self.groups.iter().copied()).collect();
        all.sort_unstable();
        all
    }
}
