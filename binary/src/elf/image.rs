//! A parsed ELF file: its segments, its dynamic section, and the tables that are read on first use.

use super::{
    caller::CallerRule,
    exceptions::landing_pads,
    relocations::{Slot, read_slots},
    unwind::{Rule, UnwindTables},
};
use crate::abi::{self, PAGE_BYTES};
use object::{
    Endianness, Object, ObjectSection, ObjectSegment, SectionKind, elf,
    read::elf::{Dyn, ElfFile64, ElfSegment64, ProgramHeader},
};
use rustc_hash::FxHashMap;
use std::{cell::OnceCell, ops::Range};

/// All addresses are as linked, not as loaded.
pub struct Image<'a> {
    pub(super) file: ElfFile64<'a, Endianness>,
    slots: OnceCell<FxHashMap<u64, Slot<'a>>>,
    unwind_tables: OnceCell<Option<UnwindTables<'a>>>,
}

impl<'a> Image<'a> {
    /// `None` for anything but an ELF file for this processor.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let file = ElfFile64::parse(bytes).ok().filter(|file| file.architecture() == abi::ARCHITECTURE)?;
        Some(Self { file, slots: OnceCell::new(), unwind_tables: OnceCell::new() })
    }

    pub fn is_shared_library(&self) -> bool {
        self.dynamic_bytes(elf::DT_SONAME).next().is_some()
    }

    /// The path of the program's loader; `None` for a static program.
    pub fn interpreter(&self) -> Option<&'a str> {
        let mut headers = self.file.elf_program_headers().iter();
        str::from_utf8(headers.find_map(|header| header.interpreter(self.file.endian(), self.file.data()).ok()?)?).ok()
    }

    pub fn build_id(&self) -> Option<&'a [u8]> {
        self.file.build_id().ok()?
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.file.section_by_name(name).is_some()
    }

    /// The strings of the dynamic section's entries with this tag.
    pub fn dynamic_strings(&self, tag: u32) -> impl Iterator<Item = &'a str> {
        self.dynamic_bytes(tag).filter_map(|bytes| str::from_utf8(bytes).ok())
    }

    /// Like `dynamic_strings`, for paths, which need not be UTF-8.
    pub fn dynamic_bytes(&self, tag: u32) -> impl Iterator<Item = &'a [u8]> {
        let (endian, strings) = (self.file.endian(), self.file.elf_dynamic_symbol_table().strings());
        let headers = self.file.elf_program_headers().iter();
        let entries = headers.filter_map(move |header| header.dynamic(endian, self.file.data()).ok()?).flatten();
        entries
            .filter(move |entry| entry.tag32(endian) == Some(tag))
            .filter_map(move |entry| entry.string(endian, strings).ok())
    }

    /// The words that the loader relocates, by their addresses.
    pub fn slots(&self) -> &FxHashMap<u64, Slot<'a>> {
        self.slots.get_or_init(|| read_slots(&self.file))
    }

    /// The target of the pointer that is stored at `address`, if the target is in this file.
    pub fn pointer_at(&self, address: u64) -> Option<u64> {
        // With packed relocations, or in a file that is not relocated, the slot itself contains the address.
        let stored = || Some(u64::from_le_bytes(*self.bytes_from(address)?.first_chunk()?));
        self.slots().get(&address).map_or_else(stored, |slot| slot.target).filter(|&target| target != 0)
    }

    /// The addresses that a section consists of.
    pub fn pointers_in(&self, section: &str) -> impl Iterator<Item = u64> {
        let slots =
            self.file.section_by_name(section).map_or(0..0, |it| it.address()..it.address().saturating_add(it.size()));
        slots.step_by(size_of::<u64>()).map_while(|slot| self.bytes_from(slot).map(|_| self.pointer_at(slot))).flatten()
    }

    pub fn is_writable(&self, address: u64) -> bool {
        let endian = self.file.endian();
        self.file.segments().any(|segment| {
            segment.elf_program_header().p_flags(endian) & elf::PF_W != 0
                && address.wrapping_sub(segment.address()) < segment.size()
        })
    }

    pub fn file_offset(&self, address: u64) -> Option<u64> {
        self.file.segments().find_map(|segment| {
            let ((start, length), within) = (segment.file_range(), address.wrapping_sub(segment.address()));
            start.checked_add(within).filter(|_| within < length)
        })
    }

    /// The file's bytes from `address` to the end of the file.
    pub fn bytes_from(&self, address: u64) -> Option<&'a [u8]> {
        self.file.data().get(usize::try_from(self.file_offset(address)?).ok()?..)
    }

    /// The address of the code at a file offset. The offset may be that of a mapping, which starts at the page boundary
    /// before its segment.
    pub fn code_address(&self, offset: u64) -> Option<u64> {
        self.code_segments().find_map(|segment| {
            let (start, length) = segment.file_range();
            let is_within = start & !(PAGE_BYTES - 1) <= offset && offset < start.saturating_add(length);
            is_within.then(|| segment.address().wrapping_add(offset).wrapping_sub(start))
        })
    }

    /// The smallest range that covers all executable segments.
    pub fn code(&self) -> Range<u64> {
        let ranges = self.code_segments().map(|code| code.address()..code.address().saturating_add(code.size()));
        ranges.reduce(|all, next| all.start.min(next.start)..all.end.max(next.end)).unwrap_or(0..0)
    }

    /// The sections with machine code.
    pub fn code_sections(&self) -> impl Iterator<Item = Range<u64>> {
        let code = self.file.sections().filter(|section| section.kind() == SectionKind::Text);
        code.map(|section| section.address()..section.address().saturating_add(section.size()))
    }

    pub fn file_bytes(&self) -> u64 {
        self.file.data().len() as u64
    }

    /// Every address that the file's data may contain: the targets of relocations, and all aligned words.
    pub fn stored_addresses(&self) -> impl Iterator<Item = u64> {
        let is_data = |kind| !matches!(kind, SectionKind::Text | SectionKind::Metadata);
        let data = self.file.sections().filter(move |section| section.address() != 0 && is_data(section.kind()));
        let words = data.flat_map(|section| {
            let bytes = section.data().unwrap_or_default();
            bytes.get((section.address().wrapping_neg() % 8) as usize..).unwrap_or_default().as_chunks().0
        });
        words.map(|&word| u64::from_le_bytes(word)).chain(self.slots().values().filter_map(|slot| slot.target))
    }

    /// Where the unwinder may resume a function for an exception.
    pub fn landing_pads(&self) -> Vec<u64> {
        let tables = self.unwind_tables().into_iter().flat_map(UnwindTables::exception_tables);
        tables
            .flat_map(|(function, table)| landing_pads(function, self.bytes_from(table).unwrap_or_default()))
            .collect()
    }

    fn code_segments(&self) -> impl Iterator<Item = ElfSegment64<'a, '_, Endianness>> {
        self.file.segments().filter(|segment| segment.elf_program_header().p_flags(self.file.endian()) & elf::PF_X != 0)
    }

    /// The function, or cold part of a function, that contains `address`, according to the unwind tables.
    pub fn function_around(&self, address: u64) -> Option<Range<u64>> {
        self.unwind_tables()?.function_around(address)
    }

    /// All functions and cold parts in the unwind tables, sorted by address.
    pub fn function_ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.unwind_tables().into_iter().flat_map(UnwindTables::function_ranges)
    }

    /// How to unwind the frame of the code at `address`.
    pub(crate) fn caller_rule(&self, address: u64) -> Option<CallerRule> {
        let in_signal_return = || {
            // The address may be the one before a return address.
            let (offset, start) = (abi::SIGNAL_REGISTERS_AT?, address.checked_next_multiple_of(4)?);
            let is_start =
                |&start: &u64| self.bytes_from(start).is_some_and(|code| code.starts_with(abi::SIGNAL_RETURN));
            Some(CallerRule::for_signal_return([start, start.wrapping_sub(4)].into_iter().find(is_start)?, offset))
        };
        in_signal_return().or_else(|| self.unwind_tables()?.caller_rule(address))
    }

    /// The unwind rules of the function that contains `address`, sorted by address.
    pub fn rules(&self, address: u64) -> Option<Vec<Rule>> {
        self.unwind_tables()?.rules(address)
    }

    fn unwind_tables(&self) -> Option<&UnwindTables<'a>> {
        let read = || {
            let section = self.file.section_by_name(".eh_frame")?;
            Some(UnwindTables::parse(section.address(), section.data().ok()?))
        };
        self.unwind_tables.get_or_init(read).as_ref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::elf::{
        sample::{Sample, function},
        unwind::AT_TOP,
    };

    #[test]
    fn text_and_truncated_files_are_refused() {
        let bytes = Sample::build("").bytes();
        assert!(Image::parse(b"#!/bin/sh\n").is_none());
        assert!((0..bytes.len()).step_by(97).all(|length| Image::parse(&bytes[..length]).is_none()));
    }

    #[test]
    fn addresses_offsets_and_pointers_resolve_with_and_without_relocations() {
        for options in ["-pie", "-no-pie"] {
            let bytes = Sample::build(options).bytes();
            let image = Image::parse(&bytes).unwrap();
            let report = function(&image, "report").address;
            let callback = image.definitions().find(|symbol| symbol.name == "callback").unwrap().address;
            assert_eq!(image.code_address(image.file_offset(report).unwrap()), Some(report));
            assert_eq!(image.pointer_at(callback), Some(report));
            assert!(image.is_writable(callback) && !image.is_writable(report));
            assert!(image.slots().values().any(|slot| slot.callee == Some("puts") && slot.target.is_none()));
            assert!(image.dynamic_strings(elf::DT_NEEDED).any(|name| name.starts_with("libc.so")));
        }
    }

    #[test]
    fn unwind_tables_give_a_stripped_functions_extent_and_frame() {
        let sample = Sample::build("-fno-omit-frame-pointer");
        let bytes = sample.bytes();
        let solve = function(&Image::parse(&bytes).unwrap(), "solve");
        sample.run("strip app");
        let stripped = sample.bytes();
        let image = Image::parse(&stripped).unwrap();
        assert_eq!(image.function_around(solve.address + 1), Some(solve.address..solve.address + solve.size));
        let rules = image.rules(solve.address).unwrap();
        assert_eq!(Rule::at(&rules, solve.address).unwrap().top, AT_TOP);
        let rule = rules.iter().find(|rule| rule.saved_frame_pointer.is_some()).unwrap();
        assert_eq!(rule.saved_frame_pointer, rule.saved_return_address.map(|distance| distance + 8));
    }

    #[test]
    fn unwinding_at_an_entry_pops_the_return_address() {
        let bytes = Sample::build("").bytes();
        let image = Image::parse(&bytes).unwrap();
        let [sp, ip] = [abi::STACK_POINTER, abi::INSTRUCTION_POINTER].map(|register| usize::from(register.0));
        let mut registers = [None; abi::REGISTER_COUNT];
        registers[sp] = Some(0x7000);
        abi::LINK_REGISTER.into_iter().for_each(|link| registers[usize::from(link.0)] = Some(0x1234));
        let stack = &mut |address| (address == 0x7000).then_some(0x1234);
        let caller = image.caller_rule(function(&image, "solve").address).unwrap().caller(&registers, stack).unwrap();
        assert_eq!((caller[sp], caller[ip]), (Some(0x7000 + u64::from(abi::RETURN_ADDRESS_BYTES)), Some(0x1234)));
    }
}
