//! The probe sites of chosen functions.

use crate::{helper::Site, select::Method};
use rtrace_binary::{
    arch::{self, Exit, Spot},
    elf::{Base, Image},
};
use rtrace_probes::layout::{Departure, Entrance, Mark, Quirk, SiteCookie};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;
use zerocopy::FromZeros;

pub struct Probed {
    pub id: u32,
    pub address: u64,
    pub method: Method,
}

/// By address. One site can be the start of a function and an end too; either spot leads to the same place.
#[derive(Clone, Default)]
pub struct Sites {
    pub cookies: BTreeMap<u64, SiteCookie>,
    pub semaphores: BTreeMap<u64, u64>,
}

#[derive(Default)]
pub struct Plan {
    pub sites: Sites,
    /// These get return probes.
    pub returns: Sites,
    /// These get the program for runtimes.
    pub runtime: Vec<Site>,
}

impl Sites {
    pub fn at(&mut self, spot: Spot) -> &mut SiteCookie {
        let flags = if spot.base == Base::FramePointer { Quirk::FRAME_POINTER } else { 0 };
        self.cookies.entry(spot.address).or_insert(SiteCookie { words: spot.words, flags, ..SiteCookie::new_zeroed() })
    }

    pub fn begin(&mut self, spot: Spot, entrance: Entrance::Type, subject: u32) -> &mut SiteCookie {
        let cookie = self.at(spot);
        (cookie.entrance, cookie.subject) = (entrance, subject);
        cookie.flags |= if spot.is_stepped { Mark::STEPS_IN } else { 0 };
        cookie
    }

    pub fn end(&mut self, spot: Spot, departure: Departure::Type) -> &mut SiteCookie {
        let cookie = self.at(spot);
        // Both ways of a branch may lead out.
        let is_either_way = cookie.departure != Departure::NONE && cookie.departure != departure;
        cookie.departure = if is_either_way { Departure::RETURN } else { departure };
        cookie.flags |= if spot.is_stepped && cookie.entrance == Entrance::NONE { Mark::STEPS_OUT } else { 0 };
        cookie
    }

    pub fn begin_function(&mut self, id: u32, entrance: arch::Entrance, method: &Method) -> &mut SiteCookie {
        let kind = if entrance.is_checked { Entrance::CHECKED_FUNCTION } else { Entrance::FUNCTION };
        let cookie = self.begin(entrance.spot, kind, id);
        let flags = [(Mark::JUMPS, method.jumps), (Mark::RESTARTS, entrance.may_restart), (Quirk::GO, method.is_go)];
        cookie.flags |= flags.iter().filter(|(_, applies)| *applies).map(|(flag, _)| flag).sum::<u8>();
        cookie
    }

    /// A tail call to one of the `others` needs no probe: that function's end is this one's.
    pub fn end_function(&mut self, method: &Method, others: &FxHashSet<u64>) {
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

    /// `edition` tells this link from the one that it replaces.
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

impl Plan {
    pub fn of(functions: &[&Probed], allows_returns: bool) -> Self {
        let (mut plan, all) = (Self::default(), functions.iter().map(|function| function.address).collect());
        for Probed { id, method, .. } in functions {
            if let Some(entrance) = method.by_return.filter(|_| allows_returns) {
                plan.sites.begin_function(*id, entrance, method);
                plan.returns.end(Spot { is_stepped: false, ..entrance.spot }, Departure::RETURNED);
            } else {
                plan.sites.begin_function(*id, method.entrance, method).flags |=
                    if method.steps_out() { Mark::STEPS_OUT } else { 0 };
                plan.sites.end_function(method, &all);
            }
        }
        plan
    }
}
