//! The probe sites that need no pattern: annotations, OpenMP, joins, and the ways of leaving functions from afar.

use super::{register::Register, sites::Sites};
use crate::select::{Chooser, Method, Names};
use rtrace_binary::{
    arch::{Neighbours, Place, PlaceKind, Spot, entry_place, exit_places, is_nop_at, landings, register_number},
    elf::{Base, Binary, Image, Usdt},
};
use rtrace_probes::layout::{Annotation, Departure, Entrance};
use rtrace_spool::Role;
use rustc_hash::FxHashSet;

pub const PROVIDER: &str = "rtrace";
pub const PARALLEL: &str = "!$omp parallel";
const BARRIER: &str = "!$omp barrier";

/// What a function of a runtime is to rtrace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hook {
    Fork(Entrance::Type),
    Barrier,
    Join,
    /// With the number of levels of callees in which the stack pointer may be loaded.
    Unwind(u8),
    SetContext,
    SwapContext,
}

impl Hook {
    pub fn of(symbol: &str) -> Option<Self> {
        Some(match symbol {
            "__kmpc_fork_call" => Self::Fork(Entrance::FORK_THIRD),
            "__kmpc_barrier" | "__kmpc_cancel_barrier" | "__kmpc_reduce" | "__kmpc_end_reduce" => Self::Barrier,
            "__kmpc_copyprivate" | "GOMP_single_copy_start" | "GOMP_single_copy_end" => Self::Barrier,
            "pthread_join" | "pthread_tryjoin_np" | "pthread_timedjoin_np" | "pthread_clockjoin_np" => Self::Join,
            "_Unwind_RaiseException" | "_Unwind_Resume" | "_Unwind_Resume_or_Rethrow" | "_Unwind_ForcedUnwind" => {
                Self::Unwind(0)
            }
            "_longjmp" | "__longjmp_chk" | "__libc_siglongjmp" | "unw_resume" => Self::Unwind(1),
            "setcontext" => Self::SetContext,
            "swapcontext" => Self::SwapContext,
            _ => match symbol.strip_prefix("GOMP_")?.trim_end_matches("_cancel") {
                "barrier" | "loop_end" | "sections_end" => Self::Barrier,
                name if name.ends_with("_start") || name.ends_with("_end") || name.contains('.') => return None,
                name => name.starts_with("parallel").then_some(Self::Fork(Entrance::FORK_FIRST))?,
            },
        })
    }
}

fn spot(place: Place) -> Spot {
    Spot { address: place.address, base: Base::StackPointer, words: 0, is_stepped: place.is_stepped }
}

pub fn escapes(image: &Image<'_>, hooks: &[(Hook, u64)]) -> Sites {
    let mut sites = Sites::default();
    for &(hook, address) in hooks {
        let (levels, departure) = match hook {
            Hook::Unwind(levels) => (levels, Departure::UNWIND),
            Hook::SetContext | Hook::SwapContext => (0, Departure::RESUME),
            _ => continue,
        };
        landings(image, address, levels).into_iter().for_each(|landing| _ = sites.end(landing, departure));
        if let Some(place) = entry_place(image, address, 0).filter(|_| hook == Hook::SwapContext) {
            sites.begin(spot(place), Entrance::SUSPEND, 0);
        }
    }
    sites
}

pub fn joins(image: &Image<'_>, hooks: &[(Hook, u64)]) -> Sites {
    let mut sites = Sites::default();
    for &(_, address) in hooks.iter().filter(|(hook, _)| *hook == Hook::Join) {
        let Some((entry, exits)) = entry_place(image, address, 1).zip(exit_places(image, address)) else { continue };
        sites.begin(spot(entry), Entrance::JOIN, 0);
        let returns = exits.into_iter().filter(|exit| exit.kind == PlaceKind::Return);
        returns.for_each(|exit| _ = sites.end(spot(exit), Departure::JOIN));
    }
    sites
}

/// A function that has few callers is seen to end at its return address, which takes no single step.
pub fn until_return_address(image: &Image<'_>, address: u64, id: u32, sites: &mut Sites) -> Option<()> {
    let (method, body) = Method::of(image, address, 0, &Neighbours::default()).ok()?;
    let entrance = if method.entrance.spot.is_stepped { body.entrance(true).ok()? } else { method.entrance };
    sites.begin_function(id, entrance, &method).departure = Departure::JUMP;
    Some(())
}

pub fn open_mp(binary: &Binary, hooks: &[(Hook, u64)], chooser: &Chooser<'_>, register: &mut Register<'_>) -> Sites {
    let mut sites = Sites::default();
    let mut id_for = |name: &str, role| {
        let is_needed =
            hooks.iter().any(|(hook, _)| *hook == Hook::Barrier) && !chooser.excludes_name(name, &binary.path);
        is_needed.then(|| register.add(&Names { shown: name.into(), ..Names::default() }, role))
    };
    let (fork, barrier) = (id_for(PARALLEL, Role::Fork), id_for(BARRIER, Role::Barrier));
    let mut add = |image: &Image<'_>, hook, address| match hook {
        Hook::Barrier => until_return_address(image, address, barrier?, &mut sites),
        Hook::Fork(entrance) => {
            let (method, _) = Method::of(image, address, 0, &Neighbours::default()).ok()?;
            sites.begin(spot(entry_place(image, address, 3)?), entrance, fork?);
            sites.end_function(&method, &FxHashSet::default());
            Some(())
        }
        _ => None,
    };
    binary.with(|image| hooks.iter().for_each(|&(hook, address)| _ = add(image, hook, address)));
    sites
}

/// The names that `rtrace.h` gives its probes.
pub fn own_annotation(probe: &Usdt<'_>) -> Option<Annotation::Type> {
    const NAMES: [&str; 7] = ["region_begin", "region_end", "marker", "counter", "real_counter", "on", "off"];
    (0..).zip(NAMES).find(|&(_, name)| probe.provider == PROVIDER && probe.name == name).map(|(kind, _)| kind)
}

pub fn annotations(binary: &Binary, chooser: &mut Chooser<'_>, register: &mut Register<'_>) -> Sites {
    let mut sites = Sites::default();
    let mut add = |probe: Usdt<'_>| {
        let (entrance, subject) = match own_annotation(&probe) {
            Some(_) if chooser.excludes_name(&format!("{PROVIDER}:{}", probe.name), &binary.path) => return None,
            Some(kind) => {
                // As a length, the stack pointer is too large as well, which makes the name end at its NUL.
                let number = |place| register_number(if place == "$-1" { "rsp" } else { place });
                let numbers = probe.arguments.split_whitespace().map(|one| number(one.split_once('@')?.1));
                (Entrance::ANNOTATION + kind as u8, numbers.rev().try_fold(0, |all, one| Some(all << 4 | one?))?)
            }
            None => {
                let (kind, shown) = chooser.probe(&format!("{}:{}", probe.provider, probe.name))?;
                (Entrance::FOREIGN + kind as u8, register.add(&Names { shown, ..Names::default() }, Role::Probe))
            }
        };
        sites.begin(
            spot(Place { address: probe.address, kind: PlaceKind::Inside, is_stepped: false }),
            entrance,
            subject,
        );
        sites.semaphores.extend(probe.semaphore.map(|semaphore| (probe.address, semaphore)));
        Some(())
    };
    binary.with(|image| {
        image
            .usdt_probes()
            .into_iter()
            .filter(|probe| is_nop_at(image, probe.address))
            .for_each(|probe| _ = add(probe));
    });
    sites
}

pub fn has_switch(sites: &Sites) -> bool {
    let switches = [Annotation::ON, Annotation::OFF].map(|kind| Entrance::ANNOTATION + kind as u8);
    sites.cookies.values().any(|cookie| switches.contains(&cookie.entrance))
}
