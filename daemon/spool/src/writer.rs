//! Appends frames to a spool.

use crate::{Fact, FrameHeader, MAGIC, Stream, VERSION};
use std::{
    fs::File,
    io::{self, Write},
};
use zerocopy::IntoBytes;

/// After an error the file may end inside a frame, so nothing more may be appended.
pub struct Writer {
    file: File,
    bytes: u64,
}

impl Writer {
    pub fn new(mut file: File) -> io::Result<Self> {
        let header = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
        file.write_all(&header)?;
        Ok(Self { file, bytes: header.len() as u64 })
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// `records` holds whole records, of `MAX_FRAME_BYTES` at most.
    pub fn append(&mut self, stream: Stream, records: &[u8]) -> io::Result<()> {
        let (bytes, checksum) = (records.len() as u32, crc32fast::hash(records));
        let mut header = FrameHeader { stream: stream.encode(), bytes, checksum, header_checksum: 0 };
        header.header_checksum = header.own_checksum();
        self.bytes += (size_of_val(&header) + records.len()) as u64;
        self.file.write_all(header.as_bytes())?;
        self.file.write_all(records)
    }

    pub fn state(&mut self, fact: &Fact) -> io::Result<()> {
        self.append(Stream::Facts, &serde_json::to_vec(fact)?)
    }
}
