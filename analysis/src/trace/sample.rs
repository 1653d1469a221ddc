//! Call-stack samples.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SampleKind {
    Running,
    /// The thread slept for a reason of its own, such as a timer or a file.
    Blocked,
    /// The thread slept until another thread or process would act.
    Waiting,
}

impl SampleKind {
    pub const ALL: [Self; 3] = [Self::Running, Self::Blocked, Self::Waiting];

    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Blocked => "blocked",
            Self::Waiting => "waiting",
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Sample {
    pub time: i64,
    /// The nanoseconds before `time` that the sample stands for.
    pub length: i64,
    /// An index into `Stacks::contexts`.
    pub context: u32,
    /// The call path of the innermost region around the sample, or `NONE`.
    pub path: u32,
    pub kind: SampleKind,
}

impl Sample {
    pub fn seconds(&self) -> f64 {
        self.length as f64 / 1e9
    }
}

/// A thread's samples that have the same call path, stack and kind.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SampleSum {
    pub path: u32,
    pub context: u32,
    pub kind: SampleKind,
    pub count: u64,
    pub length: i64,
    /// In square seconds. Only the two ends of a run of samples in one function are uncertain, so each run adds one
    /// sample's variance.
    pub variance: f64,
}

impl SampleSum {
    pub fn seconds(&self) -> f64 {
        self.length as f64 / 1e9
    }
}
