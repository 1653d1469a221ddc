//! Finds the functions of a file that are asked for, and how each can be probed.

use super::{Names, Pattern, Selection, UsdtRule, applications::Applications};
use rtrace_binary::{
    arch::{Body, Closures, Entrance, Exit, Neighbours, Spot, Unfit, after_mark, is_marked},
    elf::{Binary, FunctionSymbol, Image},
};
use rtrace_probes::{calls::call_name, layout::Annotation};
use rustc_hash::FxHashSet;
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

/// `rtrace.h` leaves this section in each file that includes it.
const HEADER_SECTION: &str = ".rtrace";
/// What the compiler adds to every program.
const GLUE: [&str; 8] = [
    "_start",
    "_init",
    "_fini",
    "frame_dummy",
    "register_tm_clones",
    "deregister_tm_clones",
    "__do_global_dtors_aux",
    "_dl_relocate_static_pie",
];

pub struct Choice {
    pub names: Names,
    pub address: u64,
    /// It has `RTRACE_FUNCTION`.
    pub is_marked: bool,
    pub method: Result<Method, Unfit>,
}

#[derive(Clone)]
pub struct Method {
    pub entrance: Entrance,
    pub exits: Vec<(Spot, Exit)>,
    /// Where a return probe can go in place of all those, if that is safe and costs less.
    pub by_return: Option<Entrance>,
    pub jumps: bool,
    pub is_go: bool,
}

impl Method {
    pub fn of(image: &Image<'_>, address: u64, size: u64, neighbours: &Neighbours) -> Result<(Self, Body), Unfit> {
        let start = after_mark(image, address);
        let body = Body::of(image, start, size.saturating_sub(start - address), neighbours)?;
        let (entrance, exits) = (body.entrance(false)?, body.exits(image, neighbours)?);
        Ok((Self { entrance, exits, by_return: None, jumps: body.jumps, is_go: body.is_go }, body))
    }

    pub fn steps_out(&self) -> bool {
        self.exits.iter().any(|(spot, _)| spot.is_stepped && spot.address != self.entrance.spot.address)
    }

    /// A tail call takes two probes, and a hold the first time.
    fn is_dearer_than(&self, entrance: &Entrance) -> bool {
        let steps = u8::from(self.entrance.spot.is_stepped) + u8::from(self.steps_out());
        let calls_tail = self.exits.iter().any(|(_, exit)| matches!(exit, Exit::Jump(_)));
        steps + u8::from(calls_tail) > u8::from(entrance.spot.is_stepped)
    }
}

/// Remembers what has matched.
pub struct Chooser<'a> {
    pub selection: &'a Selection,
    pub(super) matched: FxHashSet<usize>,
    /// By rule, and whether it is the rule's end.
    pub(super) matched_probes: FxHashSet<(usize, bool)>,
    /// The files that have been looked at, for finding near names.
    pub(super) files: Vec<PathBuf>,
    pub(super) applications: Applications,
}

impl<'a> Chooser<'a> {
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

    /// Whether anything in the file can be chosen by name or by attribute. A program must come before its libraries.
    pub fn is_interested(&mut self, binary: &mut Binary) -> bool {
        if !self.selection.include.is_empty() {
            self.applications.examine(binary, &self.selection.debug_files);
        }
        self.selection.include.iter().any(|pattern| self.reaches(pattern, &binary.path))
            || binary.with(|image| image.has_section(HEADER_SECTION))
    }

    /// For an MPI call, in whatever file it is.
    pub fn includes_call(&mut self, name: &str, path: &Path) -> bool {
        let names = Names { shown: name.into(), ..Names::default() };
        let patterns = self.selection.include.iter().enumerate();
        let matching = patterns.filter(|(_, pattern)| pattern.allows(path) && pattern.matches(&names));
        // Whoever passes `*` wants the program's functions, and must be told if it finds none.
        matching.map(|(nth, pattern)| pattern.is_everything() || self.matched.insert(nth)).count() > 0
    }

    pub fn excludes(&self, names: &Names, path: &Path) -> bool {
        self.selection.exclude.iter().any(|pattern| pattern.allows(path) && pattern.matches(names))
    }

    pub fn excludes_name(&self, name: &str, path: &Path) -> bool {
        self.excludes(&Names { shown: name.into(), ..Names::default() }, path)
    }

    /// What another program's probe stands for, and its name.
    pub fn probe(&mut self, name: &str) -> Option<(Annotation::Type, String)> {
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

    /// In the order of their addresses. With `takes_all`, as if a pattern matched each.
    pub fn choose(&mut self, binary: &Binary, takes_all: bool) -> Vec<Choice> {
        binary.with_symbols(|symbols| binary.with(|image| self.choose_in(&binary.path, image, symbols, takes_all)))
    }

    fn choose_in(&mut self, path: &Path, image: &Image<'_>, symbols: &Image<'_>, takes_all: bool) -> Vec<Choice> {
        let include = self.selection.include.iter().enumerate();
        let patterns: Vec<_> = include.filter(|(_, pattern)| self.reaches(pattern, path)).collect();
        let (has_marks, neighbours) = (image.has_section(HEADER_SECTION), neighbours(image, symbols));
        let (has_fortran, mut closures) = (has_fortran(image, symbols), Closures::new(image, &neighbours));
        let has_register_abi = symbols.functions().any(|symbol| symbol.name == "runtime.morestack.abi0");
        let mut choices = vec![];
        for (address, aliases) in candidates(image, symbols) {
            let is_marked = has_marks && is_marked(image, after_mark(image, address), &neighbours.usdt_probes);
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
                FunctionSymbol { is_resolver: true, .. } => Err(Unfit::Resolver),
                _ if neighbours.go.contains(&address) && is_foreign => Err(Unfit::ForeignGo),
                FunctionSymbol { size, .. } => Method::of(image, address, size, &neighbours).map(|(method, body)| {
                    let entrance = body.entrance(true).ok().filter(|entrance| method.is_dearer_than(entrance));
                    Method { by_return: entrance.filter(|_| closures.is_closed(after_mark(image, address))), ..method }
                }),
            };
            choices.push(Choice { names, address, is_marked, method });
        }
        choices
    }
}

/// The symbols at each address. A function that has an attribute and no symbol gets one without a name.
pub(super) fn candidates<'a>(image: &Image<'_>, symbols: &Image<'a>) -> BTreeMap<u64, Vec<FunctionSymbol<'a>>> {
    let mut all: BTreeMap<u64, Vec<FunctionSymbol<'a>>> = BTreeMap::new();
    symbols.functions().for_each(|symbol| all.entry(symbol.address).or_default().push(symbol));
    all.retain(|_, aliases| !aliases.iter().any(|alias| is_traced_otherwise(alias.name) || is_cold(alias.name)));
    if symbols.is_stripped() && image.has_section(HEADER_SECTION) {
        let named: FxHashSet<u64> = all.keys().map(|&address| after_mark(image, address)).collect();
        let probes = neighbours(image, symbols).usdt_probes;
        for code in
            image.function_ranges().filter(|code| is_marked(image, code.start, &probes) && !named.contains(&code.start))
        {
            let unnamed = FunctionSymbol { name: "", address: code.start, size: 0, is_resolver: false };
            all.insert(code.start, vec![unnamed]);
        }
    }
    all
}

fn is_cold(symbol: &str) -> bool {
    symbol.ends_with(".cold") || symbol.contains(".cold.")
}

/// MPI calls, OpenMP's regions and annotations have probes of their own.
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

fn neighbours(image: &Image<'_>, symbols: &Image<'_>) -> Neighbours {
    let usdt_probes = image.usdt_probes().iter().map(|probe| probe.address).collect();
    let mut neighbours = Neighbours { usdt_probes, ..Neighbours::default() };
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
