//! The lines of a profile.

use serde::{Deserialize, Serialize};

/// One line of a profile, summed over all threads. Times are nanoseconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Total {
    pub subject: Subject,
    pub calls: u64,
    /// The number of regions that a full trace would have. It is less than `calls` where polls are folded.
    pub regions: u64,
    /// The number of those regions whose duration is zero.
    pub instants: u64,
    pub inclusive: u64,
    pub exclusive: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Call(u16),
    /// A bit for each polling function.
    Polls(u32),
    Function(u32),
    Region(String),
}
