//! All that a recorder can ask of its helper, and what it is told. Structs of the probes travel as their bytes.

use serde::{Deserialize, Serialize};

/// Both sides must have the same probes, and so the same release.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The first message. The answer is `Reply::Opened`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Opening {
    pub version: String,
    /// The recorder's id, as it knows it.
    pub pid: u32,
    /// The size of each ring: a power of two, of a page or more.
    pub ring_bytes: Option<u32>,
    pub sched: bool,
    /// An empty list asks for the defaults.
    pub metrics: Option<Vec<String>>,
    pub starts_paused: bool,
    pub has_budget: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// It comes with a pidfd for each process whose tree is wanted. They stay stopped until `Done`. After that, a
    /// launch may be repeated.
    Attach {
        is_launch: bool,
    },
    /// It comes with the file. Without a process, which root alone may leave out, it is for all that map the file.
    Link {
        program: Program,
        on_return: bool,
        pid: Option<i32>,
        sites: Vec<Site>,
    },
    /// It has an answer if it is to `wait`.
    Close {
        links: Vec<u64>,
        wait: bool,
    },
    Tallies,
    Counters,
    /// It has an answer, so that the recorder knows from when it holds.
    Switch {
        is_paused: bool,
        time: u64,
    },
    /// Takes out all probes and lets the job go.
    Leave,
    // The others have no answer.
    Set(Setting),
    /// Lets go of a process, if it is held. `last` is its thread that waits for the answer to the present `Notice` or
    /// `Executed`, and runs again once those that it may attach to are free.
    Release {
        pid: i32,
        last: Option<i32>,
    },
    /// The last event has been dealt with.
    Done,
    /// No more holds are wanted. `Event::Finished` follows, after a moment for the job's last processes if that `lingers`.
    Stop {
        lingers: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Program {
    Enter,
    Leave,
    /// The one for functions and annotations.
    Site,
    Runtime,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Site {
    pub file_offset: u64,
    pub cookie: u64,
    /// The offset of a USDT probe's counter, which the kernel raises while the probe is in; else 0.
    pub semaphore: u64,
}

impl Site {
    pub fn new(file_offset: u64, cookie: u64) -> Self {
        Self { file_offset, cookie, semaphore: 0 }
    }
}

/// None of these has a say in who is traced.
#[derive(Debug, Serialize, Deserialize)]
pub enum Setting {
    Plan {
        call: u16,
        plan: Vec<u8>,
    },
    Library {
        id: u16,
        library: Vec<u8>,
    },
    ClearFile(Vec<u8>),
    UnclearFiles,
    Hazards(u8),
    HasSwitches,
    FollowsWaits,
    UcxReceive {
        offset_in_page: u32,
        depth: u32,
    },
    Watch {
        pid: i32,
        address: u64,
        has_probe: Option<bool>,
    },
    BindingFrames(Vec<(u64, u64)>),
    /// Empty for none.
    Bindings {
        pid: i32,
        bindings: Vec<u8>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// It comes with the socket for events, the map of holds, the ring of the process tree and the other rings.
    Opened(Opened),
    Attached {
        threads: Vec<Thread>,
        refusals: Vec<String>,
    },
    /// `None` if the process has ended.
    Linked(Option<u64>),
    Bytes(Vec<u8>),
    Done,
    Refused(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Opened {
    pub metrics: Vec<MetricSlot>,
    /// Defaults that the machine lacks.
    pub missing_metrics: Vec<String>,
    pub cost: Result<Cost, String>,
    pub filters_by_process: bool,
    pub has_single_probes: bool,
    /// The probes cannot take page faults.
    pub is_plain: bool,
}

/// A metric that is recorded, and its place in a METRICS record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MetricSlot {
    pub name: String,
    pub description: String,
    pub is_nanoseconds: bool,
    /// The index of its word.
    pub slot: usize,
}

/// Nanoseconds that one probe hit costs, and what single-stepping adds to that.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Cost {
    pub trap: u64,
    pub step: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Thread {
    pub pid: i32,
    pub tid: i32,
    /// As DWARF numbers them; `None` if it is asleep in the kernel and did not stop.
    pub registers: Option<[u64; 17]>,
}

/// The helper serves no other thread of the job until the recorder has answered with `Request::Done`.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    Forked {
        parent: i32,
        child: i32,
    },
    /// The process has started a thread of its own, which it may join.
    Threaded {
        pid: i32,
    },
    Executed {
        pid: i32,
    },
    /// Without a thread, the process has gone on running.
    Notice {
        tid: Option<i32>,
        notice: Vec<u8>,
    },
    /// A signal handler is about to run in a process that has return probes on functions.
    Handling {
        pid: i32,
    },
    Ended {
        pid: i32,
    },
    /// The process goes on, and is no longer traced.
    Left {
        pid: i32,
        why: String,
    },
    /// No thread of the job is left.
    Empty,
    Finished,
}
