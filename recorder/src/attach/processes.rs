//! Has the helper attach to process trees, and gives the running processes among them their probes.

use super::{
    blocked::OpenCall,
    files::{Files, LoadedFile},
    library::start_library,
};
use crate::{
    clock::now,
    context::SessionContext,
    helper::HELPER_LOST,
    options::Job,
    patching::has_areas,
    process::{Memory, ProcessEvent, describe_launch, with_descendants},
    stops::StopHandler,
    symbolizer::Message,
};
use anyhow::{Context, Result, bail};
use nix::unistd::Pid;
use rtrace_daemon::protocol::{Reply, Request, Thread};
use rtrace_probes::layout::Hazard;
use rtrace_spool::{Metadata, World};
use rustix::process::{PidfdFlags, pidfd_open};
use std::os::fd::AsFd;
use tracing::{debug, info};

pub fn attach(handler: &mut StopHandler<'_>, job: &Job<'_>) -> Result<()> {
    let (roots, is_launch) = match job {
        Job::Launched(pid) => (std::slice::from_ref(pid), true),
        Job::Running(pids) => (*pids, false),
        Job::Ranks => return Ok(()),
    };
    let open = |pid: &Pid| {
        let pidfd =
            rustix::process::Pid::from_raw(pid.as_raw()).and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        pidfd.with_context(|| format!("there is no process {pid}; give the id of a process, not of a thread"))
    };
    let (pidfds, mut files) = (roots.iter().map(open).collect::<Result<Vec<_>>>()?, Files::default());
    if !is_launch {
        analyse_files(handler, roots, &mut files);
    }
    let pidfds: Vec<_> = pidfds.iter().map(AsFd::as_fd).collect();
    let (reply, _) = handler.helper.exchange(&Request::Attach { is_launch }, &pidfds)?;
    let Reply::Attached { threads, refusals } = reply else { bail!(HELPER_LOST) };
    info!("attached to {} threads", threads.len());
    refusals.into_iter().for_each(|refusal| handler.context.session.spool.warn(refusal));
    for pid in threads.iter().filter(|thread| !is_launch && thread.pid == thread.tid).map(|thread| thread.pid) {
        let own: Vec<_> = threads.iter().filter(|thread| thread.pid == pid).collect();
        attach_running(handler, Pid::from_raw(pid), &own, &mut files);
    }
    handler.helper.send(&Request::Done);
    Ok(())
}

/// Analyses the job's files while it is still running, so that it is stopped only while the probes go in.
fn analyse_files(handler: &mut StopHandler<'_>, roots: &[Pid], files: &mut Files) {
    for pid in with_descendants(roots) {
        for LoadedFile { parsed, .. } in files.loaded_by(pid).0 {
            let file = parsed.binary.file.try_clone().map_err(anyhow::Error::from);
            // The file is checked again when its probes go in, and a failure then becomes a warning.
            if let Err(error) = file.and_then(|file| handler.placer.analyse(pid, file)) {
                debug!("cannot analyse {}: {error:#}", parsed.binary.path.display());
            }
        }
    }
}

/// Records the process's MPI state and places its probes. All its threads are in a ptrace stop.
fn attach_running(handler: &mut StopHandler<'_>, pid: Pid, threads: &[&Thread], files: &mut Files) {
    let SessionContext { spool, symbolizer, .. } = handler.context.session;
    let ((loaded, missing), memory) = (files.loaded_by(pid), Memory::of(pid));
    let library = loaded.iter().find_map(|file| Some((file.parsed.mpi.as_ref()?, file)));
    let world = library.and_then(|(mpi, file)| {
        let world = mpi.world(&memory, file.bias)?;
        Some(World { objects: mpi.objects(pid, &memory, (&file.mapping, file.bias), &world), ..world })
    });
    let program = std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    spool.write_metadata(&Metadata::Attached {
        pid: pid.as_raw().cast_unsigned(),
        time: now(),
        program: program.to_string_lossy().trim_end_matches(" (deleted)").into(),
        has_mpi: library.is_some(),
        world,
    });
    spool.write_metadata(&Metadata::Launch(describe_launch(pid)));
    handler.tell_sources(pid, ProcessEvent::Started { parent: None });
    for path in missing.iter().map(|mapping| mapping.path.display()) {
        spool.warn(format!("{path} has no probes: it has been replaced, and only root can open what is left"));
    }

    // A uprobe would run the instruction that the file has, and then continue in the middle of a patch.
    if !start_library(handler, pid, &loaded) && has_areas(pid) {
        return spool.warn_of_missing_calls(format!("process {pid} gets no probes, since `rtrace run` has patched it"));
    }

    // The process may have passed MPI any kind of callback before now.
    handler.guard_against(pid, Hazard::Type::MAX);
    for LoadedFile { parsed, .. } in &loaded {
        let file = parsed.binary.file.try_clone().map_err(Into::into);
        let outcome = file.and_then(|file| handler.placer.place(pid, file));
        handler.or_warn(pid, outcome);
    }
    if threads.len() > 1 {
        let outcome = handler.placer.functions.probe_joins(pid);
        handler.or_warn(pid, outcome);
    }
    let Some((mpi, _)) = library else { return };
    let describe =
        |thread: &&Thread| Some(OpenCall::find(thread.registers?, &loaded, &memory)?.describe(thread.tid, mpi));
    for blocked in threads.iter().filter_map(describe) {
        // The call's entry was missed, so its end is detected at its return address.
        handler.placer.functions.watch_return(pid, blocked.return_address);
        symbolizer.send(Message::Caller(blocked.caller));
        spool.write_metadata(&Metadata::Blocked(blocked));
    }
}
