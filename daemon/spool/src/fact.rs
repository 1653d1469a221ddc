//! What the recorder knows and the probes do not. Times are nanoseconds on the probes' clock.

use rtrace_probes::abi::Abi;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "fact", rename_all = "snake_case")]
pub enum Fact {
    Started {
        host: String,
        time: u64,
        /// Nanoseconds since 1970, at `time`.
        date: u64,
    },
    /// Names the calls from `first` on. With an ABI, their arguments were recorded as the call table describes them.
    Calls {
        first: u16,
        calls: Vec<(String, Option<Abi>)>,
    },
    Launch(Launch),
    /// Nanoseconds that one probe hit costs on this machine, and what single-stepping adds to that.
    Cost {
        trap: u64,
        step: u64,
    },
    /// Something that the user must be told.
    Warning {
        text: String,
    },
    /// Missing if the recorder was killed.
    Stopped {
        time: u64,
    },
}

/// A process has started a program.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub pid: u32,
    pub time: u64,
    pub arguments: Vec<String>,
    pub placement: Placement,
}

/// What an MPI launcher told the process through its environment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub job: Option<String>,
    pub rank: Option<u32>,
    pub size: Option<u32>,
}
