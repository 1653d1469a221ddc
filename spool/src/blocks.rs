//! The spool of `--last`, whose space is used again and again.
//!
//! Its frames form numbered segments, each of which is stored in a chain of blocks. A checkpoint is a chain too, and
//! replaces all segments before its number. Their blocks are free once it is complete. A block's header is written
//! after its data, so the file is valid whenever its writer is killed.

use crate::format::{BLOCKS_VERSION, FILE_HEADER_BYTES, file_header};
use std::{
    collections::{BTreeMap, VecDeque},
    fs::File,
    io,
    os::unix::fs::FileExt,
};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

const BLOCK_BYTES: u64 = 64 << 10;
const HEADER_BYTES: u64 = size_of::<Header>() as u64;
const DATA_BYTES: u32 = (BLOCK_BYTES - HEADER_BYTES) as u32;

#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    segment: u32,
    /// The block's position in its chain.
    index: u32,
    used: u32,
    is_checkpoint: u16,
    /// The chain is complete, and ends with this block.
    is_last: u16,
    /// CRC-32 of the fields above.
    checksum: u32,
}

fn start_of(block: u32) -> u64 {
    FILE_HEADER_BYTES + u64::from(block) * BLOCK_BYTES
}

impl Header {
    fn own_checksum(&self) -> u32 {
        crc32fast::hash(&self.as_bytes()[..std::mem::offset_of!(Self, checksum)])
    }

    fn write(self, file: &File, block: u32) -> io::Result<()> {
        file.write_all_at(Self { checksum: self.own_checksum(), ..self }.as_bytes(), start_of(block))
    }

    fn read(file: &File, block: u32) -> io::Result<Option<Self>> {
        let mut header = Self::new_zeroed();
        file.read_exact_at(header.as_mut_bytes(), start_of(block))?;
        Ok((header.checksum == header.own_checksum() && header.used <= DATA_BYTES).then_some(header))
    }

    fn place(&self) -> (u16, u32, u32) {
        (self.is_checkpoint, self.segment, self.index)
    }
}

struct Chain {
    blocks: Vec<u32>,
    /// That of the last block.
    header: Header,
}

impl Chain {
    fn new(segment: u32, is_checkpoint: bool) -> Self {
        Self { blocks: vec![], header: Header { segment, is_checkpoint: is_checkpoint.into(), ..Header::new_zeroed() } }
    }
}

struct Pool {
    file: File,
    free: VecDeque<u32>,
    blocks: u32,
}

impl Pool {
    /// The chain's last block, which has room. A new one gets its header first, so that a reader notices the reuse.
    fn last_block(&mut self, chain: &mut Chain) -> io::Result<u32> {
        if let Some(&block) = chain.blocks.last().filter(|_| chain.header.used < DATA_BYTES) {
            return Ok(block);
        }
        let block = self.free.pop_front().unwrap_or(self.blocks);
        self.blocks = self.blocks.max(block + 1);
        (chain.header.index, chain.header.used) = (chain.blocks.len() as u32, 0);
        chain.blocks.push(block);
        chain.header.write(&self.file, block).map(|()| block)
    }

    fn append(&mut self, chain: &mut Chain, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let (block, used) = (self.last_block(chain)?, chain.header.used);
            let (piece, rest) = bytes.split_at(bytes.len().min((DATA_BYTES - used) as usize));
            self.file.write_all_at(piece, start_of(block) + HEADER_BYTES + u64::from(used))?;
            (chain.header.used, bytes) = (used + piece.len() as u32, rest);
            chain.header.write(&self.file, block)?;
        }
        Ok(())
    }

    fn close(&mut self, chain: &mut Chain) -> io::Result<()> {
        let block = self.last_block(chain)?;
        Header { is_last: 1, ..chain.header }.write(&self.file, block)
    }
}

/// The writing side.
pub struct Segments {
    pool: Pool,
    checkpoint: Vec<u32>,
    closed: VecDeque<Chain>,
    open: Chain,
}

impl Segments {
    pub(crate) fn new(file: File) -> io::Result<Self> {
        file.write_all_at(&file_header(BLOCKS_VERSION), 0)?;
        let pool = Pool { file, free: VecDeque::new(), blocks: 0 };
        Ok(Self { pool, checkpoint: vec![], closed: VecDeque::new(), open: Chain::new(0, false) })
    }

    pub(crate) fn append(&mut self, frame: &[u8]) -> io::Result<()> {
        self.pool.append(&mut self.open, frame)
    }

    /// The file, if it is still written from its start to its end.
    pub(crate) fn sequential_file(&self) -> Option<&File> {
        self.checkpoint.is_empty().then_some(&self.pool.file)
    }

    /// Without the free blocks.
    pub fn bytes(&self) -> u64 {
        start_of(self.pool.blocks - self.pool.free.len() as u32)
    }

    pub fn open_bytes(&self) -> u64 {
        self.open.blocks.len() as u64 * BLOCK_BYTES
    }

    /// Begins a new segment, and returns its number.
    pub fn rotate(&mut self) -> io::Result<u32> {
        let next = Chain::new(self.open.header.segment + 1, false);
        self.pool.close(&mut self.open)?;
        self.closed.push_back(std::mem::replace(&mut self.open, next));
        self.pool.last_block(&mut self.open).map(|_| self.open.header.segment)
    }

    /// Replaces the former checkpoint, and the segments before `first_kept`, with these frames.
    pub fn replace(&mut self, first_kept: u32, frames: &[u8]) -> io::Result<()> {
        let mut chain = Chain::new(first_kept, true);
        self.pool.append(&mut chain, frames)?;
        self.pool.close(&mut chain)?;
        self.pool.free.extend(std::mem::replace(&mut self.checkpoint, chain.blocks));
        let expired = self.closed.partition_point(|chain| chain.header.segment < first_kept);
        self.pool.free.extend(self.closed.drain(..expired).flat_map(|chain| chain.blocks));
        Ok(())
    }
}

/// The reading side: the latest checkpoint and the segments after it, as one run of bytes.
pub(crate) struct Layout {
    /// Each has the offset of its data in that run.
    blocks: Vec<(u64, u32, Header)>,
    pub bytes: u64,
    first_segment: u32,
    /// No later block was found than where the run ends. While the file is being written, there may be some.
    pub is_whole: bool,
}

impl Layout {
    pub fn read(file: &File) -> io::Result<Self> {
        let (length, mut found) = (file.metadata()?.len(), BTreeMap::new());
        for block in (0..=u32::MAX).take_while(|&block| start_of(block) + HEADER_BYTES <= length) {
            let Some(header) = Header::read(file, block)? else { continue };
            let used = u64::from(header.used).min(length - start_of(block) - HEADER_BYTES) as u32;
            let is_last = if used == header.used { header.is_last } else { 0 };
            found.insert(header.place(), (block, Header { used, is_last, ..header }));
        }
        let is_checkpoint = |(_, header): &&(u32, Header)| header.is_checkpoint != 0 && header.is_last != 0;
        let checkpoint = found.values().rfind(is_checkpoint).map(|(_, header)| header.segment);
        let first_segment = checkpoint.unwrap_or(0);
        let (mut blocks, mut bytes) = (vec![], 0);
        let mut next = Some((checkpoint.is_some().into(), first_segment, 0));
        while let Some((block, header)) = next.and_then(|place| found.remove(&place)) {
            blocks.push((bytes, block, header));
            bytes += u64::from(header.used);
            next = match (header.is_last, header.is_checkpoint) {
                (0, kind) => (header.used == DATA_BYTES).then(|| (kind, header.segment, header.index + 1)),
                (_, 0) => header.segment.checked_add(1).map(|segment| (0, segment, 0)),
                _ => Some((0, header.segment, 0)),
            };
        }
        let is_whole = found.keys().all(|&(is_checkpoint, segment, _)| is_checkpoint != 0 || segment < first_segment);
        Ok(Self { blocks, bytes, first_segment, is_whole })
    }

    pub fn start_of_segment(&self, segment: u32) -> u64 {
        let mut blocks = self.blocks.iter().filter(|(.., header)| header.is_checkpoint == 0);
        blocks.find(|(.., header)| header.segment >= segment).map_or(self.bytes, |&(offset, ..)| offset)
    }

    pub fn read_at(&self, file: &File, mut to: &mut [u8], mut offset: u64) -> io::Result<()> {
        let first = self.blocks.partition_point(|&(start, _, header)| start + u64::from(header.used) <= offset);
        for &(start, block, header) in &self.blocks[first..] {
            let (piece, rest) = to.split_at_mut(to.len().min((start + u64::from(header.used) - offset) as usize));
            file.read_exact_at(piece, start_of(block) + HEADER_BYTES + offset - start)?;
            if rest.is_empty() {
                return Ok(());
            }
            (offset, to) = (offset + piece.len() as u64, rest);
        }
        if to.is_empty() { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }
}

/// Copies the blocks in use, oldest first. Returns false if the writer has reused one of them too soon.
pub(crate) fn copy(from: &File, to: &File) -> io::Result<bool> {
    let layout = Layout::read(from)?;
    if Layout::read(from)?.first_segment != layout.first_segment || layout.blocks.is_empty() && !layout.is_whole {
        return Ok(false);
    }
    to.set_len(0)?;
    to.write_all_at(&file_header(BLOCKS_VERSION), 0)?;
    let mut data = vec![];
    for (nth, &(_, block, header)) in (0..).zip(&layout.blocks) {
        data.resize(header.used as usize, 0);
        from.read_exact_at(&mut data, start_of(block) + HEADER_BYTES)?;
        // The writer may be updating the header of the newest block, which it cannot be reusing.
        let is_newest = nth as usize + 1 == layout.blocks.len();
        if !Header::read(from, block)?.map_or(is_newest, |now| now.place() == header.place()) {
            return Ok(false);
        }
        header.write(to, nth)?;
        to.write_all_at(&data, start_of(nth) + HEADER_BYTES)?;
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contents(file: &File) -> Vec<u8> {
        let layout = Layout::read(file).unwrap();
        let mut bytes = vec![0; layout.bytes as usize];
        layout.read_at(file, &mut bytes, 0).unwrap();
        assert!(layout.is_whole);
        bytes
    }

    #[test]
    fn space_is_used_again_and_the_latest_segments_stay() {
        let (file, other) = (tempfile::tempfile().unwrap(), tempfile::tempfile().unwrap());
        let mut segments = Segments::new(file.try_clone().unwrap()).unwrap();
        let data = |nth: u32| vec![nth as u8; [0, 70_000, DATA_BYTES as usize, 5][nth as usize % 4]];
        for nth in 0..40 {
            segments.append(&data(nth)).unwrap();
            assert_eq!(segments.rotate().unwrap(), nth + 1);
            if let Some(first) = nth.checked_sub(1).filter(|&first| first > 0) {
                segments.replace(first, &data(nth + 101)).unwrap();
                assert!(contents(&file) == [nth + 101, first, nth].map(data).concat());
                assert!(copy(&file, &other).unwrap() && contents(&other) == contents(&file));
            }
        }
        assert!(file.metadata().unwrap().len() <= start_of(11));
    }

    #[test]
    fn an_unfinished_checkpoint_is_ignored_and_a_missing_block_is_noticed() {
        let file = tempfile::tempfile().unwrap();
        let mut segments = Segments::new(file.try_clone().unwrap()).unwrap();
        segments.append(&[1; 70_000]).and_then(|()| segments.rotate()).unwrap();
        segments.pool.append(&mut Chain::new(1, true), &[2; 70_000]).unwrap();
        assert!(contents(&file) == [1; 70_000]);
        file.write_all_at(&[9], start_of(1)).unwrap();
        assert!(!Layout::read(&file).unwrap().is_whole);
    }
}
