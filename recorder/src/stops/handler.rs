//! Updates the probes when a process forks, calls `exec`, maps a library or ends, and when the probes send a notice.

use super::debuggers::{Debuggee, debuggees, targets_of_outsider};
use crate::{
    clock::now,
    helper::Helper,
    options::Probes,
    placement::{Placed, PlacementContext, Placer},
    process::{Mapping, ProcessEvent, describe_launch, vet_preload},
};
use anyhow::Result;
use nix::unistd::Pid;
use rtrace_daemon::protocol::{Event, Request};
use rtrace_probes::layout::{Hazard, Notice, Reason};
use rtrace_spool::Metadata;
use rtrace_spool::Role;
use std::fs::{self, File};
use tracing::{debug, info};
use zerocopy::FromBytes;

pub struct StopHandler<'a> {
    pub context: PlacementContext<'a>,
    pub helper: &'a Helper,
    pub placer: Placer<'a>,
}

impl<'a> StopHandler<'a> {
    pub fn new(context: PlacementContext<'a>, helper: &'a Helper) -> Self {
        Self { context, helper, placer: Placer::new(context) }
    }

    /// The caller must send `Request::Done` afterwards, which ends the ptrace stop.
    pub fn handle(&mut self, event: Event) {
        match event {
            Event::Forked { parent, child } => {
                let (parent, child) = (Pid::from_raw(parent), Pid::from_raw(child));
                let outcome = self.placer.inherit(parent, child);
                self.or_warn(child, outcome);
                self.tell_sources(child, ProcessEvent::Started { parent: Some(parent) });
            }
            Event::ThreadCreated { pid } => {
                let outcome = self.placer.functions.probe_joins(Pid::from_raw(pid));
                self.or_warn(Pid::from_raw(pid), outcome);
            }
            Event::Executed { pid } => self.on_exec(Pid::from_raw(pid), true),
            Event::Notice { tid, notice } => match (tid, Notice::read_from_bytes(&notice)) {
                (Some(tid), Ok(notice)) => self.on_notice_from_stopped(Pid::from_raw(tid), &notice),
                (None, Ok(notice)) => self.on_notice_from_running(&notice),
                (_, Err(_)) => debug!("ignoring a notice of {} bytes", notice.len()),
            },
            Event::SignalHandler { pid } => self.forbid_return_probes(Pid::from_raw(pid)),
            Event::Ended { pid, stopped } => {
                self.context.session.stalls.add(Pid::from_raw(pid), stopped);
                self.on_end(Pid::from_raw(pid));
            }
            Event::Left { pid, why } => {
                self.on_end(Pid::from_raw(pid));
                let spool = self.context.session.spool;
                spool.write_metadata(&Metadata::Left { pid: pid.cast_unsigned(), time: now() });
                spool.warn(format!("process {pid} went on untraced, since {why}"));
            }
            Event::Empty | Event::Finished => {}
        }
    }

    /// Turns a failure to place probes into a warning. The job goes on either way.
    pub fn or_warn<T>(&self, pid: Pid, outcome: Result<T>) -> Option<T> {
        let spool = self.context.session.spool;
        let warn = |error| spool.warn_of_missing_calls(format!("calls of process {pid} may be missing: {error:#}"));
        outcome.map_err(warn).ok()
    }

    pub fn tell_sources(&self, pid: Pid, event: ProcessEvent) {
        self.context.sources.process_event(pid, event, self.context.session.spool);
    }

    pub fn guard_against(&mut self, pid: Pid, hazards: Hazard::Type) {
        let outcome = self.placer.guard_against(pid, hazards);
        self.or_warn(pid, outcome);
    }

    /// The thread `tid` is in a ptrace stop.
    fn on_notice_from_stopped(&mut self, tid: Pid, notice: &Notice) {
        let pid = Pid::from_raw(notice.pid.cast_signed());
        match notice.reason {
            Reason::MAPPED => {
                let placed = self.place(pid, &format!("/proc/{tid}/fd/{}", notice.detail));
                if placed.is_some_and(|placed| placed.needs_no_stop) {
                    self.context.settings.clear_file(notice.file);
                }
            }
            Reason::STARTING => self.placer.functions.begin_runtime_start_up(pid),
            Reason::SELF_DEBUG => self.detach(pid, tid),
            _ => self.on_notice(pid, notice),
        }
    }

    /// The process could not be stopped, because the helper has detached from it.
    fn on_notice_from_running(&mut self, notice: &Notice) {
        let pid = Pid::from_raw(notice.pid.cast_signed());
        match notice.reason {
            Reason::EXECUTED => self.on_exec(pid, false),
            Reason::DEBUGGER => targets_of_outsider(pid).into_iter().for_each(|target| self.release(target)),
            Reason::MAPPED => {
                self.forbid_return_probes(pid);
                let code = Mapping::all(pid).into_iter().find(|code| code.inode == notice.file.inode);
                let outcome = code.and_then(|code| code.open(pid)).map(|file| self.placer.place(pid, file));
                match outcome.and_then(|outcome| self.or_warn(pid, outcome)) {
                    Some(placed) if placed.needs_no_stop => self.context.settings.clear_file(notice.file),
                    Some(placed) if placed.has_new_links => self.warn_of_delay(pid),
                    _ => {}
                }
            }
            Reason::FORKS | Reason::CREATES_TASK => {
                self.warn_of_delay(pid);
                self.on_notice(pid, notice);
            }
            _ => self.on_notice(pid, notice),
        }
    }

    /// Notices that are handled in the same way whether or not the thread is stopped.
    fn on_notice(&mut self, pid: Pid, notice: &Notice) {
        let functions = &mut self.placer.functions;
        let outcome = match notice.reason {
            Reason::HAZARD => return self.guard_against(pid, notice.detail as Hazard::Type),
            Reason::WAITS => self.placer.probe_internal_waits(),
            Reason::RETURNS => return functions.watch_return(pid, notice.address),
            Reason::FORKS => functions.probe_outlined(pid, notice.address, Role::Parallel),
            Reason::CREATES_TASK => functions.probe_outlined(pid, notice.address, Role::Task),
            Reason::UNMAPPED => return functions.unload(pid, notice.address),
            Reason::STARTED => functions.end_runtime_start_up(pid),
            Reason::HOT => functions.move_hot_probe(pid, notice.address),
            Reason::IDLE => functions.unwatch_return(pid, notice.address),
            _ => Ok(()),
        };
        self.or_warn(pid, outcome);
    }

    fn on_exec(&mut self, pid: Pid, is_ptraced: bool) {
        let launch = describe_launch(pid);
        info!("process {pid} runs {}", launch.arguments.first().map_or("", String::as_str));
        self.placer.forget(pid);
        let options = self.context.session.options;
        if !is_ptraced {
            self.forbid_return_probes(pid);
        } else if options.preloads() && vet_preload(pid, options.probes == Probes::Fast) && options.moves_probes() {
            let outcome = self.placer.functions.expect_library(pid);
            self.or_warn(pid, outcome);
        }
        match self.place(pid, &format!("/proc/{pid}/exe")) {
            Some(program) if is_ptraced && program.is_debugger => self.detach_for_debugger(pid, &launch.arguments),
            Some(program) if !is_ptraced && program.has_new_links => self.warn_of_delay(pid),
            _ => {}
        }
        self.context.session.spool.write_metadata(&Metadata::Launch(launch));
        self.tell_sources(pid, ProcessEvent::Executed);
    }

    fn on_end(&mut self, pid: Pid) {
        self.placer.forget(pid);
        self.tell_sources(pid, ProcessEvent::Ended);
    }

    /// Returns `None` without a warning if the path has gone, which means that the process has been killed, or if it is
    /// not a regular file: opening a device may have side effects.
    fn place(&mut self, pid: Pid, path: &str) -> Option<Placed> {
        let file = fs::metadata(path).ok().filter(fs::Metadata::is_file).map(|_| File::open(path))?;
        let outcome = file.map_err(anyhow::Error::from).and_then(|file| self.placer.place(pid, file));
        self.or_warn(pid, outcome)
    }

    fn forbid_return_probes(&mut self, pid: Pid) {
        let outcome = self.placer.functions.forbid_return_probes(pid);
        self.or_warn(pid, outcome);
    }

    /// Has the helper detach from the process. Without ptrace stops the recorder cannot react to a callback or a
    /// signal, so it first removes the return probes that those would make unsafe.
    fn detach(&mut self, pid: Pid, stopped_thread: Pid) {
        info!("detaching from process {pid}, which uses ptrace itself");
        self.forbid_return_probes(pid);
        self.guard_against(pid, Hazard::Type::MAX);
        self.helper.send(&Request::Release { pid: pid.as_raw(), last: Some(stopped_thread.as_raw()) });
    }

    /// Detaches from the debugger and from the processes that it may attach to, and prepares the programs that it may
    /// run.
    fn detach_for_debugger(&mut self, debugger: Pid, arguments: &[String]) {
        for debuggee in debuggees(debugger, arguments) {
            match debuggee {
                Debuggee::Process(pid) => self.release(pid),
                Debuggee::Program(path) => {
                    if let Err(error) = self.placer.prepare_libraries(debugger, &path) {
                        debug!("cannot prepare the libraries of {}: {error:#}", path.display());
                    }
                }
            }
        }
        self.detach(debugger, debugger);
    }

    /// Has the helper detach from a process that a debugger names. That may be any process.
    fn release(&mut self, pid: Pid) {
        self.forbid_return_probes(pid);
        self.helper.send(&Request::Release { pid: pid.as_raw(), last: None });
    }

    fn warn_of_delay(&self, pid: Pid) {
        self.context.session.spool.warn(format!(
            "process {pid} was under a debugger when it needed probes, so its first calls and those of its children \
             may be missing; name an MPI program on the debugger's command line, and trace functions without a debugger"
        ));
    }
}
