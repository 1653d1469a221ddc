//! The unwind tables. They say where each function ends and where its return address lies, even in a stripped file.

use super::Image;
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameOffset, EndianSlice, LittleEndian, RegisterRule, UnwindContext,
    UnwindSection, X86_64,
};
use object::{Object, ObjectSection};
use std::ops::Range;

/// As DWARF numbers them. The last is the instruction pointer.
pub type Registers = [u64; 17];

pub(super) struct Tables<'a> {
    frames: EhFrame<EndianSlice<'a, LittleEndian>>,
    bases: BaseAddresses,
    /// In ascending order.
    index: Vec<(Range<u64>, EhFrameOffset)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    StackPointer,
    FramePointer,
}

/// How to find the caller from a stretch of code.
#[derive(Clone, Debug)]
pub struct Rule {
    pub code: Range<u64>,
    /// The address just above the return address. `None` where there is no caller, or it takes more to find it.
    pub top: Option<(Base, u32)>,
    /// How far below that the caller's frame pointer is saved.
    pub saved_frame_pointer: Option<u16>,
}

impl<'a> Image<'a> {
    fn tables(&self) -> Option<&Tables<'a>> {
        let read = || {
            let section = self.file.section_by_name(".eh_frame")?;
            let bases = BaseAddresses::default().set_eh_frame(section.address());
            let frames = EhFrame::new(section.data().ok()?, LittleEndian);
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
            Some(Tables { frames, bases, index })
        };
        self.unwind.get_or_init(read).as_ref()
    }

    fn entry_around(&self, address: u64) -> Option<&(Range<u64>, EhFrameOffset)> {
        let index = &self.tables()?.index;
        index[..index.partition_point(|(code, _)| code.start <= address)].last().filter(|(code, _)| address < code.end)
    }

    /// The function, or cold part of one, around `address`.
    pub fn function_around(&self, address: u64) -> Option<Range<u64>> {
        self.entry_around(address).map(|(code, _)| code.clone())
    }

    /// All functions and cold parts, in ascending order.
    pub fn function_ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.tables().into_iter().flat_map(|tables| &tables.index).map(|(code, _)| code.clone())
    }

    /// The registers of whoever called the code at `address`. Only those that a callee preserves are right.
    pub fn caller(&self, address: u64, own: &Registers, read: impl Fn(u64) -> Option<u64>) -> Option<Registers> {
        let (Tables { frames, bases, .. }, &(_, offset)) = (self.tables()?, self.entry_around(address)?);
        let (entry, mut context) =
            (frames.fde_from_offset(bases, offset, EhFrame::cie_from_offset).ok()?, UnwindContext::new());
        let row = entry.unwind_info_for_address(frames, bases, &mut context, address).ok()?;
        let top = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                own.get(usize::from(register.0))?.checked_add_signed(offset)?
            }
            // So it is in a linkage stub that has been bound.
            CfaRule::Expression(_) => own[usize::from(X86_64::RSP.0)].checked_add(8)?,
        };
        let mut caller = *own;
        caller[usize::from(X86_64::RSP.0)] = top;
        for (register, rule) in row.registers() {
            if let (Some(value), &RegisterRule::Offset(offset)) = (caller.get_mut(usize::from(register.0)), rule) {
                *value = read(top.checked_add_signed(offset)?)?;
            }
        }
        matches!(row.register(X86_64::RA), RegisterRule::Offset(_)).then_some(caller)
    }

    /// Those of the function around `address`, in ascending order.
    pub fn rules(&self, address: u64) -> Option<Vec<Rule>> {
        let (Tables { frames, bases, .. }, &(_, offset)) = (self.tables()?, self.entry_around(address)?);
        let entry = frames.fde_from_offset(bases, offset, EhFrame::cie_from_offset).ok()?;
        let (mut context, mut rules) = (UnwindContext::new(), vec![]);
        let mut rows = entry.rows(frames, bases, &mut context).ok()?;
        while let Some(row) = rows.next_row().ok()? {
            let top = match *row.cfa() {
                _ if row.register(X86_64::RA) != RegisterRule::Offset(-8) => None,
                CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => Some((Base::StackPointer, offset)),
                CfaRule::RegisterAndOffset { register: X86_64::RBP, offset } => Some((Base::FramePointer, offset)),
                _ => None,
            };
            rules.push(Rule {
                code: row.start_address()..row.end_address(),
                top: top.and_then(|(base, offset)| Some((base, offset.try_into().ok()?))),
                saved_frame_pointer: match row.register(X86_64::RBP) {
                    RegisterRule::Offset(offset) => offset.wrapping_neg().try_into().ok(),
                    _ => None,
                },
            });
        }
        Some(rules)
    }
}

impl Rule {
    /// The one among ascending `rules` that holds at `address`.
    pub fn at(rules: &[Self], address: u64) -> Option<&Self> {
        rules[..rules.partition_point(|rule| rule.code.start <= address)].last().filter(|rule| address < rule.code.end)
    }
}
