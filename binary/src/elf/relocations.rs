//! Reads a file's dynamic relocations: which addresses the loader stores where.

use crate::abi;
use object::{
    Endianness, Object, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget, read::elf::ElfFile64,
};
use rustc_hash::FxHashMap;

/// A word of the file's data into which the loader stores an address.
#[derive(Clone, Copy, Debug)]
pub struct Slot<'a> {
    /// For an entry of the global offset table (GOT), the symbol whose address it gets.
    pub symbol: Option<&'a str>,
    /// For a slot that calls can go through, the function's name.
    pub callee: Option<&'a str>,
    /// The slot belongs to the GOT or the PLT, and is not a function pointer that the program may change.
    pub is_linkage: bool,
    /// Where the slot points if no other file interposes the symbol; `None` for a symbol of another file.
    pub target: Option<u64>,
}

/// The file's slots, by their addresses.
pub(super) fn read_slots<'a>(file: &ElfFile64<'a, Endianness>) -> FxHashMap<u64, Slot<'a>> {
    let symbols = file.dynamic_symbol_table();
    let slot = |relocation: object::Relocation| match relocation.target() {
        RelocationTarget::Symbol(_) if relocation.addend() != 0 => None,
        RelocationTarget::Symbol(index) => {
            let symbol = symbols.as_ref()?.symbol_by_index(index).ok()?;
            let is = |r_type| relocation.flags() == RelocationFlags::Elf { r_type };
            let target = (!symbol.is_undefined()).then(|| symbol.address());
            let is_linkage = is(abi::GOT_RELOCATION) || is(abi::PLT_RELOCATION);
            let callee = symbol.name().ok().filter(|_| is_linkage);
            Some(Slot { symbol: callee.filter(|_| is(abi::GOT_RELOCATION)), callee, is_linkage, target })
        }
        _ => Some(Slot { symbol: None, callee: None, is_linkage: false, target: relocation.addend().try_into().ok() }),
    };
    let relocations = file.dynamic_relocations().into_iter().flatten();
    relocations.filter_map(|(address, relocation)| Some((address, slot(relocation)?))).collect()
}
