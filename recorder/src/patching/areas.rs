//! The areas in which a process keeps its trampolines. `probes/common/trampolines.h` has their layout.

use crate::{
    arch::release_fence,
    process::{Mapping, Memory},
};
use nix::unistd::Pid;
use rtrace_binary::code::Patch;
use rtrace_probes::layout::{self, AREA_BYTES, AREA_MAGIC, AREA_REACH, AreaRow};
use rustc_hash::FxHashMap;
use std::{io, mem::offset_of};
use zerocopy::{FromBytes, IntoBytes};

const BYTES: u64 = AREA_BYTES as u64;
/// Trampolines start here, at a multiple of their alignment.
const HEADER_BYTES: u32 = (size_of::<layout::Area>() as u32).next_multiple_of(16);
const ROW_BYTES: u64 = size_of::<AreaRow>() as u64;

#[derive(Clone, Copy)]
pub struct Area {
    pub start: u64,
    header: layout::Area,
}

impl Area {
    /// `None` if there is no area around the address.
    pub fn around(memory: &Memory, address: u64) -> Option<Self> {
        let start = address - address % BYTES;
        let header: layout::Area = memory.read(start, 0)?;
        (header.magic == AREA_MAGIC).then_some(Self { start, header })
    }

    pub fn all(pid: Pid, memory: &Memory) -> Vec<Self> {
        let anonymous = Mapping::executable(pid).into_iter().filter(|mapping| mapping.path.as_os_str().is_empty());
        let starts =
            anonymous.flat_map(|it| (it.range.start.next_multiple_of(BYTES)..it.range.end).step_by(BYTES as _));
        starts.filter_map(|start| Self::around(memory, start)).collect()
    }

    /// Writes the header of an area that the process has just mapped.
    pub fn create(memory: &Memory, start: u64, handler: u64) -> io::Result<()> {
        memory.write(
            start,
            layout::Area { magic: AREA_MAGIC, handler, used_bytes: HEADER_BYTES, row_count: 0 }.as_bytes(),
        )
    }

    /// Nothing jumps to the area any longer. It stays mapped, since threads may still be in it.
    pub fn retire(&self, memory: &Memory) -> io::Result<()> {
        memory.write(self.start + offset_of!(layout::Area, magic) as u64, 0u64.as_bytes())
    }

    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < BYTES
    }

    pub fn reaches(&self, address: u64) -> bool {
        self.start.abs_diff(address) <= AREA_REACH.into()
    }

    pub fn is_used(&self) -> bool {
        self.header.row_count > 0
    }

    pub fn handler(&self) -> u64 {
        self.start + offset_of!(layout::Area, handler) as u64
    }

    /// Where the next trampoline goes.
    pub fn next(&self) -> u64 {
        self.start + u64::from(self.header.used_bytes)
    }

    fn row_address(&self, nth: u32) -> u64 {
        (self.start + BYTES).saturating_sub((u64::from(nth) + 1) * ROW_BYTES)
    }

    pub fn free_bytes(&self) -> u64 {
        self.row_address(self.header.row_count).saturating_sub(self.next())
    }

    pub fn has_room_for(&self, patch: &Patch) -> bool {
        patch.trampolines.len() as u64 + patch.rows.len() as u64 * ROW_BYTES <= self.free_bytes()
    }

    /// Writes a patch's trampolines, which nothing jumps to yet.
    pub fn append(&mut self, memory: &Memory, patch: &Patch, bias: u64) -> io::Result<()> {
        let relative = |linked: u64| linked.wrapping_add(bias).wrapping_sub(self.start);
        let rows = patch.rows.iter().rev().map(|row| AreaRow {
            offset: relative(row.address) as u32,
            depth: row.depth,
            original: relative(row.original).cast_signed(),
        });
        let rows: Vec<_> = rows.collect();
        memory.write(self.next(), &patch.trampolines)?;
        self.header.used_bytes += patch.trampolines.len() as u32;
        self.header.row_count += rows.len() as u32;
        memory.write(self.row_address(self.header.row_count) + ROW_BYTES, rows.as_bytes())?;
        // A running thread may be unwinding through the area, and searches as many rows as the header counts.
        release_fence();
        memory.write(self.start, self.header.as_bytes())
    }
}

/// Whether some recording has prepared the process for patches.
pub fn has_areas(pid: Pid) -> bool {
    !Area::all(pid, &Memory::of(pid)).is_empty()
}

/// Copies of the rows of a process's areas. Its last samples are unwound when it has ended and cannot be read.
#[derive(Default)]
pub struct AreaRows {
    /// Keyed by the area's start. The rows are in the order of their offsets.
    copies: FxHashMap<u64, (Area, Vec<AreaRow>)>,
}

impl AreaRows {
    /// Brings the copy of the area around the address up to date, if the process can still be read.
    pub fn update(&mut self, memory: &Memory, address: u64) -> Option<()> {
        let start = address - address % BYTES;
        let header: layout::Area = memory.read(start, 0)?;
        if header.magic != AREA_MAGIC {
            self.copies.remove(&start);
            return None;
        }
        if self.copies.get(&start).is_none_or(|(known, _)| known.header.as_bytes() != header.as_bytes()) {
            let (area, bytes) = (Area { start, header }, u64::from(header.row_count) * ROW_BYTES);
            let table = memory.bytes(start + BYTES.checked_sub(bytes)?, bytes as usize)?;
            let rows = table.rchunks(ROW_BYTES as usize).filter_map(|row| AreaRow::read_from_bytes(row).ok());
            self.copies.insert(start, (area, rows.collect()));
        }
        Some(())
    }

    /// Whether the address is in an area, as of the last update.
    pub fn contains(&self, address: u64) -> bool {
        self.copies.contains_key(&(address - address % BYTES))
    }

    /// For an address in a trampoline: the instruction that it stands for, and how much deeper the stack is there.
    pub fn original_instruction(&mut self, memory: &Memory, address: u64) -> Option<(u64, u64)> {
        self.update(memory, address);
        let (area, rows) = self.copies.get(&(address - address % BYTES)).filter(|(area, _)| address < area.next())?;
        let after = rows.partition_point(|row| u64::from(row.offset) <= address - area.start);
        rows.get(after.saturating_sub(1)).map(|row| (area.start.wrapping_add_signed(row.original), row.depth.into()))
    }
}
