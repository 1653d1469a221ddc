//! A program or library on disk, as far as rtrace needs to understand it.

mod binary;
mod debug_files;
mod lines;
mod unwind;
mod usdt;

pub use binary::{Binary, FileId, path_of};
pub use debug_files::DebugFiles;
pub use lines::{Lines, Source};
use memmap2::Mmap;
use object::{
    Architecture, Endianness, Object, ObjectSegment, ObjectSymbol, ObjectSymbolTable, RelocationFlags,
    RelocationTarget, SymbolKind, elf,
    read::elf::{Dyn, ElfFile64, ElfSegment64, ProgramHeader},
};
use rustc_hash::FxHashMap;
use std::{cell::OnceCell, fs::File, io, ops::Range};
pub use unwind::{Base, Registers, Rule};
pub use usdt::Usdt;

const PAGE_BYTES: u64 = 4096;

#[allow(unsafe_code)]
pub fn map(file: &File) -> io::Result<Mmap> {
    // SAFETY: while the job runs this file's code, nobody can change it without breaking the job as well. Whoever reads
    // it later checks first that it is unchanged.
    unsafe { Mmap::map(file) }
}

#[derive(Clone, Copy, Debug)]
pub struct Symbol<'a> {
    pub name: &'a str,
    pub address: u64,
    pub is_function: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct FunctionSymbol<'a> {
    /// Without its version.
    pub name: &'a str,
    pub address: u64,
    /// 0 if unknown.
    pub size: u64,
    /// The loader calls it once, to choose the function that bears the name.
    pub is_resolver: bool,
}

/// What the loader puts into a slot of the file's data.
#[derive(Clone, Copy, Debug)]
pub struct Slot<'a> {
    /// For an entry of the global offset table, whose address it holds.
    pub symbol: Option<&'a str>,
    /// For a slot that calls go through, the function's name.
    pub callee: Option<&'a str>,
    /// Whether it is part of the linkage tables, as against a function pointer that the program may change.
    pub is_linkage: bool,
    /// Where it points if nothing interposes; `None` for a symbol of another file.
    pub target: Option<u64>,
}

/// All addresses are as linked.
pub struct Image<'a> {
    file: ElfFile64<'a, Endianness>,
    slots: OnceCell<FxHashMap<u64, Slot<'a>>>,
    unwind: OnceCell<Option<unwind::Tables<'a>>>,
}

impl<'a> Image<'a> {
    /// `None` for anything but x86-64 code.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let file = ElfFile64::parse(bytes).ok()?;
        (file.architecture() == Architecture::X86_64).then(|| Self {
            file,
            slots: OnceCell::new(),
            unwind: OnceCell::new(),
        })
    }

    pub fn is_shared_library(&self) -> bool {
        self.dynamic_bytes(elf::DT_SONAME).next().is_some()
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
        self.dynamic_bytes(tag).filter_map(|bytes| str::from_utf8(bytes).ok())
    }

    /// The same for paths, which need not be UTF-8.
    pub fn dynamic_bytes(&self, tag: u32) -> impl Iterator<Item = &'a [u8]> {
        let (endian, strings) = (self.file.endian(), self.file.elf_dynamic_symbol_table().strings());
        let headers = self.file.elf_program_headers().iter();
        let entries = headers.filter_map(move |header| header.dynamic(endian, self.file.data()).ok()?).flatten();
        entries
            .filter(move |entry| entry.tag32(endian) == Some(tag))
            .filter_map(move |entry| entry.string(endian, strings).ok())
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
                    let callee = symbol.name().ok().filter(|_| is_linkage);
                    Some(Slot { symbol: callee.filter(|_| is(elf::R_X86_64_GLOB_DAT)), callee, is_linkage, target })
                }
                _ => Some(Slot {
                    symbol: None,
                    callee: None,
                    is_linkage: false,
                    target: relocation.addend().try_into().ok(),
                }),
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

    /// The address at which this offset of the file's code is linked. A mapping starts at the page before its segment.
    pub fn code_address(&self, offset: u64) -> Option<u64> {
        self.code_segments().find_map(|segment| {
            let (start, length) = segment.file_range();
            let is_within = start & !(PAGE_BYTES - 1) <= offset && offset < start.saturating_add(length);
            is_within.then(|| segment.address().wrapping_add(offset).wrapping_sub(start))
        })
    }

    /// From the first byte of code to the last.
    pub fn code(&self) -> Range<u64> {
        let ranges = self.code_segments().map(|code| code.address()..code.address().saturating_add(code.size()));
        ranges.reduce(|all, next| all.start.min(next.start)..all.end.max(next.end)).unwrap_or(0..0)
    }

    fn code_segments(&self) -> impl Iterator<Item = ElfSegment64<'a, '_, Endianness>> {
        self.file.segments().filter(|segment| segment.elf_program_header().p_flags(self.file.endian()) & elf::PF_X != 0)
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.file.section_by_name(name).is_some()
    }

    pub fn is_stripped(&self) -> bool {
        self.file.symbol_table().is_none()
    }

    /// All that have a symbol, local ones too. A function with several names comes once for each.
    pub fn functions(&self) -> impl Iterator<Item = FunctionSymbol<'a>> {
        self.functions_where(|_| true)
    }

    /// Those whose code is wanted. Reading a name takes many times as long as the rest.
    pub fn functions_where(&self, is_wanted: impl Fn(Range<u64>) -> bool) -> impl Iterator<Item = FunctionSymbol<'a>> {
        let exports = self.is_stripped().then(|| self.file.dynamic_symbols());
        let symbols = self.file.symbols().chain(exports.into_iter().flatten());
        let defined = symbols.filter(|symbol| symbol.kind() == SymbolKind::Text && !symbol.is_undefined());
        let wanted =
            defined.filter(move |symbol| is_wanted(symbol.address()..symbol.address().saturating_add(symbol.size())));
        wanted.filter_map(|symbol| {
            Some(FunctionSymbol {
                name: symbol.name().ok()?.split('@').next().filter(|name| !name.is_empty())?,
                address: symbol.address(),
                size: symbol.size(),
                is_resolver: symbol.elf_symbol().st_type() == elf::STT_GNU_IFUNC,
            })
        })
    }
}
