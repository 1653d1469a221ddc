//! The spool: what the probes wrote, and the metadata that can be read only while the job lives.
//!
//! It is a header followed by frames, each with its length and checksum, so it is valid after a kill at any byte.

mod calls;
mod metadata;
mod packing;
mod reader;
mod writer;

pub use calls::Calls;
pub use metadata::{
    Blocked, Comm, Function, Language, Launch, MessageKind, Metadata, Metric, Placement, Role, Source, Subject, Total,
    World,
};
pub use reader::{Error, Frame, Spool};
pub use writer::Writer;

use zerocopy::{FromBytes, Immutable, IntoBytes};

const MAGIC: &[u8; 12] = b"rtrace spool";
const VERSION: u32 = 3;
const OFF_CPU: u32 = 1 << 31;
/// In a frame's length: its records are packed.
const PACKED: u32 = 1 << 31;
/// A reader takes a longer frame of records for damage.
pub const MAX_FRAME_BYTES: usize = 4 << 20;

/// A thread's id within one recording. A process has the id of its first thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stream {
    /// One `Metadata` a frame, as JSON.
    Metadata,
    /// Creations, execs, exits and tallies of all threads.
    Tree,
    /// One thread's calls, functions and annotations.
    Calls(ThreadId),
    /// One thread's times off its processor.
    OffCpu(ThreadId),
}

impl Stream {
    /// A metadata may list all of a process's communicators or a file's functions.
    fn max_frame_bytes(self) -> usize {
        if self == Self::Metadata { !PACKED as usize } else { MAX_FRAME_BYTES }
    }

    fn encode(self) -> u32 {
        match self {
            Self::Metadata => u32::MAX,
            Self::Tree => 0,
            Self::Calls(thread) => thread.0,
            Self::OffCpu(thread) => thread.0 | OFF_CPU,
        }
    }

    fn decode(code: u32) -> Self {
        match code {
            u32::MAX => Self::Metadata,
            0 => Self::Tree,
            OFF_CPU.. => Self::OffCpu(ThreadId(code & !OFF_CPU)),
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
