//! Indexes a spool, and reads its frames on demand from any thread.

use crate::{
    blocks::{self, Layout},
    format::{BLOCKS_VERSION, FILE_HEADER_BYTES, FrameHeader, MAGIC, PACKED, Stream, ThreadId},
    metadata::Metadata,
};
use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read},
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
    #[error("{path} has spool format {version}, and this rtrace reads up to {BLOCKS_VERSION}; use a newer rtrace")]
    Newer { path: PathBuf, version: u32 },
    #[error("{path} is damaged at byte {offset}; cut it there with `truncate -s {offset}` to keep what came before")]
    Damaged { path: PathBuf, offset: u64 },
    #[error("{0} is damaged, or was copied while it was being written; `rtrace snapshot` copies a running recording")]
    DamagedBlocks(PathBuf),
    #[error("{0} is overwritten faster than it can be copied; write the snapshot to a faster disk, or raise --last")]
    Overtaken(PathBuf),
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

    pub fn is_before(&self, boundary: Boundary) -> bool {
        self.offset < boundary.offset
    }

    pub(crate) fn is_packed(&self) -> bool {
        self.packed.is_some()
    }
}

/// Where a segment begins.
#[derive(Clone, Copy, Default)]
pub struct Boundary {
    offset: u64,
    /// The number of entries in `Spool::metadata` that come before it.
    pub metadata: usize,
}

pub struct Spool {
    file: File,
    path: PathBuf,
    /// Set for the spool of `--last`.
    layout: Option<Layout>,
    metadata_offsets: Vec<u64>,
    pub metadata: Vec<Metadata>,
    pub tree: Vec<Frame>,
    calls: BTreeMap<ThreadId, Vec<Frame>>,
    off_cpu_intervals: BTreeMap<ThreadId, Vec<Frame>>,
    samples: BTreeMap<u32, Vec<Frame>>,
}

const COPY_ATTEMPTS: usize = 20;
const FRAME_HEADER_BYTES: u64 = size_of::<FrameHeader>() as u64;

impl Spool {
    /// Indexes all complete frames. An incomplete last frame means that the recorder was killed, and is ignored.
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::index(File::open(path).map_err(io_error(path))?, path, false)
    }

    /// For the recorder, which goes on writing to the file.
    pub fn open_own(file: File) -> Result<Self, Error> {
        Self::index(file, Path::new("the spool"), true)
    }

    fn index(file: File, path: &Path, is_live: bool) -> Result<Self, Error> {
        let has_blocks = version(&file, path)? == BLOCKS_VERSION;
        let layout = has_blocks.then(|| Layout::read(&file)).transpose().map_err(io_error(path))?;
        let (mut offset, length) = match &layout {
            Some(layout) if !layout.is_whole && !is_live => return Err(Error::DamagedBlocks(path.into())),
            Some(layout) => (0, layout.bytes),
            None => (FILE_HEADER_BYTES, file.metadata().map_err(io_error(path))?.len()),
        };
        let (metadata_offsets, metadata, tree, calls, off_cpu_intervals, samples, mut text) = Default::default();
        let path = PathBuf::from(path);
        let mut spool =
            Self { file, path, layout, metadata_offsets, metadata, tree, calls, off_cpu_intervals, samples };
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
                    spool.metadata_offsets.push(frame.offset);
                }
                Stream::Tree => spool.tree.push(frame),
                Stream::Calls(thread) => spool.calls.entry(thread).or_default().push(frame),
                Stream::OffCpu(thread) => spool.off_cpu_intervals.entry(thread).or_default().push(frame),
                Stream::Samples(id) => spool.samples.entry(id).or_default().push(frame),
            }
        }
        tracing::debug!(path = %spool.path.display(), bytes = length, threads = spool.calls.len(), "opened a spool");
        Ok(spool)
    }

    /// Whether the spool was recorded with `--last`.
    pub fn has_segments(&self) -> bool {
        self.layout.is_some()
    }

    /// A segment that does not exist begins at the spool's end.
    pub fn boundary(&self, segment: u32) -> Boundary {
        let offset = self.layout.as_ref().map_or(0, |layout| layout.start_of_segment(segment));
        Boundary { offset, metadata: self.metadata_offsets.partition_point(|&own| own < offset) }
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

    pub fn all_samples(&self) -> impl Iterator<Item = Frame> {
        self.samples.values().flatten().copied()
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
        match &self.layout {
            Some(layout) => layout.read_at(&self.file, bytes, offset),
            None => self.file.read_exact_at(bytes, offset),
        }
        .map_err(io_error(&self.path))
    }

    fn damaged(&self, offset: u64) -> Error {
        let path = self.path.clone();
        if self.has_segments() { Error::DamagedBlocks(path) } else { Error::Damaged { path, offset } }
    }
}

fn io_error(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::Io { path: path.into(), cause }
}

/// The recorder may have been killed before it wrote its first bytes. The version is 0 then.
fn version(file: &File, path: &Path) -> Result<u32, Error> {
    let (length, mut magic, mut version) = (file.metadata().map_err(io_error(path))?.len(), *MAGIC, 0u32);
    file.read_exact_at(&mut magic[..length.min(MAGIC.len() as u64) as usize], 0).map_err(io_error(path))?;
    if length >= FILE_HEADER_BYTES {
        file.read_exact_at(version.as_mut_bytes(), MAGIC.len() as u64).map_err(io_error(path))?;
    }
    match version {
        _ if magic != *MAGIC => Err(Error::Foreign(path.into())),
        ..=BLOCKS_VERSION => Ok(version),
        _ => Err(Error::Newer { path: path.into(), version }),
    }
}

/// Copies a spool that may be being written. The outer error is of copying, and so may be of either file.
pub fn copy_live(path: &Path, mut to: &File) -> io::Result<Result<(), Error>> {
    let from = File::open(path)?;
    match version(&from, path) {
        Ok(BLOCKS_VERSION) => {
            let mut attempts = std::iter::repeat_with(|| blocks::copy(&from, to)).take(COPY_ATTEMPTS);
            let outcome = attempts.find(|outcome| !matches!(outcome, Ok(false))).transpose()?;
            Ok(outcome.map(|_| ()).ok_or(Error::Overtaken(path.into())))
        }
        Ok(_) => io::copy(&mut (&from).take(from.metadata()?.len()), &mut to).map(|_| Ok(())),
        Err(error) => Ok(Err(error)),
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
