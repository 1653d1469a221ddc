//! Builds the probe sites for the runtimes' BPF program, whose cookie is an action and two operands.

use crate::{arch::ARGUMENT_REGISTERS, helper::Site};
use anyhow::{Context, Result};
use rtrace_binary::{
    code::{Place, certain_exits, entry_place},
    elf::Image,
};
use rtrace_probes::layout::{Action, OPERAND_BITS};

#[derive(Clone, Default)]
pub struct RuntimeSites {
    pub sites: Vec<Site>,
    /// Sites on the language's function calls. They are removed while the runtime starts up.
    pub calls: Vec<Site>,
}

/// The address of an exported symbol, or else of a local function.
pub fn address_of(image: &Image<'_>, name: &str) -> Result<u64> {
    let own = || image.functions().find(|symbol| symbol.name == name).map(|symbol| symbol.address);
    let exported = image.definitions().find(|symbol| symbol.name == name).map(|symbol| symbol.address);
    exported.or_else(own).with_context(|| format!("it has no {name}"))
}

impl RuntimeSites {
    /// Adds a site near the start of the function, where all its arguments are still in their registers.
    pub fn on_entry(
        &mut self,
        image: &Image<'_>,
        function: u64,
        action: Action::Type,
        operands: [i64; 2],
    ) -> Result<()> {
        self.sites.push(runtime_site(
            image,
            entry_place(image, function, ARGUMENT_REGISTERS).context("its code cannot be read")?,
            action,
            operands,
        )?);
        Ok(())
    }

    /// Adds a site on each exit of the function.
    pub fn on_exits(
        &mut self,
        image: &Image<'_>,
        function: u64,
        action: Action::Type,
        operands: [i64; 2],
    ) -> Result<()> {
        let places = certain_exits(image, function).context("it has no unwind tables")?;
        places
            .into_iter()
            .try_for_each(|place| runtime_site(image, place, action, operands).map(|site| self.sites.push(site)))
    }
}

pub fn runtime_site(image: &Image<'_>, place: Place, action: Action::Type, operands: [i64; 2]) -> Result<Site> {
    let fits = operands.iter().all(|operand| operand.unsigned_abs() < 1 << (OPERAND_BITS - 1));
    let offset = image.file_offset(place.address).filter(|_| fits).context("it is too large")?;
    let [first, second] = operands.map(|operand| operand.cast_unsigned() & ((1 << OPERAND_BITS) - 1));
    let action = action | if place.is_stepped { Action::STEPPED } else { 0 };
    Ok(Site::new(offset, u64::from(action) | (first | second << OPERAND_BITS) << u8::BITS))
}
