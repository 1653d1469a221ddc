//! Chooses and numbers a file's MPI functions, and tells the spool about them.

use crate::{
    journal::Journal,
    layouts::{self, Symbols},
    select::Chooser,
};
use rtrace_binary::elf::Image;
use rtrace_probes::{
    abi::Abi,
    calls::{FORTRAN_ONLY, Role, Signature, call_name, is_trivial, needs_no_record},
    layout::{Library, Peek, Plan},
};
use rtrace_spool::Metadata;
use rustc_hash::FxHashMap;
use std::{collections::BTreeMap, path::Path};
use zerocopy::FromZeros;

pub struct Call<'a> {
    pub address: u64,
    pub name: &'a str,
    /// `None` if `-x` leaves it out.
    pub id: Option<u16>,
    pub plan: Plan,
}

#[derive(Default)]
pub struct Calls {
    first_id: u16,
    ids: FxHashMap<(String, Option<Abi>), u16>,
    has_refused_exclusion: bool,
}

impl Calls {
    pub fn numbered_from(first_id: u16) -> Self {
        Self { first_id, ..Self::default() }
    }

    /// In the order of their addresses.
    pub fn add<'a>(
        &mut self,
        image: &Image<'a>,
        path: &Path,
        chooser: &mut Chooser<'_>,
        journal: &Journal,
    ) -> (Library, Vec<Call<'a>>) {
        let symbols: Symbols<'_> = image.definitions().map(|symbol| (symbol.name, symbol.address)).collect();
        let (names, abi) = (function_names(image, &symbols), layouts::recognise(image, &symbols));
        if abi.is_none() && names.values().any(|&(name, _)| name.starts_with("MPI_Init")) {
            journal.warn(format!(
                "{} is not an MPI library that rtrace knows, so its calls are regions without messages",
                path.display()
            ));
        }

        let (first, mut unstated, mut calls) = (self.first_id.wrapping_add(self.ids.len() as u16), vec![], vec![]);
        for (address, (name, language)) in names {
            if !chooser.includes_call(name, path) && is_trivial(name) {
                continue;
            }
            let signature = abi.filter(|_| language == Language::C).and_then(|_| Signature::of(name));
            let mut plan = Plan::new(name, signature.as_ref(), !chooser.selection.keep_polls);
            let byte = chooser.selection.message_kinds.iter().find_map(|kind| kind.byte);
            plan.peek = signature
                .as_ref()
                .zip(byte)
                .and_then(|(call, (offset, _))| Peek::new(call, offset))
                .unwrap_or(plan.peek);
            let is_excluded = chooser.excludes_name(name, path);
            let is_kept = !is_excluded || !can_be_left_out(name, signature.as_ref(), &plan);
            if is_excluded && is_kept && !std::mem::replace(&mut self.has_refused_exclusion, true) {
                journal.warn(format!("-x cannot leave out {name} and its like: other calls' records depend on them"));
            }
            let id = is_kept.then(|| {
                *self.ids.entry((name.into(), abi.filter(|_| signature.is_some()))).or_insert_with_key(|key| {
                    unstated.push(key.clone());
                    first.wrapping_add(unstated.len() as u16 - 1)
                })
            });
            calls.push(Call { address, name, id, plan });
        }
        journal.state(&Metadata::Calls { first, calls: unstated });
        (abi.map_or_else(Library::new_zeroed, |abi| layouts::describe(image, &symbols, abi)), calls)
    }
}

/// Without the others' records, communicators or the order of messages would be unknown.
fn can_be_left_out(name: &str, signature: Option<&Signature>, plan: &Plan) -> bool {
    let is_edge = name.starts_with("MPI_Init") || name == "MPI_Finalize";
    signature.map_or(needs_no_record(name), |signature| signature.role == Role::Probe) && plan.hazard == 0 && !is_edge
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
