//! The probes in one of a runtime's files.

use crate::helper::Site;
use anyhow::{Context, Result};
use rtrace_binary::{
    arch::{Place, certain_exits, entry_place},
    elf::Image,
};
use rtrace_probes::layout::{Action, OPERAND_BITS};

#[derive(Clone, Default)]
pub struct Probes {
    pub sites: Vec<Site>,
    /// These are taken out for as long as the runtime starts up.
    pub calls: Vec<Site>,
    /// The runtime's programs can switch the recording.
    pub has_switches: bool,
}

pub fn address_of(image: &Image<'_>, name: &str) -> Result<u64> {
    let own = || image.functions().find(|symbol| symbol.name == name).map(|symbol| symbol.address);
    let exported = image.definitions().find(|symbol| symbol.name == name).map(|symbol| symbol.address);
    exported.or_else(own).with_context(|| format!("it has no {name}"))
}

impl Probes {
    /// The function's arguments are untouched there.
    pub fn on_entry(
        &mut self,
        image: &Image<'_>,
        function: u64,
        action: Action::Type,
        operands: [i64; 2],
    ) -> Result<()> {
        self.sites.push(site(
            image,
            entry_place(image, function, 6).context("its code cannot be read")?,
            action,
            operands,
        )?);
        Ok(())
    }

    pub fn on_exits(
        &mut self,
        image: &Image<'_>,
        function: u64,
        action: Action::Type,
        operands: [i64; 2],
    ) -> Result<()> {
        let places = certain_exits(image, function).context("it has no unwind tables")?;
        places.into_iter().try_for_each(|place| site(image, place, action, operands).map(|site| self.sites.push(site)))
    }
}

pub fn site(image: &Image<'_>, place: Place, action: Action::Type, operands: [i64; 2]) -> Result<Site> {
    let fits = operands.iter().all(|operand| operand.unsigned_abs() < 1 << (OPERAND_BITS - 1));
    let offset = image.file_offset(place.address).filter(|_| fits).context("it is too large")?;
    let [first, second] = operands.map(|operand| operand.cast_unsigned() & ((1 << OPERAND_BITS) - 1));
    let action = action | if place.is_stepped { Action::STEPPED } else { 0 };
    Ok(Site::new(offset, u64::from(action) | (first | second << OPERAND_BITS) << u8::BITS))
}
