//! The spool's file format: a header, then frames that each belong to one stream.

use zerocopy::{FromBytes, Immutable, IntoBytes};

pub(crate) const MAGIC: &[u8; 12] = b"rtrace spool";
pub(crate) const VERSION: u32 = 4;
/// The version of a spool whose frames are in blocks, for `--last`.
pub(crate) const BLOCKS_VERSION: u32 = 5;
pub(crate) const FILE_HEADER_BYTES: u64 = (MAGIC.len() + size_of_val(&VERSION)) as u64;
/// Set in a stream's code if the stream has off-CPU intervals.
const OFF_CPU: u32 = 1 << 31;
/// Set in a stream's code if the stream has samples.
const SAMPLES: u32 = 3 << 30;
/// Set in a frame's length if its records are packed.
pub(crate) const PACKED: u32 = 1 << 31;
/// The longest frame of records. A reader treats a longer one as damage.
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
    /// The intervals that one thread spent off its processor.
    OffCpu(ThreadId),
    /// One thread's samples. `Metadata::SampledThread` says which thread has this number.
    Samples(u32),
}

impl Stream {
    /// Metadata has no fixed limit: one entry may list all of a process's communicators or a file's functions.
    pub(crate) fn max_frame_bytes(self) -> usize {
        if self == Self::Metadata { !PACKED as usize } else { MAX_FRAME_BYTES }
    }

    pub(crate) fn encode(self) -> u32 {
        match self {
            Self::Metadata => u32::MAX,
            Self::Tree => 0,
            Self::Calls(thread) => thread.0,
            Self::OffCpu(thread) => thread.0 | OFF_CPU,
            Self::Samples(id) => id | SAMPLES,
        }
    }

    pub(crate) fn decode(code: u32) -> Self {
        match code {
            u32::MAX => Self::Metadata,
            0 => Self::Tree,
            SAMPLES.. => Self::Samples(code & !SAMPLES),
            OFF_CPU.. => Self::OffCpu(ThreadId(code & !OFF_CPU)),
            thread => Self::Calls(ThreadId(thread)),
        }
    }
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct FrameHeader {
    pub stream: u32,
    pub bytes: u32,
    /// CRC-32 of the payload.
    pub checksum: u32,
    /// CRC-32 of the three fields above, so that a scan can trust them without reading the payload.
    pub header_checksum: u32,
}

impl FrameHeader {
    pub fn own_checksum(&self) -> u32 {
        crc32fast::hash(&self.as_bytes()[..std::mem::offset_of!(Self, header_checksum)])
    }
}

pub(crate) fn file_header(version: u32) -> Vec<u8> {
    [&MAGIC[..], &version.to_le_bytes()].concat()
}
