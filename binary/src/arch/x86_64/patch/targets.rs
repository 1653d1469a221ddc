//! Finds every address in a file that control can reach other than from the instruction before it. Such an address may
//! start a window, but must not lie inside one. It does no harm to find too many.

use super::{
    super::{
        decode::{instructions_from, instructions_in},
        instructions::is_padding,
    },
    window::JUMP_BYTES,
};
use crate::{arch::hooks::all_functions, elf::Image};
use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind};
use rustc_hash::FxHashSet;
use std::ops::Range;

pub struct Targets {
    code: Range<u64>,
    /// One bit for each byte of `code`.
    bits: Vec<u64>,
    /// The functions and cold parts, sorted and without overlap.
    functions: Vec<Range<u64>>,
    /// For each group of functions that are patched together, the index of its first.
    groups: Vec<usize>,
}

/// A function that is shorter than this may have no room for its jumps, and can use that of its neighbours.
const MIN_GROUP_BYTES: u64 = 256;

/// The address of a function's first instruction after any `endbr64`, which indirect calls need in place.
pub fn code_start(image: &Image<'_>, function: u64) -> u64 {
    let first = instructions_from(image, function).next();
    first.filter(|first| first.mnemonic() == Mnemonic::Endbr64).map_or(function, |first| first.next_ip())
}

/// The address that an instruction takes or contains as a constant.
pub(super) fn address_in(instruction: &Instruction) -> Option<u64> {
    match instruction.mnemonic() {
        Mnemonic::Lea if instruction.is_ip_rel_memory_operand() => Some(instruction.ip_rel_memory_address()),
        Mnemonic::Lea => Some(instruction.memory_displacement64()),
        Mnemonic::Mov | Mnemonic::Add => instruction.try_immediate(1).ok(),
        Mnemonic::Push => instruction.try_immediate(0).ok(),
        _ => None,
    }
}

impl Targets {
    /// Reads all the file's code and data.
    pub fn of(image: &Image<'_>) -> Self {
        let code = image.code();
        // A damaged file may claim more code than it has.
        let code = code.start..code.end.min(code.start.saturating_add(image.file_bytes()).saturating_mul(4));
        let bits = vec![0; (code.end - code.start).div_ceil(64) as usize];
        let mut targets = Self { code, bits, functions: all_functions(image), groups: vec![] };
        image.functions().for_each(|symbol| targets.add(symbol.address));
        targets.groups = groups_of(image, &targets.functions);
        image.definitions().for_each(|symbol| targets.add(symbol.address));
        image.landing_pads().into_iter().chain(image.stored_addresses()).for_each(|address| targets.add(address));
        let mut tables = FxHashSet::default();
        image.code_sections().for_each(|section| targets.scan(image, section, &mut tables));
        tables.into_iter().for_each(|table| targets.add_table(image, table));
        targets
    }

    fn add(&mut self, address: u64) {
        if self.code.contains(&address) {
            let at = address - self.code.start;
            self.bits[(at / 64) as usize] |= 1 << (at % 64);
        }
    }

    pub(super) fn contains(&self, address: u64) -> bool {
        let at = address.wrapping_sub(self.code.start);
        self.bits.get((at / 64) as usize).is_none_or(|word| word >> (at % 64) & 1 != 0)
    }

    fn function_around(&self, address: u64) -> Option<usize> {
        let last = self.functions.partition_point(|function| function.start <= address).checked_sub(1)?;
        self.functions[last].contains(&address).then_some(last)
    }

    pub(super) fn is_function_start(&self, address: u64) -> bool {
        self.function_around(address).is_some_and(|nth| self.functions[nth].start == address)
    }

    /// The functions in the group around an address, and where the next function starts.
    pub(super) fn group_around(&self, address: u64) -> Option<(&[Range<u64>], u64)> {
        let own = self.function_around(address)?;
        let next = self.groups.partition_point(|&first| first <= own);
        let end = self.groups.get(next).copied().unwrap_or(self.functions.len());
        let group = &self.functions[self.groups[next - 1]..end];
        Some((group, self.functions.get(end).map_or(group.last()?.end, |next| next.start)))
    }

    /// Decodes a section, starting afresh at each function. Adds the addresses that may be jump tables to `tables`.
    fn scan(&mut self, image: &Image<'_>, section: Range<u64>, tables: &mut FxHashSet<u64>) {
        let starts = self.functions.iter().map(|function| function.start).filter(|start| section.contains(start));
        let bounds: Vec<u64> = [section.start].into_iter().chain(starts).chain([section.end]).collect();
        let mut instruction = Instruction::default();
        for &[start, end] in bounds.array_windows() {
            self.add(start);
            let bytes = image.bytes_from(start).unwrap_or_default();
            let mut decoder = Decoder::with_ip(64, bytes, start, DecoderOptions::NONE);
            while decoder.can_decode() && decoder.ip() < end {
                decoder.decode_out(&mut instruction);
                if instruction.op0_kind() == OpKind::NearBranch64 {
                    self.add(instruction.near_branch_target());
                } else if let Some(address) = address_in(&instruction) {
                    self.add(address);
                    tables.extend(instruction.is_ip_rel_memory_operand().then_some(address));
                }
            }
        }
    }

    /// Takes the data at `table` for distances from there, of four bytes and of eight, as long as they lead into code.
    fn add_table(&mut self, image: &Image<'_>, table: u64) {
        let bytes = image.bytes_from(table).unwrap_or_default();
        let short = bytes.as_chunks().0.iter().map(|&entry| i32::from_le_bytes(entry).into());
        let long = bytes.as_chunks().0.iter().map(|&entry| i64::from_le_bytes(entry));
        let is_in_function = |&address: &u64| {
            // clang points the cases that cannot occur at the end of the function.
            self.function_around(address).or(self.function_around(address.wrapping_sub(1))).is_some()
        };
        let short = short.map(|distance| table.wrapping_add_signed(distance)).take_while(is_in_function);
        let long = long.map(|distance| table.wrapping_add_signed(distance)).take_while(is_in_function);
        short.chain(long).collect::<Vec<_>>().into_iter().for_each(|address| self.add(address));
    }
}

/// Joins a function that has too little padding for a jump with its neighbours, and a short rest with the group before
/// it.
fn groups_of(image: &Image<'_>, functions: &[Range<u64>]) -> Vec<usize> {
    let lacks_room = |function: &Range<u64>| {
        let next = functions.get(functions.partition_point(|other| other.start <= function.start));
        next.is_none_or(|next| next.start - function.end < JUMP_BYTES)
    };
    let is_close = |before: &Range<u64>, next: &Range<u64>| {
        let gap = || instructions_in(image, before.end..next.start).take_while(is_padding).last();
        before.end == next.start
            || (lacks_room(before) || lacks_room(next)) && gap().is_some_and(|it| it.next_ip() == next.start)
    };
    let (mut groups, mut index) = (vec![], 0);
    for run in functions.chunk_by(is_close) {
        let (mut start, end) = (run[0].start, run[run.len() - 1].end);
        groups.push(index);
        for (nth, function) in run.iter().enumerate() {
            if function.start - start >= MIN_GROUP_BYTES && end - function.start >= MIN_GROUP_BYTES {
                groups.push(index + nth);
                start = function.start;
            }
        }
        index += run.len();
    }
    groups
}
