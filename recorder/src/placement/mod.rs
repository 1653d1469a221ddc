//! Decides which files get probes, and keeps the links that hold them there.
//!
//! An MPI library is copied, and the copy, with one set of links for the whole job, is mounted over it. A process that
//! opened the original first, or has MPI linked statically, gets links of its own.

mod catalogue;
mod copies;
mod crowds;
mod inspect;
mod links;
mod reach;
mod search;

pub use copies::isolate_mounts;
pub use inspect::Traits;
pub use search::dependencies;

use crate::{
    fast,
    functions::Functions,
    helper::{self, Control, Programs, Scope},
    journal::Journal,
    layouts,
};
use anyhow::{Context, Result};
use catalogue::{Catalogue, Target};
use rtrace_binary::elf::{self, FileId, Image, path_of};

use links::Links;
use nix::unistd::Pid;
use procfs::process::Process;
use rtrace_daemon::{protocol::Setting, requirements::return_probes_are_safe};
use rtrace_probes::layout::Hazard;
use rustc_hash::FxHashMap;
use std::{
    fs::{self, File},
    path::Path,
    sync::Arc,
};

#[derive(Clone, Default)]
struct Known {
    traits: Traits,
    /// Set if each process that maps the file needs links of its own.
    target: Option<Arc<Target>>,
}

/// What `Placer::cover` found.
pub struct Coverage {
    /// No process that maps this file needs anything done.
    pub cleared: bool,
    /// Links were made for the process just now.
    pub attached: bool,
    pub is_debugger: bool,
}

pub struct Placer<'a> {
    pub control: Control,
    pub functions: Functions<'a>,
    journal: &'a Journal,
    programs: &'a Programs,
    catalogue: Catalogue,
    reach: reach::Reach,
    can_mount: bool,
    /// The job has the in-process probes.
    is_fast: bool,
    /// Some process has been left to them.
    pub has_left_out: bool,
    files: FxHashMap<FileId, Known>,
    shared: Vec<Links>,
    own: FxHashMap<Pid, Vec<Links>>,
    crowds: crowds::Crowds,
    /// The kinds of callback that the job has handed to MPI.
    hazards: Hazard::Type,
    /// Some code that may be above an MPI call catches exceptions. Until then a throw ends the process either way.
    catches: bool,
    /// Some process has a seccomp filter that would see its return probes.
    has_filter: bool,
    warned_of_threads: bool,
}

impl<'a> Placer<'a> {
    pub fn new(
        control: Control,
        journal: &'a Journal,
        programs: &'a Programs,
        functions: Functions<'a>,
        can_mount: bool,
        is_fast: bool,
    ) -> Self {
        Self {
            control,
            journal,
            programs,
            functions,
            catalogue: Catalogue::default(),
            reach: reach::Reach::new(programs.are_single),
            can_mount,
            is_fast,
            has_left_out: false,
            files: FxHashMap::default(),
            shared: vec![],
            own: FxHashMap::default(),
            crowds: crowds::Crowds::default(),
            hazards: 0,
            catches: false,
            has_filter: false,
            warned_of_threads: programs.filters_by_process,
        }
    }

    /// Sees to it that the process has probes in a file that it has mapped.
    pub fn cover(&mut self, pid: Pid, file: File) -> Result<Coverage> {
        self.guard_against_filter(pid)?;
        let known = self.learn(pid, file.try_clone()?)?;
        let Known { traits, mut target } = known.clone();
        let is_cleared = target.is_none();
        let is_served = |_: &mut Arc<Target>| self.is_fast && traits.can_be_redirected && fast::is_preloaded(pid);
        self.has_left_out |= target.take_if(is_served).is_some();
        let has_links =
            |target: &Arc<Target>| self.own.get(&pid).is_some_and(|all| all.iter().any(|links| links.are_for(target)));
        let mut coverage = Coverage {
            cleared: is_cleared,
            attached: target.as_ref().is_some_and(|target| !has_links(target)),
            is_debugger: traits.debugs && !traits.calls_mpi,
        };
        if let Some(target) = target.filter(|_| coverage.attached) {
            self.attach(pid, target)?;
        }
        let had_probes = self.functions.has_probes(pid);
        coverage.cleared &= !self.functions.cover(pid, file.try_clone()?, &mut self.control)?;
        if coverage.attached || self.functions.has_own_probes_in(&file) || self.crowds.is_copy(&file) {
            self.join_crowd(pid, &file, &known);
        }
        coverage.attached |= !had_probes && self.functions.has_probes(pid);
        Ok(coverage)
    }

    /// Prepares the MPI libraries that a program will need, ahead of a process that cannot be held when it loads them.
    pub fn anticipate(&mut self, pid: Pid, program: &Path) -> Result<()> {
        self.learn(pid, File::open(program)?).map(drop)
    }

    /// Takes note of what a file is, ahead of the time when its process has to wait for it.
    pub fn study(&mut self, pid: Pid, file: File) -> Result<()> {
        self.learn(pid, file.try_clone()?)?;
        self.functions.study(file)
    }

    /// Gives a forked child the links that its parent has to itself.
    pub fn inherit(&mut self, parent: Pid, child: Pid) -> Result<()> {
        let targets: Vec<_> = self.own.get(&parent).into_iter().flatten().map(Links::target).collect();
        targets.into_iter().try_for_each(|target| self.attach(child, target))?;
        self.functions.inherit(parent, child, &mut self.control)
    }

    /// For a process that has ended, or has replaced its program.
    pub fn forget(&mut self, pid: Pid) {
        helper::close_later(self.own.remove(&pid).into_iter().flatten().flat_map(Links::into_links).collect());
        self.functions.forget(pid, &mut self.control);
        self.leave_crowds(pid);
    }

    /// Takes the return probes out of the calls that an exception may now pass through, or a seccomp filter may see.
    pub fn guard_against(&mut self, pid: Pid, hazards: Hazard::Type) -> Result<()> {
        self.guard_against_filter(pid)?;
        self.hazards |= hazards;
        if let Ok(program) = File::open(format!("/proc/{pid}/exe")) {
            self.catches |= self.learn(pid, program)?.traits.catches;
        }
        self.make_unwindable()?;
        self.control.set(Setting::Hazards(self.hazards));
        Ok(())
    }

    /// Adds the probe that shows which request Open MPI's `Sendrecv` has received with.
    pub fn follow_waits(&mut self) -> Result<()> {
        self.reach.has_waits = true;
        let outcome = self.widen();
        self.control.set(Setting::FollowsWaits);
        outcome
    }

    fn widen(&mut self) -> Result<()> {
        let (programs, (mut all, reach)) = (self.programs, self.all_links());
        all.try_for_each(|links| links.widen(programs, reach))
    }

    fn guard_against_filter(&mut self, pid: Pid) -> Result<()> {
        if return_probes_are_safe() || !has_seccomp_filter(pid) {
            return Ok(());
        }
        self.has_filter = true;
        // A failure of the one must not leave the other's return probes in.
        self.functions.fear_returns(pid).and(self.make_unwindable())
    }

    fn all_links(&mut self) -> (impl Iterator<Item = &mut Links>, &reach::Reach) {
        (self.shared.iter_mut().chain(self.crowds.links()).chain(self.own.values_mut().flatten()), &self.reach)
    }

    fn unwindable(&self) -> Hazard::Type {
        match (self.has_filter, self.catches) {
            // Every call is exposed to one of these, so none gets a return probe.
            (true, _) => Hazard::Type::MAX,
            (false, true) => self.hazards,
            (false, false) => 0,
        }
    }

    /// All links on a file change together: the kernel arms a return probe if any link there asks for one.
    fn make_unwindable(&mut self) -> Result<()> {
        let (hazards, mut retired) = (self.unwindable(), vec![]);

        let (programs, (all, _)) = (self.programs, self.all_links());
        // One that fails must not leave return probes in the others.
        let outcomes: Vec<_> = all.map(|links| links.make_unwindable(programs, hazards, &mut retired)).collect();
        helper::close(retired);
        outcomes.into_iter().collect()
    }

    fn attach(&mut self, pid: Pid, target: Arc<Target>) -> Result<()> {
        if !std::mem::replace(&mut self.warned_of_threads, true) {
            self.journal.warn(format!(
                "this kernel applies a probe for one process to its first thread only, so other threads' calls into {} \
                 are missing; use Linux 6.10 or later",
                target.path.display()
            ));
        }
        let links = Links::new(self.programs, target, None, Scope::Process(pid), (&self.reach, self.unwindable()))?;
        self.own.entry(pid).or_default().push(links);
        Ok(())
    }

    /// Looks at each file once.
    fn learn(&mut self, pid: Pid, file: File) -> Result<Known> {
        let id = FileId::from(&file.metadata()?);
        if let Some(known) = self.files.get(&id) {
            return Ok(known.clone());
        }
        self.files.insert(id, Known::default());
        let path = path_of(&file)?;
        let bytes = elf::map(&file).with_context(|| format!("cannot read {}", path.display()))?;
        let Some(image) = Image::parse(&bytes) else { return Ok(Known::default()) };
        let traits = Traits::of(&image, &path);
        let target = match traits.defines_calls {
            true => {
                let chooser = &mut self.functions.chooser;
                self.catalogue.add(&image, (file, path.clone()), chooser, &mut self.control, self.journal).map(Arc::new)
            }
            false => None,
        };
        let known = Known { traits, target };
        self.files.insert(id, known.clone());

        if !traits.defines_calls && !fast::is_own(&path) && self.reach.add(&image, &bytes) {
            self.widen()?;
        }
        if let Some((offset_in_page, depth)) = layouts::ucx_receive(&image) {
            self.control.set(Setting::UcxReceive { offset_in_page, depth });
        }
        if traits.catches && traits.calls_mpi && !self.catches {
            self.catches = true;
            self.make_unwindable()?;
        }
        let can_mount = self.can_mount && !self.is_fast;
        if let Some(target) = known.target.as_ref().filter(|_| can_mount && image.is_shared_library()) {
            // Without a copy, each process gets links of its own.
            _ = self.share(target, id, traits);
        }

        let needed = dependencies(pid, &image, &path, |name| name.contains("mpi"));
        for dependency in needed.iter().filter(|_| can_mount).filter_map(|path| File::open(path).ok()) {
            self.learn(pid, dependency)?;
        }
        Ok(known)
    }

    fn share(&mut self, target: &Arc<Target>, id: FileId, traits: Traits) -> Result<()> {
        // A process in a container may know another file by this path.
        anyhow::ensure!(FileId::from(&fs::metadata(&target.path)?) == id);
        let copy = copies::PrivateCopy::of(&target.file)?;
        let links = Links::new(
            self.programs,
            target.clone(),
            Some(copy.open()?),
            Scope::Everyone,
            (&self.reach, self.unwindable()),
        )?;
        self.files.insert(FileId::from(&copy.open()?.metadata()?), Known { traits, target: None });
        self.shared.push(links);
        copy.mount_over(&target.path)
    }
}

/// Each thread has filters of its own.
fn has_seccomp_filter(pid: Pid) -> bool {
    let threads = Process::new(pid.as_raw()).and_then(|process| process.tasks()).into_iter().flatten();
    threads.filter_map(|thread| thread.ok()?.status().ok()?.seccomp).any(|mode| mode != 0)
}
