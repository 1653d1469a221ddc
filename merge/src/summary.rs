//! What the user is told about an archive.

use std::{ops::AddAssign, time::Duration};

#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub ranks: usize,
    pub processes: usize,
    pub hosts: usize,
    /// Some hosts' spools are missing.
    pub is_partial: bool,
    /// How far their clocks may be from the first one's.
    pub clock_uncertainty: Option<Duration>,
    pub events: u64,
    pub duration: Duration,
    /// The longest in all comes first.
    pub calls: Vec<CallTotal>,
    pub losses: Vec<Loss>,
    pub dropped: Dropped,
    /// MPI calls that an exception or a jump left.
    pub escaped_calls: u64,
    /// Functions that were not seen to end, and were closed when their thread was next seen.
    pub inferred_ends: u64,
    /// Annotated regions that overlap others, and ends without a begin.
    pub misnested: u64,
    /// The functions whose probes the budget took out, and when.
    pub over_budget: Vec<(Duration, String)>,
    /// Of the location that waited longest for a processor.
    pub preemption: Option<Preemption>,
    pub migrations: u64,
    /// Empty unless a thread stayed in the call that it was found in. Then it has each rank.
    pub stuck: Vec<Stuck>,
    /// The locations that called `MPI_Abort` or were ended by a signal, the first first.
    pub deaths: Vec<(String, Option<i32>)>,
    /// The largest share of any thread's life that went to probes; `None` if their cost was not measured.
    pub overhead: Option<f64>,
    /// That is much, and goes mostly to uprobes on MPI calls.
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

/// Records that were left out of their regions, since their other side or their contents are unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dropped {
    /// Sends and receives.
    pub messages: u64,
    /// Receives from any source that several sends fit.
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

/// The first few, and how many more there are.
pub fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    const LISTED: usize = 8;
    let mut items = items.into_iter().fuse();
    let mut shown: Vec<String> = items.by_ref().take(LISTED).map(|item| item.to_string()).collect();
    shown.extend(Some(items.count()).filter(|&more| more > 0).map(|more| format!("and {more} more")));
    shown.join(", ")
}
