//! The start of a recording. Of processes that are running already, it reads what the probes have missed.

mod blocked;
mod comms;
mod memory;
mod mpich;

use crate::{functions::Mapping, helper::LOST, journal::now, launch, namer::News, recorder::Job, stops::StopHandler};
use anyhow::{Context, Result, bail};
use comms::Mpi;
use memory::Memory;
use nix::unistd::Pid;
use procfs::process::all_processes;
use rtrace_binary::elf::{Binary, FileId};
use rtrace_daemon::protocol::{Reply, Request, Thread};
use rtrace_probes::layout::Hazard;
use rtrace_spool::Metadata;
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::process::{PidfdFlags, pidfd_open};
use std::{fs::File, os::fd::AsFd, rc::Rc};

/// A file of the job, and the MPI library that it is or holds.
struct Known {
    binary: Binary,
    mpi: Option<Mpi>,
}

#[derive(Default)]
struct Files(FxHashMap<FileId, Option<Rc<Known>>>);

/// A file in one process.
struct Loaded {
    known: Rc<Known>,
    mapping: Mapping,
    bias: u64,
}

pub fn attach(handler: &mut StopHandler<'_>, job: &Job<'_>) -> Result<()> {
    let (roots, is_launch) = match job {
        Job::Launched(pid) => (std::slice::from_ref(pid), true),
        Job::Running(pids) => (*pids, false),
        Job::Coming => return Ok(()),
    };
    let open = |pid: &Pid| {
        let pidfd =
            rustix::process::Pid::from_raw(pid.as_raw()).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        pidfd.with_context(|| format!("there is no process {pid}; give the id of a process, not of a thread"))
    };
    let (pidfds, mut files) = (roots.iter().map(open).collect::<Result<Vec<_>>>()?, Files::default());
    if !is_launch {
        study(handler, roots, &mut files);
    }
    let pidfds: Vec<_> = pidfds.iter().map(AsFd::as_fd).collect();
    let (reply, _) = handler.placer.control.0.exchange(&Request::Attach { is_launch }, &pidfds)?;
    let Reply::Attached { threads, refusals } = reply else { bail!(LOST) };
    refusals.into_iter().for_each(|refusal| handler.journal.warn(refusal));
    for pid in threads.iter().filter(|thread| !is_launch && thread.pid == thread.tid).map(|thread| thread.pid) {
        let own: Vec<_> = threads.iter().filter(|thread| thread.pid == pid).collect();
        take_over(handler, Pid::from_raw(pid), &own, &mut files);
    }
    handler.send(&Request::Done);
    Ok(())
}

/// Reads the job's files while it is still running, so that it stands still only while the probes go in.
fn study(handler: &mut StopHandler<'_>, roots: &[Pid], files: &mut Files) {
    let all = all_processes().into_iter().flatten().filter_map(|process| process.ok()?.stat().ok());
    let parents: Vec<_> = all.map(|stat| (Pid::from_raw(stat.pid), Pid::from_raw(stat.ppid))).collect();
    let (mut pending, mut seen) = (roots.to_vec(), FxHashSet::from_iter([Pid::this()]));
    while let Some(pid) = pending.pop() {
        if seen.insert(pid) {
            pending.extend(parents.iter().filter(|&&(_, parent)| parent == pid).map(|&(child, _)| child));
            for Loaded { known, .. } in files.loaded_by(pid).0 {
                // It is looked at again, and the fault reported, when its probes go in.
                _ = known.binary.file.try_clone().map(|file| handler.placer.study(pid, file));
            }
        }
    }
}

/// All the process's threads are stopped.
fn take_over(handler: &mut StopHandler<'_>, pid: Pid, threads: &[&Thread], files: &mut Files) {
    let ((loaded, missing), memory) = (files.loaded_by(pid), Memory::of(pid));
    let library = loaded.iter().find_map(|file| Some((file.known.mpi.as_ref()?, file.bias)));
    let program = std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    handler.journal.state(&Metadata::Attached {
        pid: pid.as_raw().cast_unsigned(),
        time: now(),
        program: program.to_string_lossy().trim_end_matches(" (deleted)").into(),
        has_mpi: library.is_some(),
        world: library.and_then(|(mpi, bias)| mpi.world(&memory, bias)),
    });
    handler.journal.state(&Metadata::Launch(launch::describe(pid)));
    for path in missing.iter().map(|mapping| mapping.path.display()) {
        handler
            .journal
            .warn(format!("{path} has no probes: it has been replaced, and only root can open what is left"));
    }

    // It may have handed MPI any callback.
    handler.guard_against(pid, Hazard::Type::MAX);
    for Loaded { known, .. } in &loaded {
        let outcome =
            known.binary.file.try_clone().map_err(Into::into).and_then(|file| handler.placer.cover(pid, file));
        handler.report(pid, outcome);
    }
    if threads.len() > 1 {
        let outcome = handler.placer.functions.follow_joins(pid);
        handler.report(pid, outcome);
    }
    let Some((mpi, _)) = library else { return };
    for blocked in threads.iter().filter_map(|thread| blocked::find(thread, &loaded, &memory, mpi)) {
        let placer = &mut handler.placer;
        placer.functions.watch_return(pid, blocked.return_address, &mut placer.control);
        placer.functions.tell_namer(News::Caller(blocked.caller));
        handler.journal.state(&Metadata::Blocked(blocked));
    }
}

impl Files {
    /// And the libraries that have been deleted, and cannot be opened.
    fn loaded_by(&mut self, pid: Pid) -> (Vec<Loaded>, Vec<Mapping>) {
        let (mut loaded, mut missing) = (vec![], vec![]);
        for mapping in Mapping::all(pid) {
            match mapping.open(pid) {
                Some(file) => loaded.extend(self.know(file).and_then(|known| {
                    let linked = known.binary.with(|image| image.code_address(mapping.offset))?;
                    Some(Loaded { known, bias: mapping.range.start.wrapping_sub(linked), mapping })
                })),
                None => missing.extend(mapping.path.to_string_lossy().contains(".so").then_some(mapping)),
            }
        }
        (loaded, missing)
    }

    fn know(&mut self, file: File) -> Option<Rc<Known>> {
        let read = |file| Binary::open(file).ok().map(|binary| Rc::new(Known { mpi: binary.with(Mpi::of), binary }));
        self.0.entry(FileId::from(&file.metadata().ok()?)).or_insert_with(|| read(file)).clone()
    }
}
