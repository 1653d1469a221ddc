//! Probes at addresses that only the running process can name: where its tail calls return, and what its OpenMP teams run.

use super::{
    Functions, Process,
    code::{Code, Purpose},
    mappings::Mapping,
    sites::Sites,
};
use crate::helper::{Control, Link, Scope, close, close_later};
use anyhow::{Context, Result};
use nix::unistd::Pid;
use rtrace_binary::arch::continuation;
use rtrace_probes::layout::Departure;
use rtrace_spool::Metadata;
use rustc_hash::{FxHashMap, FxHashSet};
use std::{ops::Range, rc::Rc};

/// Each link takes a descriptor. Above this many for one file and process, they are merged.
const MAX_LINKS: usize = 16;
/// A return address that has been given up this often stays so: each time has cost the job a millisecond.
const MAX_IDLED: u32 = 16;

#[derive(Default)]
pub struct Watches {
    /// All that the probes have been told of.
    pub addresses: FxHashSet<u64>,
    /// How often each has been given up.
    idled: FxHashMap<u64, u32>,
    /// The libraries that have probes, by their start: the module and its code.
    pub libraries: FxHashMap<u64, (u32, Range<u64>)>,
    /// By module.
    returns: FxHashMap<u32, Vec<(Sites, Link)>>,
    /// As they were when last read.
    mappings: Vec<Mapping>,
}

impl Watches {
    pub fn into_links(self) -> impl Iterator<Item = Link> {
        self.returns.into_values().flatten().map(|(_, link)| link)
    }
}

impl Functions<'_> {
    /// A tail call is going to return to `address`.
    pub fn watch_return(&mut self, pid: Pid, address: u64, control: &mut Control) {
        if self.process(pid).watches.addresses.insert(address) {
            let has_probe = self.probe_return(pid, address, control).is_ok();
            if !has_probe {
                self.register.journal.state(&Metadata::Unwatched { address });
            }
            control.set_watch(pid, address, Some(has_probe));
        }
    }

    /// An OpenMP team is going to run the function at `address`.
    pub fn watch_team(&mut self, pid: Pid, address: u64, control: &mut Control) -> Result<()> {
        if !self.process(pid).watches.addresses.insert(address) {
            return Ok(());
        }
        control.set_watch(pid, address, Some(true));
        let found = self.locate(pid, address).filter(|(code, linked)| code.add_team(*linked, &mut self.register));
        let (code, linked) = found.context("the code of an OpenMP region cannot be probed")?;
        self.watch_library(pid, &code, address.wrapping_sub(linked), control);
        self.attach(pid, &code, Purpose::Team(linked))
    }

    /// Has the process held when it unloads the file. Another may take its place, or it may be overwritten.
    pub(super) fn watch_library(&mut self, pid: Pid, code: &Code, start: u64, control: &mut Control) {
        let Range { start: first, end } = code.binary.with(|image| image.code());
        let library = (code.module, first.wrapping_add(start)..end.wrapping_add(start));
        if start != 0 && self.process(pid).watches.libraries.insert(start, library).is_none() {
            control.set_watch(pid, start, Some(false));
        }
    }

    pub fn unload(&mut self, pid: Pid, start: u64, control: &mut Control) {
        let Process { layers, watches, .. } = self.process(pid);
        let Some((module, code)) = watches.libraries.remove(&start) else { return };
        watches
            .addresses
            .extract_if(|address| code.contains(address))
            .for_each(|address| control.set_watch(pid, address, None));
        watches.mappings.clear();
        let returns = watches.returns.remove(&module).into_iter().flatten().map(|(_, link)| link);
        close(
            layers
                .extract_if(.., |layer| layer.code.module == module)
                .flat_map(|layer| layer.links)
                .chain(returns)
                .collect(),
        );
    }

    /// Takes out a probe that is only in the way of other code.
    pub fn give_up_return(&mut self, pid: Pid, address: u64, control: &mut Control) -> Result<()> {
        let Some((code, linked)) = self.locate(pid, address) else { return Ok(()) };
        let Some(spot) = code.binary.with(|image| continuation(image, linked)) else { return Ok(()) };
        let watches = &mut self.process(pid).watches;
        let idled = watches.idled.entry(address).or_default();
        *idled += 1;
        control.set_watch(pid, address, (*idled >= MAX_IDLED).then_some(false));
        watches.addresses.remove(&address);
        let groups = watches.returns.entry(code.module).or_default();
        let Some(at) = groups.iter().position(|(sites, _)| sites.cookies.contains_key(&spot.address)) else {
            return Ok(());
        };
        let (mut sites, link) = groups.swap_remove(at);
        sites.cookies.remove(&spot.address);
        let outcome = if sites.cookies.is_empty() { Ok(()) } else { self.link_returns(pid, &code, sites) };
        close_later(vec![link]);
        outcome
    }

    fn probe_return(&mut self, pid: Pid, address: u64, control: &mut Control) -> Result<()> {
        let (code, linked) = self.locate(pid, address).context("it is in no file")?;
        let spot = code.binary.with(|image| continuation(image, linked)).context("it follows no call")?;
        self.watch_library(pid, &code, address.wrapping_sub(linked), control);
        let mut sites = Sites::default();
        sites.end(spot, Departure::CONTINUE).subject = (spot.address - linked) as u32;
        self.link_returns(pid, &code, sites)?;

        let groups = self.process(pid).watches.returns.entry(code.module).or_default();
        if groups.len() > MAX_LINKS {
            // Of like sizes, so that each site is moved only a few times.
            groups.sort_by_key(|(sites, _)| std::cmp::Reverse(sites.cookies.len()));
            let small = MAX_LINKS / 2..groups.len();
            let cookies = groups[small.clone()].iter().flat_map(|(sites, _)| sites.cookies.clone()).collect();
            if self.link_returns(pid, &code, Sites { cookies, ..Sites::default() }).is_ok() {
                let groups = self.process(pid).watches.returns.entry(code.module).or_default();
                close_later(groups.drain(small).map(|(_, link)| link).collect());
            }
        }
        Ok(())
    }

    fn link_returns(&mut self, pid: Pid, code: &Code, sites: Sites) -> Result<()> {
        let all = code.binary.with(|image| sites.for_link(image, 0));
        let link = self.programs.site.attach(code.file(), &all, Scope::Process(pid))?;
        self.process(pid).watches.returns.entry(code.module).or_default().push((sites, link));
        Ok(())
    }

    /// The file that has the address, and the address as that was linked.
    fn locate(&mut self, pid: Pid, address: u64) -> Option<(Rc<Code>, u64)> {
        let find = |mappings: &[Mapping]| {
            let mapping = mappings.iter().find(|mapping| mapping.range.contains(&address))?;
            Some((mapping.open(pid)?, mapping.offset + (address - mapping.range.start)))
        };
        let mappings = &mut self.process(pid).watches.mappings;
        let (file, offset) = find(mappings).or_else(|| {
            *mappings = Mapping::all(pid);
            find(mappings)
        })?;
        let code = self.learn(file, true).ok()??;
        let linked = code.binary.with(|image| image.code_address(offset))?;
        Some((code, linked))
    }
}
