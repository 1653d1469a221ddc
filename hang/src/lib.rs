//! Says why a parallel job hangs. It takes a description of each process, whoever has made that, and touches none.
//!
//! Start reading at `model` for the input, and at `diagnosis` for the output.

mod comms;
mod diagnosis;
mod graph;
mod hints;
mod messages;
mod model;
mod ranges;
mod stacks;
mod text;
mod verdict;
mod waits;

pub use diagnosis::Diagnosis;
pub use model::{Comm, Direction, Frame, Job, Match, Message, Need, Operation, Process, State, Thread, Wait};
pub use text::{Length, Text};
pub use verdict::Verdict;
