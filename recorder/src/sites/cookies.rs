//! The probe sites for the BPF program that records functions, annotations and OpenMP. A site's cookie says what begins
//! or ends there.

use crate::{helper::Site, select::ProbeMethod};
use rtrace_binary::{
    arch::{self, Exit, Neighbours, Place, Spot},
    elf::{Base, Image},
};
use rtrace_probes::layout::{Departure, Entrance, Mark, Quirk, SiteCookie};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;
use zerocopy::FromZeros;

/// The name of an OpenMP parallel region, in the thread that starts it and in the threads of its team.
pub const PARALLEL_REGION: &str = "!$omp parallel";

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
pub fn on_stack_pointer(place: Place) -> Spot {
    Spot { address: place.address, base: Base::StackPointer, words: 0, is_stepped: place.is_stepped }
}

impl Sites {
    fn at(&mut self, spot: Spot) -> &mut SiteCookie {
        let flags = if spot.base == Base::FramePointer { Quirk::FRAME_POINTER } else { 0 };
        self.cookies.entry(spot.address).or_insert(SiteCookie { words: spot.words, flags, ..SiteCookie::new_zeroed() })
    }

    /// Marks the site as the start of something. `subject` is a function's id, or an annotation's registers.
    pub fn begin(&mut self, spot: Spot, entrance: Entrance::Type, subject: u32) -> &mut SiteCookie {
        let cookie = self.at(spot);
        (cookie.entrance, cookie.subject) = (entrance, subject);
        cookie.flags |= if spot.is_stepped { Mark::STEPS_IN } else { 0 };
        cookie
    }

    /// Marks the site as the end of something.
    pub fn end(&mut self, spot: Spot, departure: Departure::Type) -> &mut SiteCookie {
        let cookie = self.at(spot);
        // If both directions of a branch lead to a return, the return is unconditional.
        let is_either_way = cookie.departure != Departure::NONE && cookie.departure != departure;
        cookie.departure = if is_either_way { Departure::RETURN } else { departure };
        cookie.flags |= if spot.is_stepped && cookie.entrance == Entrance::NONE { Mark::STEPS_OUT } else { 0 };
        cookie
    }

    pub fn begin_function(&mut self, id: u32, entrance: arch::Entrance, method: &ProbeMethod) -> &mut SiteCookie {
        let kind = if entrance.is_checked { Entrance::CHECKED_FUNCTION } else { Entrance::FUNCTION };
        let cookie = self.begin(entrance.spot, kind, id);
        let flags = [(Mark::JUMPS, method.jumps), (Mark::RESTARTS, entrance.may_restart), (Quirk::GO, method.is_go)];
        cookie.flags |= flags.iter().filter(|(_, applies)| *applies).map(|(flag, _)| flag).sum::<u8>();
        cookie
    }

    /// A tail call to one of the `others`, which have probes too, needs no probe: both functions end together.
    pub fn end_function(&mut self, method: &ProbeMethod, others: &FxHashSet<u64>) {
        for &(spot, exit) in &method.exits {
            let departure = match exit {
                Exit::Return => Departure::RETURN,
                Exit::ReturnIf(condition) => Departure::RETURN_IF + condition,
                Exit::Jump(Some(target)) if others.contains(&target) => continue,
                Exit::Jump(_) => Departure::JUMP,
            };
            self.end(spot, departure).flags |= if method.is_go { Quirk::GO } else { 0 };
        }
    }

    /// Probes a function's entry, and has its end detected at its return address, which needs no single step. Each
    /// return address costs a ptrace stop once, so this suits functions with few callers. Adds nothing if it cannot be
    /// probed.
    pub fn add_until_return_address(&mut self, image: &Image<'_>, address: u64, id: u32) {
        let Ok((method, body)) = ProbeMethod::of(image, address, 0, &Neighbours::default()) else { return };
        let entrance = if method.entrance.spot.is_stepped { body.entrance(true).ok() } else { Some(method.entrance) };
        if let Some(entrance) = entrance {
            self.begin_function(id, entrance, &method).departure = Departure::JUMP;
        }
    }

    /// The sites as the helper takes them. `edition` tells a link's hits from those of the link that it replaces.
    pub fn for_link(&self, image: &Image<'_>, edition: u8) -> Vec<Site> {
        let site = |(address, cookie): (&u64, &SiteCookie)| {
            let flags = cookie.flags | edition << Quirk::EDITION.trailing_zeros();
            let semaphore = self.semaphores.get(address).and_then(|&semaphore| image.file_offset(semaphore));
            let site = Site::new(image.file_offset(*address)?, zerocopy::transmute!(SiteCookie { flags, ..*cookie }));
            Some(Site { semaphore: semaphore.unwrap_or(0), ..site })
        };
        self.cookies.iter().filter_map(site).collect()
    }
}
