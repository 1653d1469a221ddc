//! Addresses that are known only at run time: the return addresses of tail calls, the outlined functions of OpenMP
//! regions, and the load addresses of libraries that have probes.
//!
//! The probes send a notice when they meet such an address, unless their map of watches has an entry for it.

use super::{
    code::{Code, Group, Plan},
    context::FunctionContext,
    files::CodeFiles,
    patches::SharedPatches,
};
use crate::{
    helper::{Link, Scope, close_later},
    process::Mapping,
    sites::Sites,
};
use anyhow::{Context, Result, bail};
use nix::unistd::Pid;
use rtrace_binary::code::continuation;
use rtrace_probes::layout::{Ends, WATCH_STAYS};
use rtrace_spool::Metadata;
use rustc_hash::{FxHashMap, FxHashSet};
use std::{ops::Range, rc::Rc};
use tracing::debug;

/// Each link takes a descriptor. If a process has more links than this in one file, the smaller ones are combined.
const MAX_LINKS: usize = 16;
/// After a return address's probe has been removed this often, it stays out. Each round costs the job a millisecond.
const MAX_REMOVALS: u32 = 16;

pub struct Watches<'a> {
    context: FunctionContext<'a>,
    patches: SharedPatches,
    processes: FxHashMap<Pid, ProcessWatches>,
}

#[derive(Default)]
struct ProcessWatches {
    /// The return addresses and outlined functions that the probes have an entry for.
    addresses: FxHashSet<u64>,
    /// The return addresses that could not be probed.
    failed: FxHashSet<u64>,
    /// The return addresses that patched code relies on. Their probes are never removed.
    kept: FxHashSet<u64>,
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
    pub fn new(context: FunctionContext<'a>, patches: SharedPatches) -> Self {
        Self { context, patches, processes: FxHashMap::default() }
    }

    /// Probes the address that a tail call is going to return to.
    pub fn watch_return(&mut self, pid: Pid, address: u64, files: &mut CodeFiles<'_>) {
        if self.process(pid).addresses.insert(address) {
            let outcome = self.probe_return(pid, address, files);
            if let Err(error) = &outcome {
                debug!("cannot probe the return address {address:#x} in process {pid}: {error:#}");
                self.context.session.spool.write_metadata(&Metadata::Unwatched { address });
                self.process(pid).failed.insert(address);
            }
            self.context.set_watch(pid, address, Some(outcome.is_ok()));
        }
    }

    /// Like `watch_return`, for patched code, which asks only once. Returns whether the address has a probe.
    pub fn keep_return(&mut self, pid: Pid, address: u64, files: &mut CodeFiles<'_>) -> bool {
        self.process(pid).kept.insert(address);
        self.watch_return(pid, address, files);
        !self.process(pid).failed.contains(&address)
    }

    /// Whether the BPF probes are to report that the uprobe at `address` is hot. `None` means all of the process's.
    pub fn set_reports_hot(&mut self, pid: Pid, address: Option<u64>, reports: bool) {
        let (key, known) = (WATCH_STAYS | address.unwrap_or(0), &mut self.process(pid).addresses);
        if if reports { known.remove(&key) } else { known.insert(key) } {
            self.context.set_watch(pid, key, (!reports).then_some(false));
        }
    }

    /// The link-time addresses of the uprobes on return addresses in a module.
    pub fn uprobes_in(&self, pid: Pid, module: u32) -> impl Iterator<Item = u64> {
        let groups = self.processes.get(&pid).and_then(|watches| watches.returns.get(&module));
        groups.into_iter().flatten().flat_map(|(sites, _)| sites.cookies.keys().copied())
    }

    /// Returns the module's sites on return addresses, and their links for the caller to close.
    pub fn take_returns(&mut self, pid: Pid, module: u32) -> (Sites, Vec<Link>) {
        let groups = self.process(pid).returns.remove(&module).into_iter().flatten();
        let (all, links): (Vec<_>, _) = groups.unzip();
        (Sites { cookies: all.into_iter().flat_map(|sites| sites.cookies).collect(), ..Sites::default() }, links)
    }

    /// Notes the address of an outlined function. Returns false if it is known already.
    pub fn watch_outlined(&mut self, pid: Pid, address: u64) -> bool {
        let is_new = self.process(pid).addresses.insert(address);
        if is_new {
            self.context.set_watch(pid, address, Some(true));
        }
        is_new
    }

    /// Asks for a ptrace stop when the process unloads the library. Another file may then be mapped in its place, or
    /// the file may be overwritten.
    pub fn watch_library(&mut self, pid: Pid, code: &Code, bias: u64) {
        let Range { start, end } = code.binary.with(|image| image.code());
        let library = (code.module, start.wrapping_add(bias)..end.wrapping_add(bias));
        if bias != 0 && self.process(pid).libraries.insert(bias, library).is_none() {
            self.context.set_watch(pid, bias, Some(false));
        }
    }

    /// Forgets the addresses in the library with this load bias. Returns its module, whose links stay.
    pub fn unload(&mut self, pid: Pid, bias: u64) -> Option<u32> {
        let (context, watches) = (self.context, self.processes.get_mut(&pid)?);
        let (module, code) = watches.libraries.remove(&bias)?;
        for address in watches.addresses.extract_if(|address| code.contains(&(address & !WATCH_STAYS))) {
            watches.failed.remove(&address);
            context.set_watch(pid, address, None);
        }
        watches.mappings.clear();
        Some(module)
    }

    /// Removes the probe on a return address that other code keeps hitting when no tail call is open.
    pub fn unwatch_return(&mut self, pid: Pid, address: u64, files: &mut CodeFiles<'_>) -> Result<()> {
        let found = self.locate(pid, address, files).filter(|_| !self.process(pid).kept.contains(&address));
        let Some((code, linked)) = found else { return Ok(()) };
        let Some(point) = code.binary.with(|image| continuation(image, linked)) else { return Ok(()) };
        let (settings, watches) = (self.context, self.process(pid));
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
        libraries.keys().for_each(|&bias| self.context.set_watch(child, bias, Some(false)));
        self.processes.insert(child, ProcessWatches { libraries, ..ProcessWatches::default() });
    }

    /// Returns the process's links, for the caller to close.
    pub fn forget(&mut self, pid: Pid) -> Vec<Link> {
        let Some(watches) = self.processes.remove(&pid) else { return vec![] };
        for &address in watches.addresses.iter().chain(watches.libraries.keys()) {
            self.context.set_watch(pid, address, None);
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
        if self.uprobes_in(pid, code.module).any(|known| known == point.address) {
            return Ok(());
        }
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

    pub fn link_returns(&mut self, pid: Pid, code: &Code, sites: Sites) -> Result<()> {
        let mut plan = Plan { sites, ..Plan::default() };
        let count = plan.sites.cookies.len();
        let patched = self.patches.borrow_mut().take(pid, code, Group::Returns, &mut plan, &[]);
        if plan.sites.cookies.is_empty() {
            return patched;
        }
        let Some(programs) = self.context.programs else { return patched.and_then(|()| bail!("it cannot be patched")) };
        let all = code.binary.with(|image| plan.sites.for_link(image, 0));
        let (link, are_all_uprobes) =
            (programs.site.attach(code.file(), &all, Scope::Process(pid))?, all.len() == count);
        self.process(pid).returns.entry(code.module).or_default().push((plan.sites, link));
        if are_all_uprobes { Ok(()) } else { patched }
    }

    fn process(&mut self, pid: Pid) -> &mut ProcessWatches {
        self.processes.entry(pid).or_default()
    }
}
