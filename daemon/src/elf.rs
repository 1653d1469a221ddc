//! A program or library on disk, as far as rtrace needs to understand it.

use gimli::{BaseAddresses, EhFrame, EhFrameHdr, LittleEndian, UnwindSection};
use memmap2::Mmap;
use object::{
    Architecture, Endianness, Object, ObjectSection, ObjectSegment, ObjectSymbol, ObjectSymbolTable, RelocationFlags,
    RelocationTarget, SymbolKind, elf,
    read::elf::{Dyn, ElfFile64, ProgramHeader},
};
use rustc_hash::FxHashMap;
use std::{cell::OnceCell, fs::File, io, ops::Range};

#[allow(unsafe_code)]
pub fn map(file: &File) -> io::Result<Mmap> {
    // SAFETY: the job is running this file's code, so nobody can change it without breaking the job as well.
    unsafe { Mmap::map(file) }
}

#[derive(Clone, Copy, Debug)]
pub struct Symbol<'a> {
    pub name: &'a str,
    pub address: u64,
    pub is_function: bool,
}

/// What the loader puts into a slot of the file's data.
#[derive(Clone, Copy, Debug)]
pub struct Slot<'a> {
    /// For an entry of the global offset table, whose address it holds.
    pub symbol: Option<&'a str>,
    /// Whether it is part of the linkage tables, as against a function pointer that the program may change.
    pub is_linkage: bool,
    /// Where it points if nothing interposes; `None` for a symbol of another file.
    pub target: Option<u64>,
}

/// All addresses are as linked.
pub struct Image<'a> {
    file: ElfFile64<'a, Endianness>,
    slots: OnceCell<FxHashMap<u64, Slot<'a>>>,
}

impl<'a> Image<'a> {
    /// `None` for anything but x86-64 code.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let file = ElfFile64::parse(bytes).ok()?;
        (file.architecture() == Architecture::X86_64).then(|| Self { file, slots: OnceCell::new() })
    }

    pub fn is_shared_library(&self) -> bool {
        self.dynamic_strings(elf::DT_SONAME).next().is_some()
    }

    /// A library's exports; of a program, in which MPI may be linked statically, all its global symbols.
    pub fn definitions(&self) -> impl Iterator<Item = Symbol<'a>> {
        let all = (!self.is_shared_library()).then(|| self.file.symbols());
        let symbols = self.file.dynamic_symbols().chain(all.into_iter().flatten());
        symbols.filter(|symbol| !symbol.is_undefined()).filter_map(|symbol| {
            let is_function = symbol.kind() == SymbolKind::Text;
            Some(Symbol { name: symbol.name().ok()?, address: symbol.address(), is_function })
        })
    }

    pub fn imports(&self) -> impl Iterator<Item = &'a str> {
        self.file.dynamic_symbols().filter(ObjectSymbol::is_undefined).filter_map(|symbol| symbol.name().ok())
    }

    /// The values of the dynamic section's entries with this tag.
    pub fn dynamic_strings(&self, tag: u32) -> impl Iterator<Item = &'a str> {
        let (endian, strings) = (self.file.endian(), self.file.elf_dynamic_symbol_table().strings());
        let headers = self.file.elf_program_headers().iter();
        let entries = headers.filter_map(move |header| header.dynamic(endian, self.file.data()).ok()?).flatten();
        entries
            .filter(move |entry| entry.tag32(endian) == Some(tag))
            .filter_map(move |entry| str::from_utf8(entry.string(endian, strings).ok()?).ok())
    }

    pub fn slots(&self) -> &FxHashMap<u64, Slot<'a>> {
        self.slots.get_or_init(|| {
            let symbols = self.file.dynamic_symbol_table();
            let slot = |relocation: object::Relocation| match relocation.target() {
                RelocationTarget::Symbol(_) if relocation.addend() != 0 => None,
                RelocationTarget::Symbol(index) => {
                    let symbol = symbols.as_ref()?.symbol_by_index(index).ok()?;
                    let is = |r_type| relocation.flags() == RelocationFlags::Elf { r_type };
                    let target = (!symbol.is_undefined()).then(|| symbol.address());
                    let is_linkage = is(elf::R_X86_64_GLOB_DAT) || is(elf::R_X86_64_JUMP_SLOT);
                    Some(Slot { symbol: symbol.name().ok().filter(|_| is(elf::R_X86_64_GLOB_DAT)), is_linkage, target })
                }
                _ => Some(Slot { symbol: None, is_linkage: false, target: relocation.addend().try_into().ok() }),
            };
            let relocations = self.file.dynamic_relocations().into_iter().flatten();
            relocations.filter_map(|(address, relocation)| Some((address, slot(relocation)?))).collect()
        })
    }

    /// Where the pointer stored at `address` points, if that is within this file.
    pub fn pointer_at(&self, address: u64) -> Option<u64> {
        // A packed relocation, or a file that is not relocated at all, has the address in the slot itself.
        let stored = || Some(u64::from_le_bytes(*self.bytes_from(address)?.first_chunk()?));
        self.slots().get(&address).map_or_else(stored, |slot| slot.target).filter(|&target| target != 0)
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

    pub fn bytes_from(&self, address: u64) -> Option<&'a [u8]> {
        self.file.data().get(usize::try_from(self.file_offset(address)?).ok()?..)
    }

    /// The function, or cold part of one, around `address`. The unwind tables know it even in a stripped file.
    pub fn function_around(&self, address: u64) -> Option<Range<u64>> {
        let frames = self.file.section_by_name(".eh_frame")?;
        let bases = BaseAddresses::default().set_eh_frame(frames.address());
        let frames = EhFrame::new(frames.data().ok()?, LittleEndian);
        let entry = match self.file.section_by_name(".eh_frame_hdr") {
            Some(index) => {
                let bases = bases.set_eh_frame_hdr(index.address());
                let index = EhFrameHdr::new(index.data().ok()?, LittleEndian).parse(&bases, 8).ok()?;
                index.table()?.fde_for_address(&frames, &bases, address, EhFrame::cie_from_offset)
            }
            None => frames.fde_for_address(&bases, address, EhFrame::cie_from_offset),
        };
        entry.ok().map(|entry| entry.initial_address()..entry.end_address())
    }
}
