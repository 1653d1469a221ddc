//! USDT probes: the annotations of `rtrace.h`, and other providers' probes that `--usdt` selects.

use super::source::Source;
use crate::{
    arch::annotation_registers,
    sites::{ANNOTATION_PROVIDER, FileScan, SiteSet, Sites, annotation_kind, on_stack_pointer},
};
use anyhow::Result;
use rtrace_binary::{
    Names,
    arch::{Place, PlaceKind, is_nop_at},
    elf::Usdt,
};
use rtrace_probes::layout::{Annotation, Begins};
use rtrace_spool::Role;

#[derive(Default)]
pub struct Annotations;

impl Source for Annotations {
    fn probes(&mut self, file: &mut FileScan<'_, '_>) -> Result<()> {
        let (binary, mut sites) = (file.binary, Sites::default());
        binary.with(|image| {
            for probe in image.usdt_probes().into_iter().filter(|probe| is_nop_at(image, probe.address)) {
                let Some((begins, subject)) = cookie_for(&probe, file) else { continue };
                let place = Place { address: probe.address, kind: PlaceKind::Inside, is_stepped: false };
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
