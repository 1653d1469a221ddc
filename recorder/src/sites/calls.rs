//! The probe sites for the two BPF programs that record MPI calls with their arguments.

use super::reach::ReachableCalls;
use crate::helper::Site;
use anyhow::{Context, Result};
use rtrace_binary::{
    code::{Place, PlaceKind, exit_places},
    elf::{self, Image},
};
use rtrace_probes::layout::{self, Cookie, Hazard};
use std::{fs::File, path::PathBuf};

pub struct CallEntry {
    /// See `call_stem`.
    pub stem: String,
    pub address: u64,
    pub entry: Site,
    /// The kinds of callback that can run inside the call.
    pub hazards: Hazard::Type,
}

/// A file's MPI functions, with their probe sites.
pub struct CallSites {
    pub file: File,
    pub path: PathBuf,
    /// The id of the file's layout in the probes.
    pub library: u16,
    /// MPI is linked into the program, so the program's imports do not show which calls it makes.
    pub is_linked_in: bool,
    pub functions: Vec<CallEntry>,
    /// The site on the function in which Open MPI waits for its internal requests.
    pub wait: Option<Site>,
}

impl CallSites {
    /// The indices of the functions that the job can call.
    pub fn reachable(&self, reach: &ReachableCalls) -> Vec<usize> {
        (0..self.functions.len())
            .filter(|&nth| self.is_linked_in || reach.includes(&self.functions[nth].stem))
            .collect()
    }

    /// The entry sites of the `chosen` functions in which none of `hazards` can arise.
    pub fn entries_safe_from(&self, chosen: &[usize], hazards: Hazard::Type) -> Vec<Site> {
        let functions = chosen.iter().map(|&nth| &self.functions[nth]);
        functions.filter(|function| function.hazards & hazards == 0).map(|function| function.entry).collect()
    }

    /// The exit sites of the `chosen` functions in which one of `hazards` can arise.
    pub fn exits_exposed_to(&self, chosen: &[usize], hazards: Hazard::Type) -> Result<Vec<Site>> {
        let bytes = elf::map(&self.file)?;
        let image = Image::parse(&bytes).context("it has changed")?;
        let exposed = chosen.iter().map(|&nth| &self.functions[nth]).filter(|function| function.hazards & hazards != 0);
        let mut places: Vec<Place> =
            exposed.filter_map(|function| exit_places(&image, function.address)).flatten().collect();
        places.sort_unstable();
        places.dedup();
        Ok(places.into_iter().filter_map(|place| call_site(&image, place, place.words.into(), self.library)).collect())
    }
}

/// `None` if the place has no file offset, or its address does not fit in the cookie.
pub fn call_site(image: &Image<'_>, place: Place, call: u16, library: u16) -> Option<Site> {
    let cookie = Cookie { address: place.address.try_into().ok()?, call, library: library | site_flags(place) };
    Some(Site::new(image.file_offset(place.address)?, zerocopy::transmute!(cookie)))
}

fn site_flags(place: Place) -> layout::Site::Type {
    let kind = match place.kind {
        PlaceKind::Inside => 0,
        PlaceKind::TailCall => layout::Site::JUMP,
        PlaceKind::Return => layout::Site::RET,
    };
    if place.is_stepped { kind | layout::Site::STEPPED } else { kind }
}
