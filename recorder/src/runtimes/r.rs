//! R. Each call of a closure begins and ends a context, in the interpreter and in bytecode alike.

use super::{
    Manner, Plumbing, Probes, Runtime,
    probes::{address_of, site},
};
use crate::helper::Site;
use anyhow::{Context, Result, ensure};
use rtrace_binary::{
    arch::{CallSite, callees, calls_to, place_after},
    elf::{Binary, Image},
};
use rtrace_probes::layout::{self, Action, Part};
use std::{fs, path::Path};

/// Their objects and contexts are laid out as `probes/bpf/r.h` has it.
const VERSIONS: [&str; 5] = ["4.2.", "4.3.", "4.4.", "4.5.", "4.6."];
/// In the kind of a context.
const FUNCTION: u64 = 4;

pub struct R;

impl Runtime for R {
    fn id(&self) -> layout::Runtime::Type {
        layout::Runtime::R
    }

    fn name(&self) -> &'static str {
        "R"
    }

    fn manner(&self) -> Manner {
        Manner::Probed("setup_Rmainloop")
    }

    fn plumbing(&self) -> Plumbing {
        Plumbing {
            skipped: "base::tryCatch* base::doTryCatch base::try base::withCallingHandlers base::with*Restart* \
                      base::doWithOneRestart base::docall base::makeRestart* base::eval base::evalq base::eval.parent \
                      base::force base::match.fun base::parent.frame base::sys.* base::.handleSimpleError \
                      base::.signalSimpleWarning base::suppress*",
            collapsed: "base::library base::require base::requireNamespace base::loadNamespace base::getNamespace",
            hidden: "compiler::* base::lazyLoadDBfetch base::..getNamespace",
            helpers: "",
        }
    }

    fn probes(&self, binary: &Binary) -> Result<Probes> {
        let version =
            version(&binary.path).context("its version is unknown, since library/base/DESCRIPTION is not near it")?;
        ensure!(
            VERSIONS.iter().any(|known| version.starts_with(known)),
            "it is R {version}, and rtrace knows 4.2 to 4.6"
        );
        binary.with(|image| {
            let mut probes = Probes { calls: calls(image)?, has_switches: true, sites: vec![] };
            // The function that collects has no name, and is the first that `R_gc` calls.
            let collector = callees(image, address_of(image, "R_gc")?).next().context("R_gc calls nothing")?;
            for (function, part) in
                [(address_of(image, "setup_Rmainloop")?, Part::START_UP), (collector, Part::COLLECTION)]
            {
                let operands = [self.id().into(), part.into()];
                probes.on_entry(image, function, Action::BEGIN_PART, operands)?;
                probes.on_exits(image, function, Action::END_PART, operands)?;
            }
            Ok(probes)
        })
    }
}

fn version(file: &Path) -> Option<String> {
    let description =
        file.ancestors().take(5).find_map(|home| fs::read_to_string(home.join("library/base/DESCRIPTION")).ok())?;
    description.lines().find_map(|line| line.strip_prefix("Version:")).map(|version| version.trim().into())
}

/// The probes sit after the calls: a context is complete once it has begun, and `on.exit` has run once it has ended.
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
    let (own, others): (Vec<_>, Vec<_>) =
        begins.iter().partition(|call| call.second_argument.is_none_or(|kind| kind & FUNCTION != 0));
    ensure!(!own.is_empty(), "it begins no context by a call");
    // From 4.4 on, bytecode ends a call in a function that begins no context.
    ends.retain(|end| {
        let is_beside = |begin: &&CallSite| begin.function == end.function;
        own.iter().any(is_beside) || !others.iter().any(is_beside)
    });
    let all =
        own.into_iter().map(|call| (call, Action::R_ENTER)).chain(ends.iter().map(|call| (call, Action::R_LEAVE)));
    all.map(|(call, action)| {
        // An end says only that nothing is open under the current context, which is true at any time.
        let place = place_after(image, call, action == Action::R_LEAVE).context("its code cannot be probed")?;
        site(image, place, action | indirect, operands(place.address))
    })
    .collect()
}
