//! Hooks, and the parts of a trampoline that are the same on every processor.
//!
//! A trampoline is a `Record` for each hook, a `Header`, and its code. So a process's memory says all there is to know
//! about its patches, also after a fork.

use crate::elf::Image;
use std::{cmp::Reverse, ops::Range};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const ALIGNMENT: usize = 16;

/// What the handler is told about a hook.
pub type HookData = [u64; 3];

/// A call of the handler before the instruction at `address`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hook {
    pub address: u64,
    pub data: HookData,
    /// The hook is at the start of a function, and the handler can make that return.
    pub may_return: bool,
}

/// What to write into a process.
#[derive(Default)]
pub struct Patch {
    pub trampolines: Vec<u8>,
    pub rows: Vec<Row>,
    /// The changes to the function. No thread may run it while they are written.
    pub writes: Vec<(u64, Vec<u8>)>,
    /// A thread that is about to run the instruction at the first address must continue at the second instead.
    pub moves: Vec<(u64, u64)>,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Record {
    /// From the start of the window.
    offset: u32,
    may_return: u32,
    data: HookData,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    start: u64,
    bytes: u32,
    hooks: u32,
}

/// From `address` on, a trampoline stands for the instruction at `original`, with `depth` more bytes on the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    pub address: u64,
    pub original: u64,
    pub depth: u32,
}

/// Trampolines that follow each other.
#[derive(Default)]
pub(super) struct Trampolines {
    pub start: u64,
    /// Where the handler's address is stored.
    pub handler: u64,
    pub bytes: Vec<u8>,
    pub rows: Vec<Row>,
}

impl Trampolines {
    pub fn end(&self) -> u64 {
        self.start.wrapping_add(self.bytes.len() as u64)
    }

    pub fn row(&mut self, original: u64, depth: u32) {
        if self.rows.last().is_none_or(|last| (last.original, last.depth) != (original, depth)) {
            self.rows.push(Row { address: self.end(), original, depth });
        }
    }

    /// Begins the trampoline for the hooks in a window. Returns each hook with the address of its record.
    pub fn describe(&mut self, window: &Range<u64>, hooks: &[Hook]) -> Vec<(Hook, u64)> {
        let mut records = vec![];
        for &hook @ Hook { address, data, may_return } in hooks {
            records.push((hook, self.end()));
            let offset = (address - window.start) as u32;
            self.bytes.extend(Record { offset, may_return: may_return.into(), data }.as_bytes());
        }
        let (bytes, hooks) = ((window.end - window.start) as u32, hooks.len() as u32);
        self.bytes.extend(Header { start: window.start, bytes, hooks }.as_bytes());
        records
    }

    /// Ends a trampoline.
    pub fn align(&mut self) {
        self.bytes.resize(self.bytes.len().next_multiple_of(ALIGNMENT), 0);
    }
}

/// Where the code starts in a trampoline with this many hooks.
pub(super) fn code_offset(hooks: usize) -> u64 {
    (hooks * size_of::<Record>() + size_of::<Header>()) as u64
}

/// The window and the hooks of the trampoline whose code starts at `address`.
pub(super) fn read_hooks(
    address: u64,
    read: &impl Fn(u64, usize) -> Option<Vec<u8>>,
) -> Option<(Range<u64>, Vec<Hook>)> {
    let header = Header::read_from_bytes(&read(address.wrapping_sub(code_offset(0)), size_of::<Header>())?).ok()?;
    let count = usize::from(u8::try_from(header.hooks).ok()?);
    let records = read(address.wrapping_sub(code_offset(count)), count * size_of::<Record>())?;
    let records = records.chunks(size_of::<Record>()).filter_map(|bytes| Record::read_from_bytes(bytes).ok());
    let hook = |Record { offset, may_return, data, .. }| Hook {
        address: header.start.wrapping_add(offset.into()),
        data,
        may_return: may_return != 0,
    };
    Some((header.start..header.start.checked_add(header.bytes.into())?, records.map(hook).collect()))
}

/// The functions and cold parts that the unwind tables or the symbols give, sorted and without overlap.
pub(super) fn all_functions(image: &Image<'_>) -> Vec<Range<u64>> {
    let others = image.functions().filter(|symbol| symbol.size > 0 && image.function_around(symbol.address).is_none());
    let others = others.map(|symbol| symbol.address..symbol.address.saturating_add(symbol.size));
    let mut all: Vec<_> = image.function_ranges().chain(others).collect();
    all.sort_unstable_by_key(|function| (function.start, Reverse(function.end)));
    all.dedup_by_key(|function| function.start);
    for nth in 1..all.len() {
        all[nth - 1].end = all[nth - 1].end.min(all[nth].start);
    }
    all
}
