//! Calls on files, and the sums over them.

use super::span::Visit;
use serde::{Deserialize, Serialize};

/// A file as one interface sees it. Both are ids of strings, or `NONE`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct File {
    pub name: u32,
    /// Such as `POSIX` or `MPI-IO`.
    pub interface: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Access {
    Read,
    Write,
    Sync,
    Open,
    /// A close, a seek, a `stat` or the like.
    Other,
}

impl Access {
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Sync => "sync",
            Self::Open => "open",
            Self::Other => "other",
        }
    }
}

#[derive(Clone, Copy)]
pub struct FileCall {
    pub visit: Visit,
    pub file: File,
    pub access: Access,
    pub bytes: u64,
    /// It lies inside an MPI call, or inside another call on a file.
    pub is_inner: bool,
    /// It completes a non-blocking operation that an earlier call has begun.
    pub is_completion: bool,
}

impl FileCall {
    /// A transfer of less than a page costs about as much as an empty one.
    pub const SMALL_BYTES: u64 = 4096;
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FileKey {
    pub file: File,
    pub access: Access,
    pub is_small: bool,
    pub is_inner: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FileSum {
    pub calls: u64,
    pub bytes: u64,
    pub time: i64,
    pub longest: Visit,
    /// The sampled stacks from which the calls were made, each with its nanoseconds.
    pub stacks: Vec<(u32, i64)>,
}

impl FileSum {
    pub fn add(&mut self, other: Self) {
        (self.calls, self.bytes) = (self.calls + other.calls, self.bytes.saturating_add(other.bytes));
        self.time = self.time.saturating_add(other.time);
        if other.longest.length() > self.longest.length() {
            self.longest = other.longest;
        }
        for (context, time) in other.stacks {
            match self.stacks.iter_mut().find(|(known, _)| *known == context) {
                Some((_, sum)) => *sum += time,
                None => self.stacks.push((context, time)),
            }
        }
    }
}
