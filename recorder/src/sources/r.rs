//! R's functions and garbage collections. Each call of a closure begins and ends an R context, in the interpreter and
//! in bytecode alike.

use super::{
    runtime::{Internals, add_runtime_probes, write_language},
    source::Source,
};
use crate::{
    context::SessionContext,
    helper::Site,
    select::Language,
    sites::{FileScan, RuntimeSites, address_of, runtime_site},
};
use anyhow::{Context, Result, ensure};
use rtrace_binary::{
    code::{CallSite, callees, calls_to, place_after},
    elf::{Binary, Image},
};
use rtrace_daemon::protocol::Opened;
use rtrace_interpreters::{R_COLLAPSED, R_HIDDEN, R_SKIPPED};
use rtrace_probes::layout::{Action, Part, Runtime};
use std::{fs, path::Path};

/// The versions whose objects and contexts have the layout that `probes/common/r.h` expects.
const VERSIONS: [&str; 5] = ["4.2.", "4.3.", "4.4.", "4.5.", "4.6."];
/// R's `CTXT_FUNCTION`, a bit in the kind of a context.
const FUNCTION: u64 = 4;
/// An error jumps to a context of this kind, whose end then closes the calls that were open.
const TOP_LEVEL: u64 = 0;
const LANGUAGE: Language = Language { title: "R", is_in_process: false };
/// R starts up inside this function.
const START_UP: &str = "setup_Rmainloop";
const INTERNALS: Internals = Internals { skipped: R_SKIPPED, collapsed: R_COLLAPSED, hidden: R_HIDDEN, helpers: "" };

#[derive(Default)]
pub struct R;

impl Source for R {
    fn language(&self) -> Option<Language> {
        Some(LANGUAGE)
    }

    fn begin(&mut self, context: SessionContext<'_>, _: Option<&Opened>) {
        write_language(context, Runtime::R, LANGUAGE, &INTERNALS);
    }

    fn wants_function(&self, symbol: &str) -> bool {
        symbol == START_UP
    }

    fn probes(&mut self, file: &mut FileScan<'_, '_>) -> Result<()> {
        // An R script can pause and resume the recording.
        file.probes.has_switches |= add_runtime_probes(file, LANGUAGE.title, START_UP, find_sites);
        Ok(())
    }
}

fn find_sites(binary: &Binary) -> Result<RuntimeSites> {
    let version =
        version(&binary.path).context("its version is unknown, since library/base/DESCRIPTION is not near it")?;
    ensure!(VERSIONS.iter().any(|known| version.starts_with(known)), "it is R {version}, and rtrace knows 4.2 to 4.6");
    binary.with(|image| {
        let mut probes = RuntimeSites { calls: calls(image)?, sites: vec![] };
        // The garbage collector has no symbol. It is the first function that `R_gc` calls.
        let collector = callees(image, address_of(image, "R_gc")?).next().context("R_gc calls nothing")?;
        for (function, part) in [(address_of(image, START_UP)?, Part::START_UP), (collector, Part::COLLECTION)] {
            let operands = [Runtime::R.into(), part.into()];
            probes.on_entry(image, function, Action::BEGIN_PART, operands)?;
            probes.on_exits(image, function, Action::END_PART, operands)?;
        }
        Ok(probes)
    })
}

fn version(file: &Path) -> Option<String> {
    let description =
        file.ancestors().take(5).find_map(|home| fs::read_to_string(home.join("library/base/DESCRIPTION")).ok())?;
    description.lines().find_map(|line| line.strip_prefix("Version:")).map(|version| version.trim().into())
}

/// The probes go after the calls of `Rf_begincontext` and `Rf_endcontext`: there the new context is complete, and
/// `on.exit` has run.
fn calls(image: &Image<'_>) -> Result<Vec<Site>> {
    let names = ["R_GlobalContext", "R_BaseNamespace"];
    let slot = |name| image.slots().iter().find(|(_, slot)| slot.symbol == Some(name)).map(|(&address, _)| address);
    let (variables, indirect) = match names.map(slot) {
        [Some(context), Some(base)] => ([context, base], Action::INDIRECT),
        _ => ([address_of(image, names[0])?, address_of(image, names[1])?], 0),
    };
    let operands = |probe: u64| variables.map(|address| address.wrapping_sub(probe).cast_signed());
    let [begins, mut ends] =
        calls_to(image, [address_of(image, "Rf_begincontext")?, address_of(image, "Rf_endcontext")?]);
    let (own, others): (Vec<_>, Vec<_>) = begins
        .iter()
        .partition(|call| call.second_argument.is_none_or(|kind| kind == TOP_LEVEL || kind & FUNCTION != 0));
    ensure!(!own.is_empty(), "it begins no context by a call");
    // From R 4.4 on, the bytecode interpreter ends a call's context in a function that begins none.
    ends.retain(|end| {
        let is_beside = |begin: &&CallSite| begin.function == end.function;
        own.iter().any(is_beside) || !others.iter().any(is_beside)
    });
    let all =
        own.into_iter().map(|call| (call, Action::R_ENTER)).chain(ends.iter().map(|call| (call, Action::R_LEAVE)));
    all.map(|(call, action)| {
        // A leave event only says that no call is open below the current context, so an extra one does no harm.
        let place = place_after(image, call, action == Action::R_LEAVE).context("its code cannot be probed")?;
        runtime_site(image, place, action | indirect, operands(place.address))
    })
    .collect()
}
