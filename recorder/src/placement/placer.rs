//! Gives a process the probes for each file that it maps.

use super::{
    calls::{CallFile, CallFiles, CallLinks},
    context::PlacementContext,
    functions::{FunctionContext, FunctionProbes},
    private_copy::PrivateCopy,
    shared_copies::SharedCopies,
};
use crate::process::{has_in_process_probes, has_seccomp_filter};
use anyhow::{Result, ensure};
use nix::unistd::Pid;
use rtrace_binary::elf::{FileId, path_of};
use rtrace_daemon::{protocol::Setting, requirements::return_probes_are_safe};
use rtrace_probes::layout::Hazard;
use rustc_hash::FxHashMap;
use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::Path,
};
use tracing::{debug, info};

/// A copy takes memory, so larger files get none.
const MAX_COPY_BYTES: u64 = 512 << 20;

/// The result of `Placer::place`.
pub struct Placed {
    /// No process that maps this file needs anything done, so mapping it need not cause a ptrace stop again.
    pub needs_no_stop: bool,
    /// The process has just got links for events that the user expects.
    pub has_new_links: bool,
    pub is_debugger: bool,
}

pub struct Placer<'a> {
    context: PlacementContext<'a>,
    pub functions: FunctionProbes<'a>,
    call_files: CallFiles<'a>,
    call_links: CallLinks<'a>,
    copies: SharedCopies,
    /// Some process has no eBPF probes on its MPI calls, because the in-process probes record them.
    pub relies_on_fast: bool,
    /// The processes that have had the library loaded while they ran, with whether it has redirected their MPI calls.
    pub late_libraries: FxHashMap<Pid, bool>,
}

impl<'a> Placer<'a> {
    pub fn new(context: PlacementContext<'a>) -> Self {
        Self {
            context,
            functions: FunctionProbes::new(FunctionContext {
                session: context.session,
                sources: context.sources,
                matcher: context.matcher,
                programs: Some(context.programs),
                settings: Some(context.settings),
            }),
            call_files: CallFiles::new(context),
            call_links: CallLinks::new(context),
            copies: SharedCopies::default(),
            relies_on_fast: false,
            late_libraries: FxHashMap::default(),
        }
    }

    /// Makes sure that the process has its probes in a file that it has mapped.
    pub fn place(&mut self, pid: Pid, file: File) -> Result<Placed> {
        self.guard_against_seccomp(pid)?;
        let id = FileId::from(&file.metadata()?);
        let known = self.call_files.get(pid, &file, &mut self.call_links)?;
        let has_new_call_links = match &known.sites {
            Some(_) if self.is_redirected(&known) && self.redirects_calls(pid) => {
                self.relies_on_fast = true;
                false
            }
            Some(sites) => self.call_links.link_process(pid, sites)?,
            None => false,
        };
        let had_probes = self.functions.has_requested_probes(pid);
        let needs_stop = self.functions.place(pid, file.try_clone()?)?;
        let is_user = has_new_call_links || self.functions.needs_own_links_in(pid, id) || self.copies.is_copy(id);
        if is_user
            && self.copies.add_user(id, pid)
            && self.context.can_mount
            && let Err(error) = self.mount_shared_copy(&file, &known)
        {
            debug!("each process keeps getting links of its own, since there is no shared copy: {error:#}");
        }
        Ok(Placed {
            needs_no_stop: known.sites.is_none() && !needs_stop,
            has_new_links: has_new_call_links || !had_probes && self.functions.has_requested_probes(pid),
            is_debugger: known.traits.debugs && !known.traits.calls_mpi,
        })
    }

    /// Prepares the MPI libraries of a program that will run under a debugger, where no ptrace stop is possible.
    pub fn prepare_libraries(&mut self, pid: Pid, program: &Path) -> Result<()> {
        self.call_files.get(pid, &File::open(program)?, &mut self.call_links).map(drop)
    }

    /// Analyses a file while its process is still running, so that the later ptrace stop is short.
    pub fn analyse(&mut self, pid: Pid, file: File) -> Result<()> {
        self.call_files.get(pid, &file, &mut self.call_links)?;
        self.functions.analyse(file)
    }

    /// Gives a forked child the probes that its parent has through links of its own.
    pub fn inherit(&mut self, parent: Pid, child: Pid) -> Result<()> {
        self.late_libraries.extend(self.late_libraries.get(&parent).map(|&has_mpi| (child, has_mpi)));
        self.call_links.inherit(parent, child)?;
        self.functions.inherit(parent, child)
    }

    /// For a process that has ended or has called `exec`.
    pub fn forget(&mut self, pid: Pid) {
        self.late_libraries.remove(&pid);
        self.call_links.forget(pid);
        self.functions.forget(pid);
        for copy in self.copies.remove_user(pid) {
            self.call_links.remove_copy(copy);
            self.call_files.remove_copy(copy);
            self.functions.remove_copy(copy);
        }
    }

    /// The process may have passed MPI these kinds of callback. Removes the return probes from the MPI calls that an
    /// exception can now pass through, or that a seccomp filter can see.
    pub fn guard_against(&mut self, pid: Pid, hazards: Hazard::Type) -> Result<()> {
        self.guard_against_seccomp(pid)?;
        let all = self.call_links.add_hazards(hazards);
        if let Ok(program) = File::open(format!("/proc/{pid}/exe"))
            && self.call_files.get(pid, &program, &mut self.call_links)?.traits.catches
        {
            self.call_links.note_catching_code();
        }
        self.call_links.remove_unsafe_return_probes()?;
        self.context.settings.set(Setting::Hazards(all));
        Ok(())
    }

    /// Adds the probe that shows which request Open MPI's `MPI_Sendrecv` has received with.
    pub fn probe_internal_waits(&mut self) -> Result<()> {
        let outcome = self.call_links.probe_internal_waits();
        self.context.settings.set(Setting::FollowsWaits);
        outcome
    }

    /// Whether the job's in-process probes can redirect the file's MPI calls.
    fn is_redirected(&self, file: &CallFile) -> bool {
        self.context.session.options.preloads() && file.traits.can_be_redirected
    }

    fn redirects_calls(&self, pid: Pid) -> bool {
        self.late_libraries.get(&pid).copied().unwrap_or_else(|| has_in_process_probes(pid))
    }

    fn guard_against_seccomp(&mut self, pid: Pid) -> Result<()> {
        if return_probes_are_safe() || !has_seccomp_filter(pid) {
            return Ok(());
        }
        self.call_links.note_seccomp_filter();
        // Both run even if the first fails, so that no return probe stays.
        self.functions.forbid_return_probes(pid).and(self.call_links.remove_unsafe_return_probes())
    }

    fn mount_shared_copy(&mut self, file: &File, known: &CallFile) -> Result<()> {
        let (path, metadata) = (path_of(file)?, file.metadata()?);
        let has_privileges = metadata.mode() & (libc::S_ISUID | libc::S_ISGID) != 0
            || rustix::fs::fgetxattr(file, "security.capability", &mut [0u8; 0]).is_ok();
        let original = FileId::from(&metadata);
        // A process in a container may have another file at this path.
        ensure!(FileId::from(&fs::metadata(&path)?) == original && !has_privileges && metadata.len() <= MAX_COPY_BYTES);
        ensure!(!self.is_redirected(known));
        let private = PrivateCopy::of(file)?;
        self.functions.add_copy(file.try_clone()?, private.open()?)?;
        let copy = self.call_files.add_copy(known, &private, &mut self.call_links)?;
        private.mount_over(&path)?;
        info!("mounted a shared copy of {}", path.display());
        self.copies.add_copy(path, original, copy);
        Ok(())
    }
}
