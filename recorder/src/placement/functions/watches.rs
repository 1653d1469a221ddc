//! Addresses that are known only at run time: the return addresses of tail calls, the outlined functions of OpenMP
//! regions, and the load addresses of libraries that have probes.
//!
//! The probes send a notice when they meet such an address, unless their map of watches has an entry for it.

use super::{code::Code, files::CodeFiles};
use crate::{
    helper::{Link, Scope, close_later},
    placement::context::PlacementContext,
    process::Mapping,
    sites::Sites,
};
use anyhow::{Context, Result};
use nix::unistd::Pid;
use rtrace_binary::arch::continuation;
use rtrace_probes::layout::Ends;
use rtrace_spool::Metadata;
use rustc_hash::{FxHashMap, FxHashSet};
use std::{ops::Range, rc::Rc};
use tracing::debug;

/// Each link takes a descriptor. If a process has more links than this in one file, the smaller ones are combined.
const MAX_LINKS: usize = 16;
/// After a return address's probe has been removed this often, it stays out. Each round costs the job a millisecond.
const MAX_REMOVALS: u32 = 16;

pub struct Watches<'a> {
    context: PlacementContext<'a>,
    processes: FxHashMap<Pid, ProcessWatches>,
}

#[derive(Default)]
struct ProcessWatches {
    /// The return addresses and outlined functions that the probes have an entry for.
    addresses: FxHashSet<u64>,
    /// How often the probe on each return address has been removed.
    removals: FxHashMap<u64, u32>,
    /// The libraries that have probes, by load bias: the module, and the run-time addresses of its code.
    libraries: FxHashMap<u64, (u32, Range<u64>)>,
    /// The links on return addresses, by module.
    returns: FxHashMap<u32, Vec<(Sites, Link)>>,
    /// A cache of the process's mappings.
    mappings: Vec<Mapping>,
}

impl<'a> Watches<'a> {
    pub fn new(context: PlacementContext<'a>) -> Self {
        Self { context, processes: FxHashMap::default() }
    }

    /// Probes the address that a tail call is going to return to.
    pub fn watch_return(&mut self, pid: Pid, address: u64, files: &mut CodeFiles<'_>) {
        if self.process(pid).addresses.insert(address) {
            let outcome = self.probe_return(pid, address, files);
            if let Err(error) = &outcome {
                debug!("cannot probe the return address {address:#x} in process {pid}: {error:#}");
                self.context.session.spool.write_metadata(&Metadata::Unwatched { address });
            }
            self.context.settings.set_watch(pid, address, Some(outcome.is_ok()));
        }
    }

    /// Notes the address of an outlined function. Returns false if it is known already.
    pub fn watch_team(&mut self, pid: Pid, address: u64) -> bool {
        let is_new = self.process(pid).addresses.insert(address);
        if is_new {
            self.context.settings.set_watch(pid, address, Some(true));
        }
        is_new
    }

    /// Asks for a ptrace stop when the process unloads the library. Its probes must then be removed, because another
    /// file may be mapped in its place, or the file may be overwritten.
    pub fn watch_library(&mut self, pid: Pid, code: &Code, bias: u64) {
        let Range { start, end } = code.binary.with(|image| image.code());
        let library = (code.module, start.wrapping_add(bias)..end.wrapping_add(bias));
        if bias != 0 && self.process(pid).libraries.insert(bias, library).is_none() {
            self.context.settings.set_watch(pid, bias, Some(false));
        }
    }

    /// Forgets the library with this load bias. Returns its module, and its links for the caller to close.
    pub fn unload(&mut self, pid: Pid, bias: u64) -> Option<(u32, Vec<Link>)> {
        let (settings, watches) = (self.context.settings, self.processes.get_mut(&pid)?);
        let (module, code) = watches.libraries.remove(&bias)?;
        for address in watches.addresses.extract_if(|address| code.contains(address)) {
            settings.set_watch(pid, address, None);
        }
        watches.mappings.clear();
        Some((module, watches.returns.remove(&module).into_iter().flatten().map(|(_, link)| link).collect()))
    }

    /// Removes the probe on a return address that other code keeps hitting when no tail call is open.
    pub fn unwatch_return(&mut self, pid: Pid, address: u64, files: &mut CodeFiles<'_>) -> Result<()> {
        let Some((code, linked)) = self.locate(pid, address, files) else { return Ok(()) };
        let Some(point) = code.binary.with(|image| continuation(image, linked)) else { return Ok(()) };
        let (settings, watches) = (self.context.settings, self.process(pid));
        let removals = watches.removals.entry(address).or_default();
        *removals += 1;
        settings.set_watch(pid, address, (*removals >= MAX_REMOVALS).then_some(false));
        watches.addresses.remove(&address);
        let groups = watches.returns.entry(code.module).or_default();
        let Some(at) = groups.iter().position(|(sites, _)| sites.cookies.contains_key(&point.address)) else {
            return Ok(());
        };
        let (mut sites, link) = groups.swap_remove(at);
        sites.cookies.remove(&point.address);
        let outcome = if sites.cookies.is_empty() { Ok(()) } else { self.link_returns(pid, &code, sites) };
        close_later(vec![link]);
        outcome
    }

    /// A forked child has its parent's libraries. It asks about the other addresses when it meets them.
    pub fn inherit(&mut self, parent: Pid, child: Pid) {
        let Some(libraries) = self.processes.get(&parent).map(|parent| parent.libraries.clone()) else { return };
        libraries.keys().for_each(|&bias| self.context.settings.set_watch(child, bias, Some(false)));
        self.processes.insert(child, ProcessWatches { libraries, ..ProcessWatches::default() });
    }

    /// Returns the process's links, for the caller to close.
    pub fn forget(&mut self, pid: Pid) -> Vec<Link> {
        let Some(watches) = self.processes.remove(&pid) else { return vec![] };
        for &address in watches.addresses.iter().chain(watches.libraries.keys()) {
            self.context.settings.set_watch(pid, address, None);
        }
        watches.returns.into_values().flatten().map(|(_, link)| link).collect()
    }

    /// The file that is mapped at a run-time address, and the corresponding link-time address.
    pub fn locate(&mut self, pid: Pid, address: u64, files: &mut CodeFiles<'_>) -> Option<(Rc<Code>, u64)> {
        let find = |mappings: &[Mapping]| {
            let mapping = mappings.iter().find(|mapping| mapping.range.contains(&address))?;
            Some((mapping.open(pid)?, mapping.offset + (address - mapping.range.start)))
        };
        let mappings = &mut self.process(pid).mappings;
        let (file, offset) = find(mappings).or_else(|| {
            *mappings = Mapping::all(pid);
            find(mappings)
        })?;
        let code = files.get(file, true).ok()??;
        let linked = code.binary.with(|image| image.code_address(offset))?;
        Some((code, linked))
    }

    fn probe_return(&mut self, pid: Pid, address: u64, files: &mut CodeFiles<'_>) -> Result<()> {
        let (code, linked) = self.locate(pid, address, files).context("it is in no file")?;
        let point = code.binary.with(|image| continuation(image, linked)).context("it follows no call")?;
        self.watch_library(pid, &code, address.wrapping_sub(linked));
        let mut sites = Sites::default();
        sites.end(point, Ends::CONTINUE).subject = (point.address - linked) as u32;
        self.link_returns(pid, &code, sites)?;

        let groups = self.process(pid).returns.entry(code.module).or_default();
        if groups.len() > MAX_LINKS {
            // Combining only the smaller links means that each site is relinked only a few times.
            groups.sort_by_key(|(sites, _)| std::cmp::Reverse(sites.cookies.len()));
            let small = MAX_LINKS / 2..groups.len();
            let cookies = groups[small.clone()].iter().flat_map(|(sites, _)| sites.cookies.clone()).collect();
            if self.link_returns(pid, &code, Sites { cookies, ..Sites::default() }).is_ok() {
                let groups = self.process(pid).returns.entry(code.module).or_default();
                close_later(groups.drain(small).map(|(_, link)| link).collect());
            }
        }
        Ok(())
    }

    fn link_returns(&mut self, pid: Pid, code: &Code, sites: Sites) -> Result<()> {
        let all = code.binary.with(|image| sites.for_link(image, 0));
        let link = self.context.programs.site.attach(code.file(), &all, Scope::Process(pid))?;
        self.process(pid).returns.entry(code.module).or_default().push((sites, link));
        Ok(())
    }

    fn process(&mut self, pid: Pid) -> &mut ProcessWatches {
        self.processes.entry(pid).or_default()
    }
}
