//! Appends frames to a spool.

use crate::{
    format::{FrameHeader, MAGIC, PACKED, Stream, VERSION},
    metadata::Metadata,
    packing::pack,
};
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

    /// A frame whose write has failed does not count.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Frees the disk space beyond `bytes`. Nothing may be appended afterwards.
    pub fn truncate(&self, bytes: u64) -> io::Result<()> {
        self.file.set_len(bytes.min(self.file.metadata()?.len()))
    }

    /// Appends a frame. `records` must be whole records, of at most half of `MAX_FRAME_BYTES`.
    pub fn append(&mut self, stream: Stream, records: &[u8]) -> io::Result<()> {
        self.begin_packed(records);
        let is_packed = matches!(stream, Stream::Calls(thread) if pack(thread.0, records, &mut self.frame).is_some());
        if !is_packed {
            self.frame.truncate(size_of::<FrameHeader>());
            self.frame.extend_from_slice(records);
        }
        self.write_frame(stream, if is_packed { PACKED } else { 0 })
    }

    /// Appends bytes that the preloaded library has packed. They may begin or end inside a record.
    pub fn append_packed(&mut self, stream: Stream, piece: &[u8]) -> io::Result<()> {
        self.begin_packed(piece);
        self.frame.extend_from_slice(piece);
        self.write_frame(stream, PACKED)
    }

    fn begin_packed(&mut self, given: &[u8]) {
        self.frame.resize(size_of::<FrameHeader>(), 0);
        self.frame.extend((given.len() as u32).to_le_bytes());
    }

    fn write_frame(&mut self, stream: Stream, flags: u32) -> io::Result<()> {
        let (head, payload) = self.frame.split_at_mut(size_of::<FrameHeader>());
        if payload.len() > stream.max_frame_bytes() {
            return Err(io::Error::other(format!("a frame of {} bytes is too long", payload.len())));
        }
        let (bytes, checksum) = (payload.len() as u32 | flags, crc32fast::hash(payload));
        let mut header = FrameHeader { stream: stream.encode(), bytes, checksum, header_checksum: 0 };
        header.header_checksum = header.own_checksum();
        head.copy_from_slice(header.as_bytes());
        self.file.write_all(&self.frame)?;
        self.bytes += self.frame.len() as u64;
        Ok(())
    }

    /// Appends one entry of metadata.
    pub fn write_metadata(&mut self, metadata: &Metadata) -> io::Result<()> {
        self.append(Stream::Metadata, &serde_json::to_vec(metadata)?)
    }
}
