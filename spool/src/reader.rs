//! Indexes a spool, and reads its frames on demand from any thread.

use crate::{
    format::{FrameHeader, MAGIC, PACKED, Stream, ThreadId, VERSION},
    metadata::Metadata,
};
use std::{
    collections::BTreeMap,
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};
use zerocopy::{FromZeros, IntoBytes};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {path}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
    #[error("{0} is not a spool of rtrace")]
    Foreign(PathBuf),
    #[error("{path} has spool format {version}, and this rtrace reads up to {VERSION}; use a newer rtrace")]
    Newer { path: PathBuf, version: u32 },
    #[error("{path} is damaged at byte {offset}; cut it there with `truncate -s {offset}` to keep what came before")]
    Damaged { path: PathBuf, offset: u64 },
}

/// The position of a frame in its spool.
#[derive(Clone, Copy, Debug)]
pub struct Frame {
    offset: u64,
    bytes: u32,
    checksum: u32,
    /// For a packed frame: the number of stream bytes that its writer counted for it.
    packed: Option<u32>,
}

impl Frame {
    /// The number of bytes that the frame adds to its stream, as the probes' tallies count them.
    pub fn bytes(&self) -> u64 {
        self.packed.unwrap_or(self.bytes).into()
    }

    pub(crate) fn is_packed(&self) -> bool {
        self.packed.is_some()
    }
}

pub struct Spool {
    file: File,
    path: PathBuf,
    pub metadata: Vec<Metadata>,
    pub tree: Vec<Frame>,
    calls: BTreeMap<ThreadId, Vec<Frame>>,
    off_cpu_intervals: BTreeMap<ThreadId, Vec<Frame>>,
    samples: BTreeMap<u32, Vec<Frame>>,
}

const FILE_HEADER_BYTES: u64 = (MAGIC.len() + size_of_val(&VERSION)) as u64;
const FRAME_HEADER_BYTES: u64 = size_of::<FrameHeader>() as u64;

impl Spool {
    /// Indexes all complete frames. An incomplete last frame means that the recorder was killed, and is ignored.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let io_error = |cause| Error::Io { path: path.into(), cause };
        let file = File::open(path).map_err(io_error)?;
        let length = file.metadata().map_err(io_error)?.len();
        let (metadata, tree, calls, off_cpu_intervals, samples) = Default::default();
        let mut spool = Self { file, path: path.into(), metadata, tree, calls, off_cpu_intervals, samples };
        spool.check_version(length)?;

        let (mut offset, mut text) = (FILE_HEADER_BYTES, vec![]);
        while offset + FRAME_HEADER_BYTES <= length {
            let mut header = FrameHeader::new_zeroed();
            spool.read_at(header.as_mut_bytes(), offset)?;
            let mut frame = Frame { offset, bytes: header.bytes & !PACKED, checksum: header.checksum, packed: None };
            let stream = Stream::decode(header.stream);
            if header.header_checksum != header.own_checksum() || frame.bytes as usize > stream.max_frame_bytes() {
                return Err(spool.damaged(offset));
            }
            offset += FRAME_HEADER_BYTES + frame.bytes();
            if offset > length {
                break;
            }
            if header.bytes & PACKED != 0 && frame.bytes >= 4 {
                let mut bytes = 0u32;
                spool.read_at(bytes.as_mut_bytes(), frame.offset + FRAME_HEADER_BYTES)?;
                frame.packed = Some(bytes);
            }
            match stream {
                Stream::Metadata => {
                    spool.read(frame, &mut text)?;
                    spool.metadata.push(serde_json::from_slice(&text).map_err(|_| spool.damaged(frame.offset))?);
                }
                Stream::Tree => spool.tree.push(frame),
                Stream::Calls(thread) => spool.calls.entry(thread).or_default().push(frame),
                Stream::OffCpu(thread) => spool.off_cpu_intervals.entry(thread).or_default().push(frame),
                Stream::Samples(id) => spool.samples.entry(id).or_default().push(frame),
            }
        }
        tracing::debug!(path = %path.display(), bytes = length, threads = spool.calls.len(), "opened a spool");
        Ok(spool)
    }

    fn check_version(&self, length: u64) -> Result<(), Error> {
        let (mut magic, mut version) = (*MAGIC, 0u32);
        // The recorder may have been killed before it wrote its first bytes.
        self.read_at(&mut magic[..length.min(MAGIC.len() as u64) as usize], 0)?;
        if length >= FILE_HEADER_BYTES {
            self.read_at(version.as_mut_bytes(), MAGIC.len() as u64)?;
        }
        match version {
            _ if magic != *MAGIC => Err(Error::Foreign(self.path.clone())),
            ..=VERSION => Ok(()),
            _ => Err(Error::Newer { path: self.path.clone(), version }),
        }
    }

    pub fn calls(&self, thread: ThreadId) -> &[Frame] {
        self.calls.get(&thread).map_or(&[], Vec::as_slice)
    }

    pub fn off_cpu_intervals(&self, thread: ThreadId) -> &[Frame] {
        self.off_cpu_intervals.get(&thread).map_or(&[], Vec::as_slice)
    }

    pub fn samples(&self, id: u32) -> &[Frame] {
        self.samples.get(&id).map_or(&[], Vec::as_slice)
    }

    pub fn has_off_cpu(&self) -> bool {
        !self.off_cpu_intervals.is_empty()
    }

    /// The threads that made calls.
    pub fn callers(&self) -> impl Iterator<Item = ThreadId> {
        self.calls.keys().copied()
    }

    /// Reads a frame's payload into `payload` and checks it.
    pub fn read(&self, frame: Frame, payload: &mut Vec<u8>) -> Result<(), Error> {
        self.read_after(frame, 0, payload)
    }

    /// Like `read`, but puts the payload after the first `kept` bytes.
    pub(crate) fn read_after(&self, frame: Frame, kept: usize, bytes: &mut Vec<u8>) -> Result<(), Error> {
        bytes.resize(kept + frame.bytes as usize, 0);
        let payload = &mut bytes[kept..];
        self.read_at(payload, frame.offset + FRAME_HEADER_BYTES)?;
        if crc32fast::hash(payload) == frame.checksum { Ok(()) } else { Err(self.damaged(frame.offset)) }
    }

    fn read_at(&self, bytes: &mut [u8], offset: u64) -> Result<(), Error> {
        self.file.read_exact_at(bytes, offset).map_err(|cause| Error::Io { path: self.path.clone(), cause })
    }

    fn damaged(&self, offset: u64) -> Error {
        Error::Damaged { path: self.path.clone(), offset }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Writer;
    use std::fs;

    fn sample(path: &Path) -> Vec<u8> {
        let mut writer = Writer::new(File::create(path).unwrap()).unwrap();
        writer.append(Stream::Calls(ThreadId(1)), &[7; 32]).unwrap();
        writer.write_metadata(&Metadata::Stopped { time: 5 }).unwrap();
        fs::read(path).unwrap()
    }

    #[test]
    fn a_cut_at_any_byte_keeps_the_whole_frames() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let whole = sample(file.path());
        for length in 0..=whole.len() {
            fs::write(file.path(), &whole[..length]).unwrap();
            let spool = Spool::open(file.path()).unwrap();
            assert_eq!(spool.calls(ThreadId(1)).len(), usize::from(length >= 64));
            assert_eq!(spool.metadata.len(), usize::from(length == whole.len()));
        }
    }

    #[test]
    fn the_writer_makes_no_frame_that_the_reader_refuses() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut writer = Writer::new(file.reopen().unwrap()).unwrap();
        let long = Metadata::Warning { text: "x".repeat(2 * crate::MAX_FRAME_BYTES) };
        writer.write_metadata(&long).unwrap();
        assert!(writer.append(Stream::Tree, &vec![0; crate::MAX_FRAME_BYTES + 1]).is_err());
        assert!(Spool::open(file.path()).unwrap().metadata == [long]);
    }

    #[test]
    fn a_changed_byte_is_always_noticed() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let whole = sample(file.path());
        for at in 0..whole.len() {
            let mut bytes = whole.clone();
            bytes[at] ^= 0x10;
            fs::write(file.path(), bytes).unwrap();
            let read = Spool::open(file.path()).and_then(|spool| spool.read(spool.calls(ThreadId(1))[0], &mut vec![]));
            assert!(read.is_err(), "byte {at}");
        }
    }
}
