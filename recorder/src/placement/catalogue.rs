//! Finds the probe sites of a file's MPI functions, and tells the probes about them.

use super::reach::{Reach, stem};
use crate::{
    calls::{Call, Calls},
    helper::{Control, Site},
    journal::Journal,
    layouts::OPEN_MPI_WAIT,
    select::Chooser,
};
use anyhow::{Context, Result};
use rtrace_binary::{
    arch::{Place, PlaceKind, entry_place, exit_places},
    elf::{self, Image},
};
use rtrace_probes::{
    calls::hazards_of,
    layout::{self, Cookie, Hazard},
};
use std::{fs::File, path::PathBuf};

struct Function {
    stem: String,
    address: u64,
    entry: Site,
    hazards: Hazard::Type,
}

/// A file with its probe sites.
pub struct Target {
    pub file: File,
    pub path: PathBuf,
    library: u16,
    /// Its callers are in the same file.
    is_linked_in: bool,
    functions: Vec<Function>,
    /// On the function in which Open MPI waits for a request of its own.
    pub wait: Option<Site>,
}

impl Target {
    /// Places among its functions.
    pub fn within(&self, reach: &Reach) -> Vec<usize> {
        (0..self.functions.len())
            .filter(|&nth| self.is_linked_in || reach.includes(&self.functions[nth].stem))
            .collect()
    }

    /// The entries of those of the `chosen` functions in which none of `hazards` can arise.
    pub fn entries_safe_from(&self, chosen: &[usize], hazards: Hazard::Type) -> Vec<Site> {
        let functions = chosen.iter().map(|&nth| &self.functions[nth]);
        functions.filter(|function| function.hazards & hazards == 0).map(|function| function.entry).collect()
    }

    /// The exits of the other functions.
    pub fn exits_exposed_to(&self, chosen: &[usize], hazards: Hazard::Type) -> Result<Vec<Site>> {
        let bytes = elf::map(&self.file)?;
        let image = Image::parse(&bytes).context("it has changed")?;
        let exposed = chosen.iter().map(|&nth| &self.functions[nth]).filter(|function| function.hazards & hazards != 0);
        let mut places: Vec<Place> =
            exposed.filter_map(|function| exit_places(&image, function.address)).flatten().collect();
        places.sort_unstable();
        places.dedup();
        Ok(places.into_iter().filter_map(|place| site(&image, place, 0, self.library)).collect())
    }
}

fn site(image: &Image<'_>, place: Place, call: u16, library: u16) -> Option<Site> {
    let cookie = Cookie { address: place.address.try_into().ok()?, call, library: library | site_flags(place) };
    Some(Site::new(image.file_offset(place.address)?, zerocopy::transmute!(cookie)))
}

#[derive(Default)]
pub struct Catalogue {
    calls: Calls,
    libraries: u16,
}

impl Catalogue {
    /// `None` if the file has nothing to probe.
    pub fn add(
        &mut self,
        image: &Image<'_>,
        (file, path): (File, PathBuf),
        chooser: &mut Chooser<'_>,
        control: &mut Control,
        journal: &Journal,
    ) -> Option<Target> {
        let (library, (description, calls)) = (self.libraries, self.calls.add(image, &path, chooser, journal));
        control.set_library(library, description);
        self.libraries += 1;
        let mut functions = vec![];
        for Call { address, name, id, plan } in calls {
            let Some(call) = id else { continue };
            control.set_plan(call, plan);
            match entry_place(image, address, plan.arguments.into()).and_then(|place| site(image, place, call, library))
            {
                Some(entry) => functions.push(Function { stem: stem(name), address, entry, hazards: hazards_of(name) }),
                None => journal.warn(format!("{name} in {} is not traced: its code cannot be read", path.display())),
            }
        }
        let wait = image
            .definitions()
            .find(|symbol| symbol.name == OPEN_MPI_WAIT)
            .and_then(|symbol| site(image, entry_place(image, symbol.address, 1)?, 0, library | layout::Site::WAIT));
        (!functions.is_empty()).then_some(Target {
            wait,
            file,
            path,
            library,
            is_linked_in: !image.is_shared_library(),
            functions,
        })
    }
}

fn site_flags(place: Place) -> layout::Site::Type {
    let kind = match place.kind {
        PlaceKind::Inside => 0,
        PlaceKind::TailCall => layout::Site::JUMP,
        PlaceKind::Return => layout::Site::RET,
    };
    if place.is_stepped { kind | layout::Site::STEPPED } else { kind }
}
