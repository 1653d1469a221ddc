//! Appends frames to a spool.

use crate::{
    blocks::Segments,
    format::{FILE_HEADER_BYTES, FrameHeader, PACKED, Stream, VERSION, file_header},
    metadata::Metadata,
    packing::pack,
};
use std::{
    fs::File,
    io::{self, Write},
};
use zerocopy::IntoBytes;

enum Output {
    /// With its length, in which a frame whose write has failed does not count.
    File(File, u64),
    Segments(Segments),
    Memory(Vec<u8>),
}

/// After an error the file may end inside a frame, so nothing more may be appended.
pub struct Writer {
    output: Output,
    frame: Vec<u8>,
}

impl Writer {
    pub fn new(mut file: File) -> io::Result<Self> {
        file.write_all(&file_header(VERSION))?;
        Ok(Self { output: Output::File(file, FILE_HEADER_BYTES), frame: vec![] })
    }

    /// For a spool whose old segments are to be replaced.
    pub fn in_segments(file: File) -> io::Result<Self> {
        Ok(Self { output: Output::Segments(Segments::new(file)?), frame: vec![] })
    }

    /// The frames that `write` appends, for `Segments::replace`.
    pub fn collect<E>(write: impl FnOnce(&mut Self) -> Result<(), E>) -> Result<Vec<u8>, E> {
        let mut writer = Self { output: Output::Memory(vec![]), frame: vec![] };
        write(&mut writer)?;
        Ok(if let Output::Memory(frames) = writer.output { frames } else { vec![] })
    }

    pub fn segments(&mut self) -> Option<&mut Segments> {
        if let Output::Segments(segments) = &mut self.output { Some(segments) } else { None }
    }

    pub fn bytes(&self) -> u64 {
        match &self.output {
            Output::File(_, bytes) => *bytes,
            Output::Segments(segments) => segments.bytes(),
            Output::Memory(frames) => frames.len() as u64,
        }
    }

    /// Frees the disk space beyond `bytes`, if that has the newest frames. Nothing may be appended afterwards.
    pub fn truncate(&self, bytes: u64) -> io::Result<()> {
        let file = match &self.output {
            Output::File(file, _) => Some(file),
            Output::Segments(segments) => segments.sequential_file(),
            Output::Memory(_) => None,
        };
        file.map_or(Ok(()), |file| file.set_len(bytes.min(file.metadata()?.len())))
    }

    /// Appends a frame. `records` must be whole records, of at most half of `MAX_FRAME_BYTES`.
    pub fn append(&mut self, stream: Stream, records: &[u8]) -> io::Result<()> {
        self.append_unpacked(stream, records, records.len())
    }

    /// Appends records that the preloaded library had packed into `given` bytes, as a frame that needs no earlier one.
    pub fn append_unpacked(&mut self, stream: Stream, records: &[u8], given: usize) -> io::Result<()> {
        self.begin_packed(given);
        let is_packed = matches!(stream, Stream::Calls(thread) if pack(thread.0, records, &mut self.frame).is_some());
        if !is_packed {
            self.frame.truncate(size_of::<FrameHeader>());
            self.frame.extend_from_slice(records);
        }
        self.write_frame(stream, if is_packed { PACKED } else { 0 })
    }

    /// Appends bytes that the preloaded library has packed. They may begin or end inside a record.
    pub fn append_packed(&mut self, stream: Stream, piece: &[u8]) -> io::Result<()> {
        self.begin_packed(piece.len());
        self.frame.extend_from_slice(piece);
        self.write_frame(stream, PACKED)
    }

    fn begin_packed(&mut self, given: usize) {
        self.frame.resize(size_of::<FrameHeader>(), 0);
        self.frame.extend((given as u32).to_le_bytes());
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
        match &mut self.output {
            Output::File(file, bytes) => file.write_all(&self.frame).map(|()| *bytes += self.frame.len() as u64),
            Output::Segments(segments) => segments.append(&self.frame),
            Output::Memory(frames) => frames.write_all(&self.frame),
        }
    }

    /// Appends one entry of metadata.
    pub fn write_metadata(&mut self, metadata: &Metadata) -> io::Result<()> {
        self.append(Stream::Metadata, &serde_json::to_vec(metadata)?)
    }
}
