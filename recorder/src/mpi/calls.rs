//! Selects and numbers the MPI functions of a file, and writes their names to the spool.

use super::layouts::{self, Symbols};
use crate::{select::Matcher, spool::SpoolWriter};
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

/// An MPI function in a file.
pub struct Call<'a> {
    pub address: u64,
    pub name: &'a str,
    /// `None` if `-x` leaves it out.
    pub id: Option<u16>,
    /// Which arguments and results the probes read.
    pub plan: Plan,
}

/// Assigns ids to MPI functions. A function has the same id in all files of the same ABI.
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

    /// Returns the library's layout for the probes, and its MPI functions in address order.
    pub fn add<'a>(
        &mut self,
        image: &Image<'a>,
        path: &Path,
        matcher: &mut Matcher<'_>,
        spool: &SpoolWriter,
    ) -> (Library, Vec<Call<'a>>) {
        let symbols: Symbols<'_> = image.definitions().map(|symbol| (symbol.name, symbol.address)).collect();
        let (names, abi) = (function_names(image, &symbols), layouts::recognise(image, &symbols));
        if abi.is_none() && names.values().any(|&(name, _)| name.starts_with("MPI_Init")) {
            spool.warn(format!(
                "{} is not an MPI library that rtrace knows, so its calls are regions without messages",
                path.display()
            ));
        }

        let (first, mut unwritten, mut calls) = (self.first_id.wrapping_add(self.ids.len() as u16), vec![], vec![]);
        for (address, (name, language)) in names {
            if !matcher.includes_call(name, path) && is_trivial(name) {
                continue;
            }
            let signature = abi.filter(|_| language == Language::C).and_then(|_| Signature::of(name));
            let mut plan = Plan::new(name, signature.as_ref(), !matcher.selection.keep_polls);
            let byte = matcher.selection.message_kinds.iter().find_map(|kind| kind.byte);
            let origin = matcher.selection.message_kinds.iter().find_map(|kind| kind.origin).unwrap_or(0);
            plan.peek = signature
                .as_ref()
                .zip(byte)
                .and_then(|(call, (offset, _))| Peek::new(call, offset))
                .map_or(plan.peek, |peek| Peek { origin, ..peek });
            let is_excluded = matcher.excludes_name(name, path);
            let is_kept = !is_excluded || !can_be_left_out(name, signature.as_ref(), &plan);
            if is_excluded && is_kept && !std::mem::replace(&mut self.has_refused_exclusion, true) {
                spool.warn(format!("-x cannot leave out {name} and its like: other calls' records depend on them"));
            }
            let id = is_kept.then(|| {
                *self.ids.entry((name.into(), abi.filter(|_| signature.is_some()))).or_insert_with_key(|key| {
                    unwritten.push(key.clone());
                    first.wrapping_add(unwritten.len() as u16 - 1)
                })
            });
            calls.push(Call { address, name, id, plan });
        }
        spool.write_metadata(&Metadata::Calls { first, calls: unwritten });
        (abi.map_or_else(Library::new_zeroed, |abi| layouts::describe(image, &symbols, abi)), calls)
    }
}

/// Whether `-x` may exclude the call. The merge needs the others to know the communicators and the order of messages.
fn can_be_left_out(name: &str, signature: Option<&Signature>, plan: &Plan) -> bool {
    let is_edge = name.starts_with("MPI_Init") || name == "MPI_Finalize";
    signature.map_or(needs_no_record(name), |signature| signature.role == Role::Probe) && plan.hazard == 0 && !is_edge
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Language {
    C,
    Fortran,
}

/// One name for each address. If a program wraps `MPI_Send`, the library's own function is `PMPI_Send`.
fn function_names<'a>(image: &Image<'a>, symbols: &Symbols<'a>) -> BTreeMap<u64, (&'a str, Language)> {
    let mut functions: Vec<_> = image.definitions().filter(|symbol| symbol.is_function).collect();
    // Among aliases, prefer a name that the call table has, and then the shorter one.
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
