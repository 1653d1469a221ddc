//! The links that a recorder has asked for.

use crate::{
    bpf::{Link, Programs, Scope, close, close_later, has_single_probes},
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
    returns_from_functions: bool,
}

/// Single probes that are on their way out.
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
    sites: usize,
}

pub struct Wish<'a> {
    pub program: Program,
    pub on_return: bool,
    pub scope: Scope,
    pub file: &'a File,
    pub sites: &'a [Site],
}

impl Wish<'_> {
    pub fn semaphores(&self) -> usize {
        self.sites.iter().filter(|site| site.semaphore != 0).count()
    }
}

impl Links {
    /// `None` if the process has ended. The kernel is given the process's id, so `is_same_process` is asked just before
    /// and after each time.
    pub fn add(
        &mut self,
        programs: &Programs,
        wish: &Wish<'_>,
        max_sites: usize,
        is_same_process: impl Fn() -> bool,
    ) -> Result<Option<u64>> {
        let &Wish { program, on_return, scope, file, sites } = wish;
        if sites.is_empty() {
            return Ok(None);
        }
        // An old probe beside its successor would record all twice.
        let lingering: usize = self.closing.iter().map(|closing| closing.sites).sum();
        self.settle((self.sites + lingering + sites.len() <= max_sites).then_some(scope));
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
        let returns_from_functions = on_return && program == Program::Site;
        (self.last_id, self.sites) = (self.last_id + 1, self.sites + sites.len());
        let entry = Entry { links, scope, sites: sites.len(), semaphores: wish.semaphores(), returns_from_functions };
        self.all.insert(self.last_id, entry);
        Ok(Some(self.last_id))
    }

    pub fn close(&mut self, ids: &[u64], wait: bool) {
        let entries: Vec<_> = ids.iter().filter_map(|id| self.all.remove(id)).collect();
        self.sites -= entries.iter().map(|entry| entry.sites).sum::<usize>();
        let (scopes, sites) =
            (entries.iter().map(|entry| entry.scope).collect(), entries.iter().map(|entry| entry.sites).sum());
        let links = entries.into_iter().flat_map(|entry| entry.links).collect();
        if wait {
            return close(links);
        }
        self.closing.extend(close_later(links).filter(|_| has_single_probes()).map(|thread| Closing {
            scopes,
            sites,
            thread,
        }));
    }

    pub fn semaphores(&self, scope: Scope) -> usize {
        self.all.values().filter(|entry| entry.scope == scope).map(|entry| entry.semaphores).sum()
    }

    /// Waits until those of a scope, or all, that have been closed are out.
    pub fn settle(&mut self, scope: Option<Scope>) {
        let is_due = |closing: &mut Closing| {
            closing.thread.is_finished() || scope.is_none_or(|scope| closing.scopes.contains(&scope))
        };
        self.closing.extract_if(.., is_due).for_each(|closing| _ = closing.thread.join());
    }

    pub fn are_settled(&self) -> bool {
        self.closing.iter().all(|closing| closing.thread.is_finished())
    }

    /// Without a process, all.
    pub fn close_for(&mut self, pid: Option<Pid>, wait: bool) {
        let entries = self.all.iter().filter(|(_, entry)| pid.is_none_or(|pid| entry.scope == Scope::Process(pid)));
        self.close(&entries.map(|(&id, _)| id).collect::<Vec<_>>(), wait);
        if wait {
            self.settle(pid.map(Scope::Process));
        }
    }

    pub fn return_from_functions(&self, pid: Pid) -> bool {
        self.all.values().any(|entry| entry.returns_from_functions && entry.scope == Scope::Process(pid))
    }
}
