//! Supporting probes in the C library and the unwinder: on `pthread_join`, and on the functions that leave other
//! functions without a return (exceptions, `longjmp`, `swapcontext`).

use crate::sites::{Sites, on_stack_pointer};
use rtrace_binary::{
    code::{PlaceKind, entry_place, exit_places, landings},
    elf::Image,
};
use rtrace_probes::layout::{Begins, Ends};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hook {
    Join,
    /// Has the depth of callees to search for the instruction that loads the new stack pointer.
    Unwind(u8),
    SetContext,
    SwapContext,
    /// The unwinder's search for a function's unwind table.
    FindTable,
}

impl Hook {
    pub fn of(symbol: &str) -> Option<Self> {
        Some(match symbol {
            "pthread_join" | "pthread_tryjoin_np" | "pthread_timedjoin_np" | "pthread_clockjoin_np" => Self::Join,
            "_Unwind_RaiseException" | "_Unwind_Resume" | "_Unwind_Resume_or_Rethrow" | "_Unwind_ForcedUnwind" => {
                Self::Unwind(0)
            }
            "_longjmp" | "__longjmp_chk" | "__libc_siglongjmp" | "unw_resume" => Self::Unwind(1),
            "setcontext" => Self::SetContext,
            "swapcontext" => Self::SwapContext,
            "_Unwind_Find_FDE" => Self::FindTable,
            _ => return None,
        })
    }
}

/// Sites on the instructions at which an unwind or a context switch has loaded the new stack pointer.
pub fn unwind_sites(image: &Image<'_>, hooks: &[(Hook, u64)]) -> Sites {
    let mut sites = Sites::default();
    for &(hook, address) in hooks {
        let (levels, ends) = match hook {
            Hook::Unwind(levels) => (levels, Ends::UNWIND),
            Hook::SetContext | Hook::SwapContext => (0, Ends::RESUME),
            _ => continue,
        };
        landings(image, address, levels).into_iter().for_each(|landing| _ = sites.end(landing, ends));
        if let Some(place) = entry_place(image, address, 0).filter(|_| hook == Hook::SwapContext) {
            sites.begin(on_stack_pointer(place), Begins::SUSPEND, 0);
        }
    }
    sites
}

pub fn join_sites(image: &Image<'_>, hooks: &[(Hook, u64)]) -> Sites {
    let mut sites = Sites::default();
    for &(_, address) in hooks.iter().filter(|(hook, _)| *hook == Hook::Join) {
        let Some((entry, exits)) = entry_place(image, address, 1).zip(exit_places(image, address)) else { continue };
        sites.begin(on_stack_pointer(entry), Begins::JOIN, 0);
        let returns = exits.into_iter().filter(|exit| exit.kind == PlaceKind::Return);
        returns.for_each(|exit| _ = sites.end(on_stack_pointer(exit), Ends::JOIN));
    }
    sites
}
