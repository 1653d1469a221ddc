//! The probe sites for the BPF program that records functions, annotations and OpenMP. A site's cookie says what begins
//! or ends there.

use crate::{helper::Site, select::ProbeMethod};
use rtrace_binary::{
    code::{self, CodeContext, Exit, Place, ProbePoint},
    elf::{Base, Image},
};
use rtrace_probes::layout::{Begins, Ends, Flag, Mark, SiteCookie};
use rtrace_spool::Role;
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;
use zerocopy::FromZeros;

/// The name of an OpenMP parallel region, in the thread that starts it and in the threads of its team.
pub const PARALLEL_REGION: &str = "!$omp parallel";
pub const TASK_REGION: &str = "!$omp task";

pub struct ProbedFunction {
    pub id: u32,
    pub address: u64,
    pub method: ProbeMethod,
}

/// Both maps are keyed by link-time address. One site can be both an entry and an exit of a function; the two then
/// locate the same stack frame.
#[derive(Clone, Default)]
pub struct Sites {
    pub cookies: BTreeMap<u64, SiteCookie>,
    pub semaphores: BTreeMap<u64, u64>,
}

/// A site that identifies its stack frame by the stack pointer as it is there.
pub fn on_stack_pointer(place: Place) -> ProbePoint {
    ProbePoint { address: place.address, base: Base::StackPointer, words: place.words, is_stepped: place.is_stepped }
}

impl Sites {
    fn at(&mut self, point: ProbePoint) -> &mut SiteCookie {
        let flags = if point.base == Base::FramePointer { Flag::FRAME_POINTER } else { 0 };
        self.cookies.entry(point.address).or_insert(SiteCookie {
            words: point.words,
            flags,
            ..SiteCookie::new_zeroed()
        })
    }

    /// Marks the site as the start of something. `subject` is a function's id, or an annotation's registers.
    pub fn begin(&mut self, point: ProbePoint, begins: Begins::Type, subject: u32) -> &mut SiteCookie {
        let cookie = self.at(point);
        (cookie.begins, cookie.subject) = (begins, subject);
        cookie.flags |= if point.is_stepped { Mark::STEPS_IN } else { 0 };
        cookie
    }

    /// Marks the site as the end of something.
    pub fn end(&mut self, point: ProbePoint, ends: Ends::Type) -> &mut SiteCookie {
        let cookie = self.at(point);
        // If both directions of a branch lead to a return, the return is unconditional.
        let is_either_way = cookie.ends != Ends::NONE && cookie.ends != ends;
        cookie.ends = if is_either_way { Ends::RETURN } else { ends };
        cookie.flags |= if point.is_stepped && cookie.begins == Begins::NONE { Mark::STEPS_OUT } else { 0 };
        cookie
    }

    pub fn begin_function(&mut self, id: u32, entrance: code::EntryPoint, method: &ProbeMethod) -> &mut SiteCookie {
        let kind = if entrance.is_checked { Begins::CHECKED_FUNCTION } else { Begins::FUNCTION };
        let cookie = self.begin(entrance.point, kind, id);
        let flags = [(Mark::JUMPS, method.jumps), (Mark::RESTARTS, entrance.may_restart), (Flag::GO, method.is_go)];
        cookie.flags |= flags.iter().filter(|(_, applies)| *applies).map(|(flag, _)| flag).sum::<u8>();
        cookie
    }

    /// A tail call to one of the `others`, which have probes too, needs no probe: both functions end together.
    pub fn end_function(&mut self, method: &ProbeMethod, others: &FxHashSet<u64>) {
        for &(point, exit) in &method.exits {
            let ends = match exit {
                Exit::Return => Ends::RETURN,
                Exit::ReturnIf(condition) => Ends::RETURN_IF + condition,
                Exit::Jump(Some(target)) if others.contains(&target) => continue,
                Exit::Jump(_) => Ends::JUMP,
            };
            self.end(point, ends).flags |= if method.is_go { Flag::GO } else { 0 };
        }
    }

    /// Probes a function's entry, and has its end detected at its return address, which needs no single step. Each
    /// return address costs a ptrace stop once, so this suits functions with few callers. Adds nothing if it cannot be
    /// probed.
    pub fn add_until_return_address(&mut self, image: &Image<'_>, address: u64, id: u32) {
        let Ok((method, body)) = ProbeMethod::of(image, address, 0, &CodeContext::default()) else { return };
        let is_usable = method.entrance.sees_caller && !method.entrance.point.is_stepped;
        let entrance = if is_usable { Some(method.entrance) } else { body.entrance(true).ok() };
        if let Some(entrance) = entrance {
            self.begin_function(id, entrance, &method).ends = Ends::JUMP;
        }
    }

    /// Like `add_until_return_address`. A task and a lock are known by the function's first three arguments.
    pub fn add_openmp_region(&mut self, image: &Image<'_>, address: u64, id: u32, role: Role) {
        if !matches!(role, Role::Task | Role::Critical { .. } | Role::Lock) {
            return self.add_until_return_address(image, address, id);
        }
        if let Some(entry) = code::entry_place(image, address, 3) {
            let cookie = self.begin(on_stack_pointer(entry), Begins::WITH_ARGUMENTS, id);
            (cookie.ends, cookie.flags) = (Ends::JUMP, cookie.flags | Mark::JUMPS);
        }
    }

    /// The sites as the helper takes them. `generation` tells a link's hits from those of the link that it replaces.
    pub fn for_link(&self, image: &Image<'_>, generation: u8) -> Vec<Site> {
        let site = |(address, cookie): (&u64, &SiteCookie)| {
            let flags = cookie.flags | generation << Flag::GENERATION.trailing_zeros();
            let semaphore = self.semaphores.get(address).and_then(|&semaphore| image.file_offset(semaphore));
            let site = Site::new(image.file_offset(*address)?, zerocopy::transmute!(SiteCookie { flags, ..*cookie }));
            Some(Site { semaphore: semaphore.unwrap_or(0), ..site })
        };
        self.cookies.iter().filter_map(site).collect()
    }
}
