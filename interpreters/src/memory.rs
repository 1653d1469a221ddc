//! Reads another process's memory in blocks, so that neighbouring fields and objects share one system call.

use rustc_hash::FxHashMap;
use std::ops::Range;

/// Divides the page size, so a block is readable if any byte of it is. Smaller blocks were measured to be slower.
const BLOCK: u64 = 4096;
const MAX_COPIED_BYTES: usize = 32 << 20;
/// What an unusually deep stack needed beyond this is given back.
const MAX_KEPT_BYTES: usize = 1 << 20;

/// Another process's memory.
pub trait Memory {
    /// Fills all of `to`, or returns false.
    fn read(&self, address: u64, to: &mut [u8]) -> bool;
}

/// The blocks that a `Reader` has copied. It outlives the reader only to save allocations.
#[derive(Default)]
pub struct Blocks {
    starts: FxHashMap<u64, usize>,
    bytes: Vec<u8>,
}

/// Reads each block once, and so sees it as it was at that moment. Addresses come from the other process, so any
/// value must be safe.
pub struct Reader<'a> {
    memory: &'a dyn Memory,
    blocks: &'a mut Blocks,
}

impl<'a> Reader<'a> {
    pub fn new(memory: &'a dyn Memory, blocks: &'a mut Blocks) -> Self {
        let mut reader = Self { memory, blocks };
        reader.forget();
        reader.blocks.bytes.shrink_to(MAX_KEPT_BYTES);
        reader
    }

    /// Later reads see the memory afresh.
    pub fn forget(&mut self) {
        self.blocks.starts.clear();
        self.blocks.bytes.clear();
    }

    /// Copies a range with one system call, so that its parts are of nearly the same moment. Returns where it starts
    /// among the copied bytes.
    fn copy(&mut self, range: Range<u64>) -> Option<usize> {
        let (first, end) = (range.start / BLOCK, range.end.div_ceil(BLOCK));
        let length = usize::try_from(end.checked_sub(first)?.checked_mul(BLOCK)?).ok()?;
        let Blocks { starts, bytes } = &mut *self.blocks;
        let at = bytes.len();
        if first == 0 || length > MAX_COPIED_BYTES - at {
            return None;
        }
        bytes.resize(at + length, 0);
        if !self.memory.read(first * BLOCK, &mut bytes[at..]) {
            bytes.truncate(at);
            return None;
        }
        starts.extend((first..end).zip((at..).step_by(BLOCK as usize)));
        Some(at + (range.start % BLOCK) as usize)
    }

    /// Reads a range at once, for later calls to find.
    pub fn prefetch(&mut self, range: Range<u64>) -> Option<()> {
        self.copy(range).map(drop)
    }

    pub fn bytes(&mut self, address: u64, length: u64) -> Option<&[u8]> {
        if length == 0 {
            return Some(&[]);
        }
        let end = address.checked_add(length)?;
        let (first, starts) = (address / BLOCK, &self.blocks.starts);
        let is_whole = |&start: &usize| {
            let mut rest = (first..end.div_ceil(BLOCK)).zip((start..).step_by(BLOCK as usize)).skip(1);
            rest.all(|(block, at)| starts.get(&block) == Some(&at))
        };
        let at = match starts.get(&first).copied().filter(is_whole) {
            Some(start) => start + (address % BLOCK) as usize,
            None => self.copy(address..end)?,
        };
        self.blocks.bytes.get(at..at + length as usize)
    }

    /// The first `length` bytes of a struct.
    pub fn fields(&mut self, address: u64, length: u64) -> Option<Fields<'_>> {
        self.bytes(address, length).map(Fields)
    }

    pub fn word(&mut self, object: u64, offset: u64) -> Option<u64> {
        self.fields(object.checked_add(offset)?, 8)?.word(0)
    }

    pub fn int(&mut self, object: u64, offset: u64) -> Option<u32> {
        self.fields(object.checked_add(offset)?, 4)?.int(0)
    }
}

/// The bytes of a struct.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

impl Fields<'_> {
    fn array<const N: usize>(self, offset: u64) -> Option<[u8; N]> {
        self.0.get(usize::try_from(offset).ok()?..)?.first_chunk().copied()
    }

    pub fn word(self, offset: u64) -> Option<u64> {
        self.array(offset).map(u64::from_ne_bytes)
    }

    pub fn int(self, offset: u64) -> Option<u32> {
        self.array(offset).map(u32::from_ne_bytes)
    }

    pub fn byte(self, offset: u64) -> Option<u8> {
        self.array(offset).map(u8::from_ne_bytes)
    }
}
