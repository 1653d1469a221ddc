//! Probes at addresses that only the running process can name: where its tail calls return, and what its OpenMP teams run.

use super::{
    Functions,
    code::{Code, Purpose},
    mappings::Mapping,
    sites::Sites,
};
use crate::{
    bpf::{Control, Link, Scope, close_later},
    x86_64::continuation,
};
use anyhow::{Context, Result};
use nix::unistd::Pid;
use rtrace_probes::layout::Departure;
use rtrace_spool::Fact;
use rustc_hash::{FxHashMap, FxHashSet};
use std::rc::Rc;

/// Each link takes a descriptor. Above this many for one file and process, they are merged.
const MAX_LINKS: usize = 16;

#[derive(Default)]
pub struct Watches {
    /// All that the probes have been told of.
    pub addresses: FxHashSet<u64>,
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
            let has_probe = self.probe_return(pid, address).is_ok();
            if !has_probe {
                self.register.journal.state(&Fact::Unwatched { address });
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
        self.attach(pid, &code, Purpose::Team(linked))
    }

    /// Takes out a probe that is only in the way of other code.
    pub fn give_up_return(&mut self, pid: Pid, address: u64, control: &mut Control) -> Result<()> {
        let Some((code, linked)) = self.locate(pid, address) else { return Ok(()) };
        let Some(spot) = code.binary.with(|image| continuation(image, linked)) else { return Ok(()) };
        control.set_watch(pid, address, None);
        let watches = &mut self.process(pid).watches;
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

    fn probe_return(&mut self, pid: Pid, address: u64) -> Result<()> {
        let (code, linked) = self.locate(pid, address).context("it is in no file")?;
        let spot = code.binary.with(|image| continuation(image, linked)).context("it follows no call")?;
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
        let link = self.programs.site()?.attach(&code.binary.file, &all, Scope::Process(pid))?;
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
