//! Appends frames to a spool.

use crate::{Fact, FrameHeader, MAGIC, PACKED, Stream, VERSION, packing::pack};
use std::{
    fs::File,
    io::{self, Write},
};
use zerocopy::IntoBytes;

/// After an error the file may end inside a frame, so nothing more may be appended.
pub struct Writer {
    file: File,
    bytes: u64,
    frame: Vec<u8>,
}

impl Writer {
    pub fn new(mut file: File) -> io::Result<Self> {
        let header = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
        file.write_all(&header)?;
        Ok(Self { file, bytes: header.len() as u64, frame: vec![] })
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// `records` holds whole records, of `MAX_FRAME_BYTES` at most.
    pub fn append(&mut self, stream: Stream, records: &[u8]) -> io::Result<()> {
        const START: usize = size_of::<FrameHeader>();
        self.frame.resize(START, 0);
        let is_packed = matches!(stream, Stream::Calls(thread) if pack(thread.0, records, &mut self.frame).is_some())
            && self.frame.len() < START + records.len();
        if !is_packed {
            self.frame.splice(START.., records.iter().copied());
        }
        let (head, payload) = self.frame.split_at_mut(START);
        let (bytes, checksum) = (payload.len() as u32 | if is_packed { PACKED } else { 0 }, crc32fast::hash(payload));
        let mut header = FrameHeader { stream: stream.encode(), bytes, checksum, header_checksum: 0 };
        header.header_checksum = header.own_checksum();
        head.copy_from_slice(header.as_bytes());
        self.bytes += self.frame.len() as u64;
        self.file.write_all(&self.frame)
    }

    pub fn state(&mut self, fact: &Fact) -> io::Result<()> {
        self.append(Stream::Facts, &serde_json::to_vec(fact)?)
    }
}
