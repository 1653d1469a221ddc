//! The spool: the raw recording on disk. It has what the probes wrote, and the metadata that can be read only while
//! the job runs.
//!
//! The file is a header followed by frames, each with its length and checksum, so it stays valid if the recorder is
//! killed at any byte. Readers get its records as typed [`Event`]s.

mod blocks;
mod calls;
pub mod checkpoint;
mod counting;
mod event;
mod format;
mod metadata;
mod packing;
mod reader;
mod stacks;
mod total;
mod writer;

pub use blocks::Segments;
pub use calls::{Calls, Unwritten};
pub use counting::{ThreadTotals, Totals};
pub use event::{Body, Event, EventBuffer, Stamped, Text, Words};
pub use format::{MAX_FRAME_BYTES, Stream, ThreadId};
pub use metadata::{
    Blocked, Comm, CommObject, DateOffset, Function, Intercomm, Language, Launch, MessageKind, Metadata, Metric,
    Placement, Role, Source, World,
};
pub use packing::StreamUnpacker;
pub use reader::{Boundary, Error, Frame, Spool, copy_live};
pub use stacks::{Owner, Position, SampledFrame, SampledFunction, Scheduling, Stacks};
pub use total::{Subject, Total};
pub use writer::Writer;
