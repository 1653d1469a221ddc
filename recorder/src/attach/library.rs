//! `attach --fast`: gives running processes the preloaded library before the helper attaches to them. A process that
//! cannot get it keeps uprobes.

use super::{files::LoadedFile, injection::inject};
use crate::{
    patching::has_areas,
    placement::FunctionProbes,
    process::{Memory, is_preloaded_library, with_descendants},
    sampling::{Modules, is_launcher},
    stops::StopHandler,
};
use nix::unistd::Pid;
use parking_lot::Mutex;
use rtrace_daemon::join;
use rtrace_probes::layout::{ATTACHMENT_VARIABLE, Attachment};
use std::{collections::BTreeMap, thread, time::Duration};
use tracing::info;

/// `address` is that of the control socket. `answer` must answer the requests for areas that have arrived there.
pub fn load_library(
    handler: &mut StopHandler<'_>,
    roots: &[Pid],
    address: &str,
    mut answer: impl FnMut(&mut FunctionProbes<'_>),
) {
    let mut pids = with_descendants(roots);
    pids.retain(|&pid| !is_launcher(pid) && !has_areas(pid));
    for &pid in &pids {
        let outcome = handler.placer.functions.expect_late_library(pid);
        handler.or_warn(pid, outcome);
        handler.placer.late_libraries.insert(pid, false);
    }
    let (modules, mut failures) = (&Mutex::new(Modules::default()), BTreeMap::<_, Vec<_>>::new());
    thread::scope(|scope| {
        let tracers: Vec<_> = pids.iter().map(|&pid| scope.spawn(move || inject(pid, address, modules))).collect();
        while !tracers.iter().all(|tracer| tracer.is_finished()) {
            answer(&mut handler.placer.functions);
            thread::sleep(Duration::from_micros(200));
        }
        for (pid, tracer) in pids.iter().zip(tracers) {
            match join(tracer) {
                Ok(()) => info!("process {pid} has loaded the library"),
                Err(reason) => {
                    handler.placer.functions.give_up_library(*pid);
                    failures.entry(format!("{reason:#}")).or_default().push(*pid);
                }
            }
        }
    });
    for (reason, pids) in failures {
        let others = if pids.len() > 1 { format!("; so do {} more", pids.len() - 1) } else { String::new() };
        handler.context.session.spool.warn(format!("process {} keeps uprobes, since {reason}{others}", pids[0]));
    }
}

/// Lets the library in a stopped process begin to record. Returns whether this recording has tried to load it there.
pub fn start_library(handler: &mut StopHandler<'_>, pid: Pid, loaded: &[LoadedFile]) -> bool {
    if !handler.placer.late_libraries.contains_key(&pid) {
        return false;
    }
    let start = || {
        let library = loaded.iter().find(|file| is_preloaded_library(&file.mapping.path))?;
        let (name, memory) = (ATTACHMENT_VARIABLE.to_str().ok()?, Memory::writable(pid).ok()?);
        let linked =
            library.parsed.binary.with(|image| Some(image.definitions().find(|it| it.name == name)?.address))?;
        let attachment = memory.read::<Attachment>(library.bias, linked).filter(|it| it.slot != 0)?;
        memory.write(attachment.slot, &attachment.control_block.to_ne_bytes()).ok()?;
        Some(attachment.has_mpi != 0)
    };
    match handler.placer.functions.has_library(pid).then(start).flatten() {
        Some(has_mpi) => _ = handler.placer.late_libraries.insert(pid, has_mpi),
        None => handler.placer.functions.give_up_library(pid),
    }
    true
}
