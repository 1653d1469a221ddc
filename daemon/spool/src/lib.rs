//! The spool: what the probes wrote, and the facts that can be read only while the job lives.
//!
//! It is a header followed by frames, each with its length and checksum, so it is valid after a kill at any byte.

mod calls;
mod fact;
mod packing;
mod reader;
mod writer;

pub use calls::Calls;
pub use fact::{
    Blocked, Comm, Fact, Function, Language, Launch, MessageKind, Metric, Placement, Role, Source, Subject, Total,
    World,
};
pub use reader::{Error, Frame, Spool};
pub use writer::Writer;

use zerocopy::{FromBytes, Immutable, IntoBytes};

const MAGIC: &[u8; 12] = b"rtrace spool";
const VERSION: u32 = 3;
const ABSENCES: u32 = 1 << 31;
/// In a frame's length: its records are packed.
const PACKED: u32 = 1 << 31;
/// A reader takes a longer frame of records for damage.
pub const MAX_FRAME_BYTES: usize = 4 << 20;

/// A thread's id within one recording. A process has the id of its first thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stream {
    /// One `Fact` a frame, as JSON.
    Facts,
    /// Births, execs, exits and tallies of all threads.
    Tree,
    /// One thread's calls, functions and annotations.
    Calls(ThreadId),
    /// One thread's times off its processor.
    Absences(ThreadId),
}

impl Stream {
    /// A fact may list all of a process's communicators or a file's functions.
    fn max_frame_bytes(self) -> usize {
        if self == Self::Facts { !PACKED as usize } else { MAX_FRAME_BYTES }
    }

    fn encode(self) -> u32 {
        match self {
            Self::Facts => u32::MAX,
            Self::Tree => 0,
            Self::Calls(thread) => thread.0,
            Self::Absences(thread) => thread.0 | ABSENCES,
        }
    }

    fn decode(code: u32) -> Self {
        match code {
            u32::MAX => Self::Facts,
            0 => Self::Tree,
            ABSENCES.. => Self::Absences(ThreadId(code & !ABSENCES)),
            thread => Self::Calls(ThreadId(thread)),
        }
    }
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct FrameHeader {
    stream: u32,
    bytes: u32,
    /// CRC-32 of the payload.
    checksum: u32,
    /// CRC-32 of the three fields above, so that a scan can trust them without reading the payload.
    header_checksum: u32,
}

impl FrameHeader {
    fn own_checksum(&self) -> u32 {
        crc32fast::hash(&self.as_bytes()[..std::mem::offset_of!(Self, header_checksum)])
    }
}
