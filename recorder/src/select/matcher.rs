//! Matches a file's functions and USDT probes against the selection.

use super::{
    applications::Applications,
    method::ProbeMethod,
    patterns::{Pattern, UsdtRule},
    selection::Selection,
};
use rtrace_binary::{
    Names,
    code::{CodeContext, ReturnProbeSafety, Unprobeable, after_mark, is_marked},
    elf::{Binary, FunctionSymbol, Image},
};
use rtrace_probes::{calls::call_name, layout::Annotation};
use rustc_hash::FxHashSet;
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

/// Every file that includes `rtrace.h` has this section.
const HEADER_SECTION: &str = ".rtrace";
/// Where the compiler lists the marks of `RTRACE_FUNCTION`.
const MARKS_SECTION: &str = "__patchable_function_entries";
/// Start-up code that the compiler adds to every program.
const GLUE: [&str; 9] = [
    "_start",
    "_init",
    "_fini",
    "frame_dummy",
    "call_weak_fn",
    "register_tm_clones",
    "deregister_tm_clones",
    "__do_global_dtors_aux",
    "_dl_relocate_static_pie",
];

pub struct MatchedFunction {
    pub names: Names,
    pub address: u64,
    /// The function has the attribute `RTRACE_FUNCTION`.
    pub is_marked: bool,
    /// The error says why the function cannot be probed.
    pub method: Result<ProbeMethod, Unprobeable>,
}

/// Applies a selection to files, and remembers which patterns have matched.
pub struct Matcher<'a> {
    pub selection: &'a Selection,
    /// Indices into `Selection::include`.
    pub(super) matched: FxHashSet<usize>,
    /// The index of a `--usdt` rule, and whether the probe matched the rule's end pattern.
    pub(super) matched_probes: FxHashSet<(usize, bool)>,
    /// The files seen so far, which are searched for similar names if a pattern matches nothing.
    pub(super) files: Vec<PathBuf>,
    pub(super) applications: Applications,
}

impl<'a> Matcher<'a> {
    pub fn new(selection: &'a Selection) -> Self {
        let (matched, matched_probes, files, applications) = Default::default();
        Self { selection, matched, matched_probes, files, applications }
    }

    pub fn note_file(&mut self, path: &Path) {
        if !self.selection.include.is_empty() && !self.files.iter().any(|known| known == path) {
            self.files.push(path.into());
        }
    }

    pub(super) fn reaches(&self, pattern: &Pattern, path: &Path) -> bool {
        pattern.reaches(path, self.applications.origin(path))
    }

    /// Whether a pattern or `RTRACE_FUNCTION` can select a function in the file. Pass a program before its libraries.
    pub fn may_match(&mut self, binary: &mut Binary) -> bool {
        if !self.selection.include.is_empty() {
            self.applications.examine(binary, &self.selection.debug_files);
        }
        self.selection.include.iter().any(|pattern| self.reaches(pattern, &binary.path))
            || binary.with(|image| image.has_section(HEADER_SECTION))
    }

    /// Whether `-f` selects this MPI call. The file's origin does not matter.
    pub fn includes_call(&mut self, name: &str, path: &Path) -> bool {
        let names = Names { shown: name.into(), ..Names::default() };
        let patterns = self.selection.include.iter().enumerate();
        let matching = patterns.filter(|(_, pattern)| pattern.allows(path) && pattern.matches(&names));
        // An MPI call is no match for `*`: the user wants the program's functions, and must be told if there are none.
        matching.map(|(nth, pattern)| pattern.is_everything() || self.matched.insert(nth)).count() > 0
    }

    pub fn excludes(&self, names: &Names, path: &Path) -> bool {
        self.selection.exclude.iter().any(|pattern| pattern.allows(path) && pattern.matches(names))
    }

    pub fn excludes_name(&self, name: &str, path: &Path) -> bool {
        self.excludes(&Names { shown: name.into(), ..Names::default() }, path)
    }

    /// If `--usdt` selects the probe `PROVIDER:NAME`, returns the kind of annotation that it becomes, and its name.
    pub fn usdt_annotation(&mut self, name: &str) -> Option<(Annotation::Type, String)> {
        let meaning = |rule: &UsdtRule| match &rule.end {
            None => rule.first.is_match(name).then(|| (Annotation::MARKER, name.into())),
            Some(_) if rule.first.is_match(name) => Some((Annotation::BEGIN, rule.first.glob().to_string())),
            Some(end) => end.is_match(name).then(|| (Annotation::END, rule.first.glob().to_string())),
        };
        let meanings = self.selection.usdt.iter().enumerate().filter_map(|(nth, rule)| Some((nth, meaning(rule)?)));
        let meanings: Vec<_> = meanings.collect();
        self.matched_probes.extend(meanings.iter().map(|(nth, (kind, _))| (*nth, *kind == Annotation::END)));
        meanings.into_iter().map(|(_, meaning)| meaning).min()
    }

    /// The selected functions in address order. `takes_all` selects every function that `-x` does not exclude.
    pub fn functions(&mut self, binary: &Binary, takes_all: bool) -> Vec<MatchedFunction> {
        binary.with_symbols(|symbols| binary.with(|image| self.functions_in(&binary.path, image, symbols, takes_all)))
    }

    fn functions_in(
        &mut self,
        path: &Path,
        image: &Image<'_>,
        symbols: &Image<'_>,
        takes_all: bool,
    ) -> Vec<MatchedFunction> {
        let include = self.selection.include.iter().enumerate();
        let patterns: Vec<_> = include.filter(|(_, pattern)| self.reaches(pattern, path)).collect();
        let (has_marks, neighbours) = (image.has_section(HEADER_SECTION), neighbours(image, symbols));
        let (has_fortran, mut closures) = (has_fortran(image, symbols), ReturnProbeSafety::new(image, &neighbours));
        let has_register_abi = symbols.functions().any(|symbol| symbol.name == "runtime.morestack.abi0");
        let mut matches = vec![];
        for (address, aliases) in candidates(image, symbols) {
            let is_marked = has_marks && is_marked(image, address, &neighbours.usdt_probes);
            if patterns.is_empty() && !is_marked && !takes_all {
                continue;
            }
            let mut all: Vec<Names> = aliases.iter().map(|alias| Names::of(alias.name, has_fortran)).collect();
            if all.iter().any(|names| self.excludes(names, path)) {
                continue;
            }
            let mut is_asked_for = |names: &Names| {
                let matching = patterns.iter().filter(|(_, pattern)| pattern.matches(names));
                matching.map(|&(nth, _)| self.matched.insert(nth)).count() > 0
            };
            all.retain(|names| is_asked_for(names) || is_marked || takes_all);
            let Some(mut names) = all.into_iter().min_by_key(|names| names.symbol.len()) else { continue };
            if names.symbol.is_empty() {
                names.shown = format!("{}+{address:#x}", path.file_name().unwrap_or_default().display());
            }
            let is_foreign =
                !has_register_abi || names.symbol.starts_with("runtime") || names.symbol.ends_with(".abi0");
            let method = match *aliases.iter().find(|alias| alias.name == names.symbol).unwrap_or(&aliases[0]) {
                FunctionSymbol { is_resolver: true, .. } => Err(Unprobeable::Resolver),
                _ if neighbours.go.contains(&address) && is_foreign => Err(Unprobeable::ForeignGo),
                FunctionSymbol { size, .. } => {
                    ProbeMethod::of(image, address, size, &neighbours).map(|(method, body)| {
                        let entrance = body.entrance(true).ok().filter(|entrance| method.costs_more_than(entrance));
                        ProbeMethod {
                            by_return: entrance.filter(|_| closures.is_closed(after_mark(image, address))),
                            ..method
                        }
                    })
                }
            };
            matches.push(MatchedFunction { names, address, is_marked, method });
        }
        matches
    }
}

/// The function symbols at each address. A function with `RTRACE_FUNCTION` and no symbol gets a nameless one.
pub(super) fn candidates<'a>(image: &Image<'_>, symbols: &Image<'a>) -> BTreeMap<u64, Vec<FunctionSymbol<'a>>> {
    let mut all: BTreeMap<u64, Vec<FunctionSymbol<'a>>> = BTreeMap::new();
    symbols.functions().for_each(|symbol| all.entry(symbol.address).or_default().push(symbol));
    all.retain(|_, aliases| !aliases.iter().any(|alias| is_traced_otherwise(alias.name) || is_cold(alias.name)));
    if symbols.is_stripped() && image.has_section(HEADER_SECTION) {
        let named: FxHashSet<u64> = all.keys().map(|&address| after_mark(image, address)).collect();
        let probes = neighbours(image, symbols).usdt_probes;
        // Some compilers leave a mark out of the unwind tables, where it looks like padding.
        let outside = image.pointers_in(MARKS_SECTION).filter(|&mark| image.function_around(mark).is_none());
        let starts = image.function_ranges().map(|code| code.start).chain(outside);
        for address in starts.filter(|&it| is_marked(image, it, &probes) && !named.contains(&after_mark(image, it))) {
            all.insert(address, vec![FunctionSymbol { name: "", address, size: 0, is_resolver: false }]);
        }
    }
    all
}

fn is_cold(symbol: &str) -> bool {
    symbol.ends_with(".cold") || symbol.contains(".cold.")
}

/// Start-up code is never traced. MPI calls, OpenMP regions and annotations have their own event sources.
fn is_traced_otherwise(symbol: &str) -> bool {
    GLUE.contains(&symbol)
        || call_name(symbol).is_some()
        || ["pmpi_", "rtrace_fortran_", "__rtrace_MOD_"].iter().any(|start| symbol.starts_with(start))
        || ["._omp_fn.", "omp_outlined"].iter().any(|part| symbol.contains(part))
}

pub fn has_fortran(image: &Image<'_>, symbols: &Image<'_>) -> bool {
    let is_fortran = |name: &str| name.starts_with("_gfortran_") || name.contains("_MOD_") || name == "MAIN__";
    image.imports().any(is_fortran) || symbols.functions().any(|symbol| is_fortran(symbol.name))
}

fn neighbours(image: &Image<'_>, symbols: &Image<'_>) -> CodeContext {
    let usdt_probes = image.usdt_probes().iter().map(|probe| probe.address).collect();
    let mut neighbours = CodeContext { usdt_probes, ..CodeContext::default() };
    for symbol in symbols.functions() {
        if is_cold(symbol.name) { &mut neighbours.cold_parts } else { &mut neighbours.starts }.insert(symbol.address);
        match symbol.name {
            "runtime.text" => neighbours.go.start = symbol.address,
            "runtime.etext" => neighbours.go.end = symbol.address,
            _ => {}
        }
    }
    neighbours
}
