//! The areas in which a process keeps its trampolines. `probes/common/trampolines.h` has their layout.

use crate::process::{Mapping, Memory};
use nix::unistd::Pid;
use rtrace_binary::arch::Patch;
use rtrace_probes::layout::{self, AREA_BYTES, AREA_MAGIC, AREA_REACH, AreaRow};
use std::{io, mem::offset_of};
use zerocopy::IntoBytes;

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
        memory.write(self.start, self.header.as_bytes())
    }
}

/// Whether some recording has prepared the process for patches.
pub fn has_areas(pid: Pid) -> bool {
    !Area::all(pid, &Memory::of(pid)).is_empty()
}

/// For an address in a trampoline: the instruction that it stands for, and how much deeper the stack is there.
pub fn original_instruction(memory: &Memory, address: u64) -> Option<(u64, u64)> {
    let area = Area::around(memory, address)?;
    let row = |nth| memory.read::<AreaRow>(area.row_address(nth), 0);
    let (mut first, mut count) = (0, area.header.row_count);
    while count > 1 {
        let half = count / 2;
        first += if u64::from(row(first + half)?.offset) <= address - area.start { half } else { 0 };
        count -= half;
    }
    row(first).map(|row| (area.start.wrapping_add_signed(row.original), row.depth.into()))
}
