//! Answers the preloaded library when it has loaded a file, or when patched code has met an address without a probe.
//!
//! Without eBPF the recorder sees neither forks nor exits in time, so it keeps nothing about a process between two
//! requests.

use super::{
    super::code::{Code, Group},
    FunctionProbes,
};
use crate::{helper::Scope, options::Probes, patching::Mode, process::Mapping};
use anyhow::{Result, ensure};
use nix::unistd::Pid;
use rtrace_probes::layout::{Answer, Files, NO_AREA, Purpose, RecorderReply, RecorderRequest};
use rtrace_spool::Role;
use std::{ffi::CStr, fs::File, rc::Rc};

const DONE: RecorderReply = RecorderReply { answer: Answer::DONE, address: 0 };
const FAILED: RecorderReply = RecorderReply { answer: Answer::FAILED, address: 0 };

impl FunctionProbes<'_> {
    pub fn answer(&mut self, pid: Pid, request: &RecorderRequest) -> RecorderReply {
        let has_ebpf = self.context.has_ebpf();
        let outcome = match request.purpose {
            _ if has_ebpf && !self.moves.contains_key(&pid) => Ok(FAILED),
            Purpose::LOADED => self.on_load(pid, request),
            _ => self.on_address(pid, request),
        };
        self.patches.borrow_mut().reset_mode();
        if !has_ebpf {
            self.forget(pid);
        }
        outcome.unwrap_or_else(|error| {
            self.context.session.spool.warn_of_missing_calls(format!("some events are missing: {error:#}"));
            FAILED
        })
    }

    /// Returns a reply if the process has to map an area first. `wanted` has addresses, with numbers of probes.
    fn make_room(
        &mut self,
        pid: Pid,
        request: &RecorderRequest,
        wanted: &[(u64, usize)],
    ) -> Result<Option<RecorderReply>> {
        let (has_ebpf, patcher) = (self.context.has_ebpf(), &mut self.patches.borrow_mut().patcher);
        let new = (request.area > u64::from(NO_AREA)).then_some((request.area, request.handler));
        let is_known = request.purpose == Purpose::LOADED && request.area == 0;
        let is_possible = if is_known { Ok(()) } else { patcher.find_areas(pid, new) }.and_then(|()| {
            ensure!(request.area != u64::from(NO_AREA), "a process may not map code, or has no room for it");
            Ok(())
        });
        match is_possible {
            Ok(()) => {
                Ok(patcher.lacks_room(pid, wanted).map(|address| RecorderReply { answer: Answer::NEEDS_AREA, address }))
            }
            // The probes stay uprobes.
            Err(_) if has_ebpf => Ok(None),
            Err(error) => Err(error.context("without eBPF, probes must be patched in")),
        }
    }

    /// The files that the request is about, as far as they matter to probes.
    fn loaded_files(&mut self, pid: Pid, request: &RecorderRequest) -> Vec<Rc<Code>> {
        let path = CStr::from_bytes_until_nul(&request.text).ok().and_then(|path| path.to_str().ok());
        let by_path = path.filter(|path| path.starts_with('/') && !path.starts_with("/proc/"));
        let by_path = || File::open(format!("/proc/{pid}/root{}", by_path?)).ok();
        let by_address = || Mapping::all(pid).iter().find(|it| it.range.contains(&request.address))?.open(pid);
        if request.detail != Files::ONE {
            return self.files.mapped_by(pid);
        }
        by_path().or_else(by_address).and_then(|file| self.files.get(file, false).ok()?).into_iter().collect()
    }

    fn on_load(&mut self, pid: Pid, request: &RecorderRequest) -> Result<RecorderReply> {
        let has_ebpf = self.context.has_ebpf();
        // A process that has the library loaded while it runs gets its uprobes afterwards.
        let is_late = self.patches.borrow().patcher.is_to_be_restored(pid);
        if has_ebpf && !is_late && !self.has_movable_probes(pid) {
            return Ok(DONE);
        }
        let loaded = self.loaded_files(pid, request);
        self.patches.borrow_mut().patcher.switches_in_handlers |=
            loaded.iter().any(|it| it.traits.switches_in_handlers);
        let has_probes = loaded.iter().any(|code| code.probe_count() > 0 || !code.probes.is_empty());
        let is_support = |code: &Rc<Code>| code.has(Group::Unwinder) || code.has(Group::Unwinding);
        if !has_probes && (request.detail == Files::FIRST || !loaded.iter().any(is_support)) {
            return Ok(DONE);
        }
        if request.area == 0 && !has_ebpf {
            self.patches.borrow_mut().patcher.find_areas(pid, None)?;
        }
        // Looking at all of a process's files takes milliseconds, and is needed only for its first probes.
        let is_first =
            request.detail != Files::ONE || request.area != 0 || !self.patches.borrow().patcher.has_area(pid, None);
        if has_probes {
            let own = || vec![(request.address, loaded.iter().map(|code| code.probe_count()).sum())];
            let wanted = if is_first { self.room_wanted(pid, &loaded) } else { own() };
            if let Some(reply) = self.make_room(pid, request, &wanted)? {
                return Ok(reply);
            }
        }
        let needs_support = has_probes && is_first || !has_probes && self.patches.borrow().patcher.has_patches(pid);
        match has_ebpf {
            true => self.move_loaded(pid, has_probes)?,
            false => self.patch_loaded(pid, request, &loaded, needs_support)?,
        }
        Ok(DONE)
    }

    fn has_movable_probes(&self, pid: Pid) -> bool {
        self.links.sets_of(pid).iter().any(|set| set.group != Group::Joins)
    }

    /// OpenMP's regions and the callers of a library are mostly in the program, so that gets room too.
    fn room_wanted(&mut self, pid: Pid, loaded: &[Rc<Code>]) -> Vec<(u64, usize)> {
        let (mappings, program) = (Mapping::all(pid), std::fs::read_link(format!("/proc/{pid}/exe")).ok());
        let room = |mapping: &Mapping| {
            let code = self.files.get(mapping.open(pid)?, false).ok().flatten();
            let is_new = |code: &&Rc<Code>| loaded.iter().any(|new| Rc::ptr_eq(new, code));
            let count = code.as_ref().filter(is_new).map_or(0, |code| code.probe_count());
            let supports = code.is_some_and(|code| code.has(Group::Unwinding) || code.has(Group::Unwinder));
            (count > 0 || supports || Some(&mapping.path) == program.as_ref()).then_some((mapping.range.start, count))
        };
        mappings.iter().filter_map(room).collect()
    }

    /// With eBPF, the files have their uprobes already.
    fn move_loaded(&mut self, pid: Pid, has_probes: bool) -> Result<()> {
        self.watches.set_reports_hot(pid, None, true);
        if self.patches.borrow().patcher.has_patches(pid) && !has_probes {
            return self.patch_unwinders(pid);
        }
        if self.context.session.options.probes == Probes::Fast && self.can_move(pid) {
            let is_due = |group| !matches!(group, Group::Joins | Group::RuntimeCalls);
            let sets = self.links.sets_of(pid).iter().filter(|set| !set.is_settled && is_due(set.group));
            let mut files: Vec<_> = sets.map(|set| set.code.clone()).collect();
            files.sort_by_key(|code| code.module);
            files.dedup_by_key(|code| code.module);
            files.iter().try_for_each(|code| self.move_probes(pid, code, Mode::All, true).map(drop))?;
        }
        Ok(())
    }

    fn patch_loaded(
        &mut self,
        pid: Pid,
        request: &RecorderRequest,
        loaded: &[Rc<Code>],
        needs_support: bool,
    ) -> Result<()> {
        // Of several files, those with probes are either new, or have their patches already.
        let is_unused = |code: &&Rc<Code>| request.detail != Files::SEVERAL || !code.probes.is_empty();
        self.patches.borrow_mut().unused = loaded.iter().filter(is_unused).map(|code| code.module).collect();
        let support = needs_support.then(|| self.probe_unwinding(pid).and(self.patch_unwinders(pid)));
        // The process has those hooks now, or has had them since its first probes.
        self.sees_unwinding.insert(pid);
        let with_probes = loaded.iter().filter(|code| !code.probes.is_empty());
        let outcomes: Vec<_> = with_probes.map(|code| self.place_code(pid, code).map(drop)).collect();
        outcomes.into_iter().chain(support).collect()
    }

    fn on_address(&mut self, pid: Pid, request: &RecorderRequest) -> Result<RecorderReply> {
        let address = request.address;
        if let Some(reply) = self.make_room(pid, request, &[(address, 1)])? {
            return Ok(reply);
        }
        self.patches.borrow_mut().mode = if request.purpose == Purpose::DROPPED { Mode::Existing } else { Mode::All };
        match request.purpose {
            Purpose::RETURNS if !self.watches.keep_return(pid, address, &mut self.files) => return Ok(FAILED),
            Purpose::FORKS => self.probe_outlined(pid, address, Role::Parallel)?,
            Purpose::CREATES_TASK => self.probe_outlined(pid, address, Role::Task)?,
            // With eBPF, `drop_functions` has removed the hooks in all processes.
            Purpose::DROPPED if !self.context.has_ebpf() => {
                let found = self.watches.locate(pid, address, &mut self.files);
                found.map_or(Ok(()), |(code, _)| self.links.link(Scope::Process(pid), &code, Group::Functions))?;
            }
            _ => {}
        }
        Ok(DONE)
    }
}
