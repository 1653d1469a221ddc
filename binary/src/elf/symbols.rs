//! Lists the symbols that a file defines and imports.

use super::image::Image;
use object::{Object, ObjectSymbol, SymbolKind, elf};
use std::ops::Range;

#[derive(Clone, Copy, Debug)]
pub struct Symbol<'a> {
    pub name: &'a str,
    pub address: u64,
    pub is_function: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct FunctionSymbol<'a> {
    /// Without the symbol's version.
    pub name: &'a str,
    pub address: u64,
    /// 0 if unknown.
    pub size: u64,
    /// The code is an IFUNC resolver: the loader calls it once, to choose the implementation that gets the name.
    pub is_resolver: bool,
}

impl<'a> Image<'a> {
    /// A library's exports. For a program, in which MPI may be linked statically, its symbol table is included too.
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

    pub fn is_stripped(&self) -> bool {
        self.file.symbol_table().is_none()
    }

    /// Every function that has a symbol, local ones included. A function with several names appears once for each.
    pub fn functions(&self) -> impl Iterator<Item = FunctionSymbol<'a>> {
        self.functions_where(|_| true)
    }

    /// The function that contains each of the addresses. Of a function's several names, the shortest is taken.
    pub fn functions_at(&self, addresses: &[u64]) -> Vec<Option<FunctionSymbol<'a>>> {
        let mut sorted = addresses.to_vec();
        sorted.sort_unstable();
        let has_address = |code: Range<u64>| {
            sorted.get(sorted.partition_point(|&address| address < code.start)).is_some_and(|&next| next < code.end)
        };
        let mut functions: Vec<_> = self.functions_where(has_address).collect();
        functions.sort_by_key(|symbol| (symbol.address, std::cmp::Reverse(symbol.name.len())));
        let around = |&address: &u64| {
            let last = functions[..functions.partition_point(|symbol| symbol.address <= address)].last();
            last.filter(|symbol| address - symbol.address < symbol.size).copied()
        };
        addresses.iter().map(around).collect()
    }

    /// The functions whose address range is wanted. Filtering first pays, since reading the names is the slow part.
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::elf::sample::{Sample, function};

    #[test]
    fn a_program_has_local_functions_data_and_imports() {
        let bytes = Sample::build("").bytes();
        let image = Image::parse(&bytes).unwrap();
        let report = function(&image, "report");
        assert!(report.size > 0 && image.code().contains(&report.address));
        assert!(image.functions_where(|code| code.contains(&report.address)).map(|found| found.name).eq(["report"]));
        assert!(image.definitions().any(|symbol| symbol.name == "calls" && !symbol.is_function));
        assert!(image.imports().any(|name| name == "puts"));
    }

    #[test]
    fn a_stripped_library_still_has_its_exports() {
        let bytes = Sample::build("-shared -s -Wl,-soname,libsample.so").bytes();
        let image = Image::parse(&bytes).unwrap();
        assert!(image.is_stripped() && image.is_shared_library());
        let names: Vec<_> = image.functions().map(|function| function.name).collect();
        assert!(names.contains(&"solve") && !names.contains(&"report"), "{names:?}");
    }
}
