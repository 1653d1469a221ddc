//! The call stacks that samples refer to. Each distinct stack is stored once.

use serde::{Deserialize, Serialize};

/// Additions to the recording's tables. An entry's number is its position among all additions to its table, from 0.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stacks {
    /// The paths of programs, libraries and source files.
    pub files: Vec<String>,
    pub functions: Vec<SampledFunction>,
    pub frames: Vec<SampledFrame>,
    /// Each is the stack of its caller, if any, and its innermost frame.
    pub stacks: Vec<(Option<u32>, u32)>,
    /// What is at frames of the kind `Code`, outermost function first. Looking that up is slow, so it comes later, and
    /// is missing if the recorder was killed before.
    pub names: Vec<(u32, Vec<Position>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SampledFrame {
    /// A file, and a link-time address inside an instruction.
    Code(u32, u64),
    Named(Position),
}

/// A function, and the source file and line that it is at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Position(pub u32, pub Option<(u32, u32)>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SampledFunction {
    pub name: String,
    /// The program, library or script.
    pub file: Option<u32>,
    /// The source file and line of the definition.
    pub source: Option<(u32, u32)>,
    pub owner: Owner,
    pub is_inlined: bool,
}

/// Whose code a function is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Owner {
    /// The user's compiled code.
    Program,
    /// The user's Python or R code.
    Script,
    /// An installed library or package.
    Library,
    /// A language's runtime, MPI, the kernel or rtrace.
    Runtime,
}

/// What the scheduler has counted for a thread while it was sampled.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scheduling {
    /// The nanoseconds on a processor, and those spent waiting for one.
    pub running: u64,
    pub runnable: u64,
    /// The processors that the thread may use, such as `0-3,8`, and how many the host has.
    pub processors: String,
    pub host_processors: u32,
}
