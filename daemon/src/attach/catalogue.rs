//! Numbers the MPI functions of the files that get probes, and tells the probes and the spool about them.

use crate::{
    elf::{self, Image},
    journal::Journal,
    keeper::{Control, Site},
    layouts::{self, Symbols},
    select::Chooser,
    x86_64::{Place, entry_place, exit_places},
};
use anyhow::{Context, Result};
use rtrace_probes::{
    abi::Abi,
    calls::{FORTRAN_ONLY, Role, Signature, call_name, hazards_of, is_trivial},
    layout::{Cookie, Hazard, Plan},
};
use rtrace_spool::Fact;
use rustc_hash::FxHashMap;
use std::{collections::BTreeMap, fs::File, path::PathBuf};

struct Function {
    address: u64,
    entry: Site,
    hazards: Hazard::Type,
}

/// A file with its probe sites.
pub struct Target {
    pub file: File,
    pub path: PathBuf,
    library: u16,
    functions: Vec<Function>,
}

impl Target {
    /// The entries of the functions in which none of `hazards` can arise.
    pub fn entries_safe_from(&self, hazards: Hazard::Type) -> Vec<Site> {
        self.functions
            .iter()
            .filter(|function| function.hazards & hazards == 0)
            .map(|function| function.entry)
            .collect()
    }

    /// The exits of the other functions.
    pub fn exits_exposed_to(&self, hazards: Hazard::Type) -> Result<Vec<Site>> {
        let bytes = elf::map(&self.file)?;
        let image = Image::parse(&bytes).context("it has changed")?;
        let exposed = self.functions.iter().filter(|function| function.hazards & hazards != 0);
        let mut places: Vec<Place> =
            exposed.filter_map(|function| exit_places(&image, function.address)).flatten().collect();
        places.sort_unstable();
        places.dedup();
        Ok(places.into_iter().filter_map(|place| site(&image, place, 0, self.library)).collect())
    }
}

fn site(image: &Image<'_>, place: Place, call: u16, library: u16) -> Option<Site> {
    let cookie = Cookie { address: place.address.try_into().ok()?, call, library: library | place.flags };
    Some(Site::new(image.file_offset(place.address)?, zerocopy::transmute!(cookie)))
}

#[derive(Default)]
pub struct Catalogue {
    calls: FxHashMap<(String, Option<Abi>), u16>,
    libraries: u16,
    has_refused_exclusion: bool,
}

impl Catalogue {
    /// `None` if the file has nothing to probe.
    pub fn add(
        &mut self,
        image: &Image<'_>,
        (file, path): (File, PathBuf),
        chooser: &mut Chooser<'_>,
        control: &mut Control,
        journal: &Journal,
    ) -> Result<Option<Target>> {
        let symbols: Symbols<'_> = image.definitions().map(|symbol| (symbol.name, symbol.address)).collect();
        let names = function_names(image, &symbols);
        let abi = layouts::recognise(image, &symbols);
        let library = self.libraries;
        control.set_library(
            library,
            abi.map_or_else(zerocopy::FromZeros::new_zeroed, |abi| layouts::describe(image, &symbols, abi)),
        );
        self.libraries += 1;
        if abi.is_none() && names.values().any(|&(name, _)| name.starts_with("MPI_Init")) {
            journal.warn(format!(
                "{} is not an MPI library that rtrace knows, so its calls are regions without messages",
                path.display()
            ));
        }

        let (first, mut new_calls, mut functions) = (self.calls.len() as u16, vec![], vec![]);
        for (address, (name, language)) in names {
            let signature = abi.filter(|_| language == Language::C).and_then(|_| Signature::of(name));
            let plan = Plan::new(name, signature.as_ref(), !chooser.selection.keep_polls);
            let is_excluded = chooser.excludes_name(name, &path);
            if !chooser.includes_call(name, &path) && is_trivial(name)
                || is_excluded && can_be_left_out(name, signature.as_ref(), &plan)
            {
                continue;
            }
            if is_excluded && !std::mem::replace(&mut self.has_refused_exclusion, true) {
                journal.warn(format!("-x cannot leave out {name} and its like: other calls' records depend on them"));
            }
            let key = (name.to_owned(), abi.filter(|_| signature.is_some()));
            let call = match self.calls.get(&key) {
                Some(&call) => call,
                None => {
                    let call = self.calls.len() as u16;
                    control.set_plan(call, plan);
                    new_calls.push(key.clone());
                    *self.calls.entry(key).or_insert(call)
                }
            };
            let place = entry_place(image, address, signature.map_or(0, |signature| signature.args().len()));
            match place.and_then(|place| site(image, place, call, library)) {
                Some(entry) => functions.push(Function { address, entry, hazards: hazards_of(name) }),
                None => journal.warn(format!("{name} in {} is not traced: its code cannot be read", path.display())),
            }
        }
        journal.state(&Fact::Calls { first, calls: new_calls });
        Ok((!functions.is_empty()).then_some(Target { file, path, library, functions }))
    }
}

/// Without the others' records, communicators or the order of messages would be unknown.
fn can_be_left_out(name: &str, signature: Option<&Signature>, plan: &Plan) -> bool {
    let is_edge = name.starts_with("MPI_Init") || name == "MPI_Finalize";
    signature.is_none_or(|signature| signature.role == Role::Probe) && plan.hazard == 0 && !is_edge
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Language {
    C,
    Fortran,
}

/// One name for each address. Where a program wraps `MPI_Send`, the library's own code is `PMPI_Send`.
fn function_names<'a>(image: &Image<'a>, symbols: &Symbols<'a>) -> BTreeMap<u64, (&'a str, Language)> {
    let mut functions: Vec<_> = image.definitions().filter(|symbol| symbol.is_function).collect();
    // Of two names for the same code, the one that the call table knows is kept, and else the shorter.
    functions.retain(|symbol| call_name(symbol.name).is_some());
    functions
        .sort_by_cached_key(|symbol| (call_name(symbol.name).and_then(Signature::of).is_none(), symbol.name.len()));
    let mut names = BTreeMap::new();
    for symbol in functions.iter().filter(|symbol| !symbols.contains_key(format!("P{}", symbol.name).as_str())) {
        names.entry(symbol.address).or_insert((call_name(symbol.name).unwrap_or(symbol.name), Language::C));
    }
    for name in FORTRAN_ONLY {
        let lower = name.to_lowercase();
        for symbol in [format!("{lower}_"), format!("p{lower}_"), format!("{lower}_f08_")] {
            names.extend(symbols.get(symbol.as_str()).map(|&address| (address, (name, Language::Fortran))));
        }
    }
    names
}
