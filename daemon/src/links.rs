//! The table of the links that a recorder has asked for, with their counts of probes.

use crate::{
    bpf::{Link, Programs, Scope, close, close_in_background, has_single_probes},
    protocol::{Program, Site},
};
use anyhow::{Result, ensure};
use nix::{errno::Errno, unistd::Pid};
use rustc_hash::FxHashMap;
use std::{fs::File, thread::JoinHandle};

struct Entry {
    links: Vec<Link>,
    scope: Scope,
    sites: usize,
    semaphores: usize,
    is_function_return: bool,
}

/// Single uprobes that a background thread is closing.
struct Closing {
    scopes: Vec<Scope>,
    sites: usize,
    thread: JoinHandle<()>,
}

#[derive(Default)]
pub struct Links {
    all: FxHashMap<u64, Entry>,
    closing: Vec<Closing>,
    last_id: u64,
    /// The probes of all open links.
    sites: usize,
}

pub struct LinkRequest<'a> {
    pub program: Program,
    pub on_return: bool,
    pub scope: Scope,
    pub file: &'a File,
    pub sites: &'a [Site],
}

impl LinkRequest<'_> {
    pub fn semaphores(&self) -> usize {
        self.sites.iter().filter(|site| site.semaphore != 0).count()
    }
}

impl Links {
    /// Returns the link's id, or `None` if the process has ended. The kernel takes a process id, which could be reused,
    /// so `is_same_process` is asked just before and after each link is made.
    pub fn add(
        &mut self,
        programs: &Programs,
        request: &LinkRequest<'_>,
        max_sites: usize,
        is_same_process: impl Fn() -> bool,
    ) -> Result<Option<u64>> {
        let &LinkRequest { program, on_return, scope, file, sites } = request;
        if sites.is_empty() {
            return Ok(None);
        }
        // An old probe beside its replacement would record each event twice, so the scope's old links must be gone. If
        // the limit is near, all old links must be.
        let closing_sites: usize = self.closing.iter().map(|closing| closing.sites).sum();
        self.await_closed((self.sites + closing_sites + sites.len() <= max_sites).then_some(scope));
        ensure!(
            self.sites + sites.len() <= max_sites,
            "a recording may have {max_sites} probes, counted for each process; choose fewer functions"
        );
        let (loaded, mut links) = (programs.get(program)?, vec![]);
        let confirm = || if is_same_process() { Ok(()) } else { Err(Errno::ESRCH) };
        let outcome = confirm().and_then(|()| {
            sites.chunks(if has_single_probes() { 1 } else { sites.len() }).try_for_each(|some| {
                links.push(loaded.attach(file, some, scope, on_return)?);
                confirm()
            })
        });
        if let Err(error) = outcome {
            close(links);
            ensure!(error == Errno::ESRCH, "the kernel refuses them: {}", std::io::Error::from(error));
            return Ok(None);
        }
        let is_function_return = on_return && program == Program::Site;
        (self.last_id, self.sites) = (self.last_id + 1, self.sites + sites.len());
        let entry = Entry { links, scope, sites: sites.len(), semaphores: request.semaphores(), is_function_return };
        self.all.insert(self.last_id, entry);
        Ok(Some(self.last_id))
    }

    /// With `wait`, returns when the probes are gone. Unknown ids are ignored.
    pub fn close(&mut self, ids: &[u64], wait: bool) {
        let entries: Vec<_> = ids.iter().filter_map(|id| self.all.remove(id)).collect();
        self.sites -= entries.iter().map(|entry| entry.sites).sum::<usize>();
        let (scopes, sites) =
            (entries.iter().map(|entry| entry.scope).collect(), entries.iter().map(|entry| entry.sites).sum());
        let links = entries.into_iter().flat_map(|entry| entry.links).collect();
        if wait {
            return close(links);
        }
        self.closing.extend(close_in_background(links).filter(|_| has_single_probes()).map(|thread| Closing {
            scopes,
            sites,
            thread,
        }));
    }

    pub fn semaphores(&self, scope: Scope) -> usize {
        self.all.values().filter(|entry| entry.scope == scope).map(|entry| entry.semaphores).sum()
    }

    /// Waits for the links that are being closed in the background: those of one scope, or all for `None`.
    pub fn await_closed(&mut self, scope: Option<Scope>) {
        let is_due = |closing: &mut Closing| {
            closing.thread.is_finished() || scope.is_none_or(|scope| closing.scopes.contains(&scope))
        };
        self.closing.extract_if(.., is_due).for_each(|closing| _ = closing.thread.join());
    }

    /// Whether no link is still being closed in the background.
    pub fn have_closed(&self) -> bool {
        self.closing.iter().all(|closing| closing.thread.is_finished())
    }

    /// Closes the links of one process, or all links for `None`.
    pub fn close_for(&mut self, pid: Option<Pid>, wait: bool) {
        let entries = self.all.iter().filter(|(_, entry)| pid.is_none_or(|pid| entry.scope == Scope::Process(pid)));
        self.close(&entries.map(|(&id, _)| id).collect::<Vec<_>>(), wait);
        if wait {
            self.await_closed(pid.map(Scope::Process));
        }
    }

    /// Whether a process has return probes on functions other than MPI's.
    pub fn has_return_probes(&self, pid: Pid) -> bool {
        self.all.values().any(|entry| entry.is_function_return && entry.scope == Scope::Process(pid))
    }
}
