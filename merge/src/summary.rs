//! What the user is told about an archive.

use serde::{Deserialize, Serialize};
use std::{ops::AddAssign, time::Duration};

#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub ranks: usize,
    pub processes: usize,
    pub locations: usize,
    pub hosts: usize,
    /// Some hosts' spools are missing.
    pub is_partial: bool,
    /// How far any host's corrected clock may be from the first host's.
    pub clock_uncertainty: Option<Duration>,
    /// The archive's events other than samples.
    pub events: u64,
    pub samples: u64,
    pub duration: Duration,
    /// With `--last`: how long the recording had run before the archive begins.
    pub expired: Option<Duration>,
    /// Sorted by total time, longest first.
    pub calls: Vec<CallTotal>,
    pub losses: Vec<Loss>,
    pub dropped: Dropped,
    /// MPI calls that an exception or a jump left.
    pub escaped_calls: u64,
    /// Functions that were not seen to end, and were closed when their thread was next seen.
    pub inferred_ends: u64,
    /// Annotated regions that overlap others, and ends without a begin.
    pub misnested: u64,
    /// The functions whose probes `--budget` removed, with the time since the start.
    pub over_budget: Vec<(Duration, String)>,
    /// The location that waited longest for a processor.
    pub preemption: Option<Preemption>,
    pub migrations: u64,
    /// Empty unless a thread never left the MPI call that it was in at the attach. In that case every rank is listed.
    pub stuck: Vec<Stuck>,
    /// The ranks that called `MPI_Abort` or were killed by a signal, earliest first.
    pub deaths: Vec<(String, Option<i32>)>,
    /// If the job did not get through `MPI_Finalize`: what the recorder of each host has seen of a hang at its end.
    pub hang: Vec<serde_json::Value>,
    /// The share of the job's time that tracing has taken; `None` if that was not measured.
    pub overhead: Option<f64>,
    /// The part of `overhead` in which the job waited for rtrace.
    pub stalls: f64,
    /// The overhead is high, and comes mostly from uprobes on MPI calls.
    pub would_gain_from_fast: bool,
    /// The names and pids of the processes that were still running at the end.
    pub survivors: Vec<(String, u32)>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CallTotal {
    pub name: String,
    pub count: u64,
    pub time: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Preemption {
    pub location: String,
    pub time: Duration,
}

#[derive(Clone, Debug)]
pub struct Stuck {
    pub location: String,
    /// `None` for a rank that was not stuck in MPI.
    pub call: Option<rtrace_spool::Blocked>,
    pub comm: Option<String>,
    pub site: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    pub location: String,
    pub events: u64,
}

/// Counts the records that were left out of their regions because their other side or their contents are unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dropped {
    /// Sends and receives.
    pub messages: u64,
    /// Receives from any source that match more than one send.
    pub ambiguous: u64,
    pub collectives: u64,
    /// One-sided and file operations.
    pub accesses: u64,
}

impl AddAssign for Dropped {
    fn add_assign(&mut self, other: Self) {
        self.messages += other.messages;
        self.ambiguous += other.ambiguous;
        self.collectives += other.collectives;
        self.accesses += other.accesses;
    }
}

/// Joins the first few items with commas, and says how many more there are.
pub fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    const LISTED: usize = 8;
    let mut items = items.into_iter().fuse();
    let mut shown: Vec<String> = items.by_ref().take(LISTED).map(|item| item.to_string()).collect();
    shown.extend(Some(items.count()).filter(|&more| more > 0).map(|more| format!("and {more} more")));
    shown.join(", ")
}
