//! Reads the unwind tables in `.eh_frame`. Even in a stripped file, they say where each function ends and where its
//! return address is.

use super::caller::CallerRule;
use crate::abi::{self, FRAME_POINTER, RETURN_ADDRESS, STACK_POINTER};
use gimli::{
    BaseAddresses, CallFrameInstruction, CfaRule, CieOrFde, EhFrame, EhFrameOffset, EndianSlice, FrameDescriptionEntry,
    LittleEndian, Register, RegisterRule, UnwindContext, UnwindSection,
};
use std::ops::Range;

pub(super) struct UnwindTables<'a> {
    frames: EhFrame<EndianSlice<'a, LittleEndian>>,
    bases: BaseAddresses,
    /// Each function's code and its entry in `frames`, sorted by address.
    index: Vec<(Range<u64>, EhFrameOffset)>,
}

/// The register from which a stack address is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    StackPointer,
    FramePointer,
}

impl Base {
    /// The register's DWARF number.
    pub fn register(self) -> usize {
        usize::from(if self == Self::StackPointer { STACK_POINTER.0 } else { FRAME_POINTER.0 })
    }
}

/// The top of the frame wherever the stack is as the call has left it, as at a function's entry.
pub const AT_TOP: Option<(Base, u32)> = Some((Base::StackPointer, abi::RETURN_ADDRESS_BYTES));

/// How to find the caller's frame from a range of instructions.
#[derive(Clone, Debug)]
pub struct Rule {
    pub code: Range<u64>,
    /// The top of the frame (DWARF's CFA), the caller's stack pointer. `None` if there is no caller, or if finding
    /// it takes more than a register and an offset.
    pub top: Option<(Base, u32)>,
    /// How far below the top of the frame the caller's frame pointer is saved.
    pub saved_frame_pointer: Option<u32>,
    /// The same for the return address. `None` while that is in a link register.
    pub saved_return_address: Option<u32>,
}

impl<'a> UnwindTables<'a> {
    /// Indexes the section's bytes, which are linked at `address`.
    pub fn parse(address: u64, bytes: &'a [u8]) -> Self {
        let bases = BaseAddresses::default().set_eh_frame(address);
        let mut frames = EhFrame::new(bytes, LittleEndian);
        frames.set_vendor(abi::DWARF_VENDOR);
        let (mut entries, mut index) = (frames.entries(&bases), vec![]);
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(entry) = entry
                && let Ok(entry) = entry.parse(EhFrame::cie_from_offset)
            {
                index.push((entry.initial_address()..entry.end_address(), EhFrameOffset(entry.offset())));
            }
        }
        index.retain(|(code, _)| !code.is_empty());
        index.sort_unstable_by_key(|(code, _)| code.start);
        Self { frames, bases, index }
    }

    fn entry_around(&self, address: u64) -> Option<&(Range<u64>, EhFrameOffset)> {
        let index = &self.index;
        index[..index.partition_point(|(code, _)| code.start <= address)].last().filter(|(code, _)| address < code.end)
    }

    pub fn function_around(&self, address: u64) -> Option<Range<u64>> {
        self.entry_around(address).map(|(code, _)| code.clone())
    }

    pub fn function_ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.index.iter().map(|(code, _)| code.clone())
    }

    /// The start of each function that has an exception table, and that table's address.
    pub fn exception_tables(&self) -> impl Iterator<Item = (u64, u64)> {
        self.index.iter().filter_map(|(code, offset)| {
            let entry = self.frames.fde_from_offset(&self.bases, *offset, EhFrame::cie_from_offset).ok()?;
            Some((code.start, entry.lsda()?.direct().ok()?))
        })
    }

    pub fn caller_rule(&self, address: u64) -> Option<CallerRule> {
        let (Self { frames, bases, .. }, &(_, offset)) = (self, self.entry_around(address)?);
        let (entry, mut context) =
            (frames.fde_from_offset(bases, offset, EhFrame::cie_from_offset).ok()?, UnwindContext::new());
        let row = entry.unwind_info_for_address(frames, bases, &mut context, address).ok()?;
        CallerRule::new(
            row,
            entry.initial_address(),
            entry.is_signal_trampoline(),
            self.link_register(&entry),
            |expression| Some(expression.get(frames).ok()?.0.slice()),
        )
    }

    /// Where the return address is unless a rule says otherwise. A thread's first function declares that it has none.
    fn link_register(&self, entry: &FrameDescriptionEntry<EndianSlice<'a, LittleEndian>>) -> Option<Register> {
        let (link, mut instructions) = (abi::LINK_REGISTER?, entry.instructions(&self.frames, &self.bases));
        let mut all = std::iter::from_fn(|| instructions.next().ok()?);
        (!all.any(|next| next == CallFrameInstruction::Undefined { register: link })).then_some(link)
    }

    pub fn rules(&self, address: u64) -> Option<Vec<Rule>> {
        let (Self { frames, bases, .. }, &(_, offset)) = (self, self.entry_around(address)?);
        let entry = frames.fde_from_offset(bases, offset, EhFrame::cie_from_offset).ok()?;
        let (mut context, mut rules) = (UnwindContext::new(), vec![]);
        let mut rows = entry.rows(frames, bases, &mut context).ok()?;
        let has_link = self.link_register(&entry).is_some();
        while let Some(row) = rows.next_row().ok()? {
            let saved = |register| match row.register(register) {
                RegisterRule::Offset(offset) => offset.wrapping_neg().try_into().ok(),
                _ => None,
            };
            let top = match *row.cfa() {
                _ if !has_link && saved(RETURN_ADDRESS) != Some(abi::RETURN_ADDRESS_BYTES) => None,
                CfaRule::RegisterAndOffset { register: STACK_POINTER, offset } => Some((Base::StackPointer, offset)),
                CfaRule::RegisterAndOffset { register: FRAME_POINTER, offset } => Some((Base::FramePointer, offset)),
                _ => None,
            };
            rules.push(Rule {
                code: row.start_address()..row.end_address(),
                top: top.and_then(|(base, offset)| Some((base, offset.try_into().ok()?))),
                saved_frame_pointer: saved(FRAME_POINTER),
                saved_return_address: saved(RETURN_ADDRESS),
            });
        }
        Some(rules)
    }
}

impl Rule {
    /// The rule that applies at `address`, among `rules` that are sorted by address.
    pub fn at(rules: &[Self], address: u64) -> Option<&Self> {
        rules[..rules.partition_point(|rule| rule.code.start <= address)].last().filter(|rule| address < rule.code.end)
    }
}
