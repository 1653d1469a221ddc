//! USDT probes: the annotations of `rtrace.h`, and other providers' probes that `--usdt` selects.

use super::source::Source;
use crate::{
    arch::{USDT_MINUS_ONE, USDT_STACK_POINTER},
    sites::{ANNOTATION_PROVIDER, FileScan, SiteSet, Sites, annotation_kind, on_stack_pointer},
};
use anyhow::Result;
use rtrace_binary::{
    Names,
    code::{Place, PlaceKind, is_nop_at, register_number},
    elf::Usdt,
};
use rtrace_probes::layout::{Annotation, Begins, REGISTER_NUMBER_BITS};
use rtrace_spool::Role;

#[derive(Default)]
pub struct Annotations;

impl Source for Annotations {
    fn probes(&mut self, file: &mut FileScan<'_, '_>) -> Result<()> {
        let (binary, mut sites) = (file.binary, Sites::default());
        binary.with(|image| {
            for probe in image.usdt_probes().into_iter().filter(|probe| is_nop_at(image, probe.address)) {
                let Some((begins, subject)) = cookie_for(&probe, file) else { continue };
                let place = Place { address: probe.address, kind: PlaceKind::Inside, is_stepped: false, words: 0 };
                sites.begin(on_stack_pointer(place), begins, subject);
                sites.semaphores.extend(probe.semaphore.map(|semaphore| (probe.address, semaphore)));
            }
        });
        let switches = [Annotation::ON, Annotation::OFF].map(|kind| Begins::ANNOTATION + kind as u8);
        file.probes.has_switches |= sites.cookies.values().any(|cookie| switches.contains(&cookie.begins));
        file.add_sites(SiteSet { sites, is_requested: true });
        Ok(())
    }
}

/// What begins at the probe, and the subject for the probe's cookie. `None` if the probe is not to be traced.
fn cookie_for(probe: &Usdt<'_>, file: &mut FileScan<'_, '_>) -> Option<(Begins::Type, u32)> {
    match annotation_kind(probe) {
        Some(_) if file.excludes(&format!("{ANNOTATION_PROVIDER}:{}", probe.name)) => None,
        Some(kind) => Some((Begins::ANNOTATION + kind as u8, annotation_registers(probe.arguments)?)),
        None => {
            let (kind, shown) = file.matcher.usdt_annotation(&format!("{}:{}", probe.provider, probe.name))?;
            Some((Begins::FOREIGN + kind as u8, file.registry.add(&Names { shown, ..Names::default() }, Role::Probe)))
        }
    }
}

/// Packs the registers of a USDT argument list, such as `8@%rdi 8@%rsi`, for a probe's cookie. The first argument gets
/// the lowest bits. `None` if an argument is not in a register.
fn annotation_registers(arguments: &str) -> Option<u32> {
    // A length of -1 means that the name ends at its NUL. So does any huge length, such as the stack pointer's value.
    let number = |operand| register_number(if operand == USDT_MINUS_ONE { USDT_STACK_POINTER } else { operand });
    let numbers = arguments.split_whitespace().map(|argument| number(argument.split_once('@')?.1));
    numbers.rev().try_fold(0, |all, one| Some(all << REGISTER_NUMBER_BITS | one?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_annotation_needs_its_arguments_in_registers() {
        let number = register_number(USDT_STACK_POINTER).unwrap();
        let both = annotation_registers(&format!("8@{USDT_STACK_POINTER} -8@{USDT_MINUS_ONE}"));
        assert_eq!(both, Some(number | number << REGISTER_NUMBER_BITS));
        assert_eq!(["8@-16(%rbp)", "8@[sp, 16]"].map(annotation_registers), [None; 2]);
    }
}
