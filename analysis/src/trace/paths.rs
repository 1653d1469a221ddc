//! The call tree. A call path is a region, the call path of its caller, and the call site.

use super::index::NONE;
use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CallPath {
    pub parent: u32,
    pub region: u32,
    /// The string id of the `Caller` attribute, or `NONE`.
    pub site: u32,
}

/// Numbers call paths in the order of insertion, so a parent's number is lower than its children's.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Paths(IndexSet<CallPath, FxBuildHasher>);

impl Paths {
    #[inline]
    pub fn add(&mut self, path: CallPath) -> u32 {
        self.0.get_index_of(&path).unwrap_or_else(|| self.0.insert_full(path).0) as u32
    }

    #[inline]
    pub fn find(&self, path: CallPath) -> Option<u32> {
        self.0.get_index_of(&path).map(|number| number as u32)
    }

    #[inline]
    pub fn get(&self, path: u32) -> CallPath {
        self.0[path as usize]
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The path itself, then its parent, and so on up to the root. Nothing for `NONE`.
    pub fn outwards(&self, path: u32) -> impl Iterator<Item = u32> {
        let existing = |path: u32| Some(path).filter(|&path| path != NONE);
        std::iter::successors(existing(path), move |&path| existing(self.get(path).parent))
    }

    /// The depth of each path. A root has depth 0.
    pub fn depths(&self) -> Vec<u32> {
        let mut depths: Vec<u32> = vec![];
        self.0.iter().for_each(|path| depths.push(depths.get(path.parent as usize).map_or(0, |depth| depth + 1)));
        depths
    }

    /// Adds the paths of `other`, and returns the number that each of them has in this tree.
    pub fn merge(&mut self, other: &Self) -> Vec<u32> {
        let mut numbers = vec![];
        for &path in &other.0 {
            let parent = numbers.get(path.parent as usize).copied().unwrap_or(NONE);
            numbers.push(self.add(CallPath { parent, ..path }));
        }
        numbers
    }
}
