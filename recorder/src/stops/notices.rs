//! What the recorder does for a thread that has started a program, mapped a library or set up a callback.

use super::StopHandler;
use crate::{
    functions::Mapping,
    launch,
    placement::{Coverage, Placer},
};
use nix::unistd::Pid;
use rtrace_daemon::protocol::Request;
use rtrace_probes::layout::{Hazard, Notice, Reason};
use rtrace_spool::{Launch, Metadata};
use std::{fs::File, path::PathBuf};

impl StopHandler<'_> {
    /// The thread is stopped.
    pub(super) fn attend(&mut self, tid: Pid, notice: &Notice) {
        let pid = Pid::from_raw(notice.pid.cast_signed());
        match notice.reason {
            Reason::MAPPED => {
                let coverage = self.cover(pid, &format!("/proc/{tid}/fd/{}", notice.detail));
                if coverage.is_some_and(|file| file.cleared) {
                    self.placer.control.clear_file(notice.file);
                }
            }
            Reason::STARTING => {
                let outcome = self.placer.functions.follow_start_up(pid, false);
                self.report(pid, outcome);
            }
            Reason::SELF_DEBUG => self.release(pid, tid),
            _ => self.attend_either_way(pid, notice),
        }
    }

    /// The thread has gone on running.
    pub(super) fn attend_late(&mut self, notice: &Notice) {
        let pid = Pid::from_raw(notice.pid.cast_signed());
        match notice.reason {
            Reason::EXECUTED => self.executed(pid, false),
            Reason::MAPPED => {
                self.fear_returns(pid);
                let code = Mapping::all(pid).into_iter().find(|code| code.inode == notice.file.inode);
                let coverage = code.and_then(|code| code.open(pid)).map(|file| self.placer.cover(pid, file));
                match coverage.and_then(|coverage| self.report(pid, coverage)) {
                    Some(file) if file.cleared => self.placer.control.clear_file(notice.file),
                    Some(file) if file.attached => self.warn_of_delay(pid),
                    _ => {}
                }
            }
            Reason::FORKS => {
                self.warn_of_delay(pid);
                self.attend_either_way(pid, notice);
            }
            _ => self.attend_either_way(pid, notice),
        }
    }

    fn attend_either_way(&mut self, pid: Pid, notice: &Notice) {
        let Placer { functions, control, .. } = &mut self.placer;
        let outcome = match notice.reason {
            Reason::HAZARD => return self.guard_against(pid, notice.detail as Hazard::Type),
            Reason::WAITS => self.placer.follow_waits(),
            Reason::RETURNS => return functions.watch_return(pid, notice.address, control),
            Reason::FORKS => functions.watch_team(pid, notice.address, control),
            Reason::UNMAPPED => return functions.unload(pid, notice.address, control),
            Reason::STARTED => functions.follow_start_up(pid, true),
            Reason::IDLE => functions.give_up_return(pid, notice.address, control),
            _ => Ok(()),
        };
        self.report(pid, outcome);
    }

    pub(super) fn fear_returns(&mut self, pid: Pid) {
        let outcome = self.placer.functions.fear_returns(pid);
        self.report(pid, outcome);
    }

    pub(super) fn executed(&mut self, pid: Pid, is_ptraced: bool) {
        let launch = launch::describe(pid);
        self.placer.forget(pid);
        if !is_ptraced {
            self.fear_returns(pid);
        }
        match self.cover(pid, &format!("/proc/{pid}/exe")) {
            Some(program) if is_ptraced && program.is_debugger => self.give_way_to_debugger(pid, &launch),
            Some(program) if !is_ptraced && program.attached => self.warn_of_delay(pid),
            _ => {}
        }
        self.journal.state(&Metadata::Launch(launch));
    }

    /// A file that cannot be opened belongs to a process that has been killed meanwhile. A device is left alone.
    fn cover(&mut self, pid: Pid, path: &str) -> Option<Coverage> {
        let file = std::fs::metadata(path).ok().filter(std::fs::Metadata::is_file).map(|_| File::open(path))?;
        let coverage = file.map_err(anyhow::Error::from).and_then(|file| self.placer.cover(pid, file));
        self.report(pid, coverage)
    }

    pub fn guard_against(&mut self, pid: Pid, hazards: Hazard::Type) {
        let outcome = self.placer.guard_against(pid, hazards);
        self.report(pid, outcome);
    }

    /// A process that can no longer be held may set up any callback, or take any signal, unseen.
    fn release(&mut self, pid: Pid, stopped_thread: Pid) {
        self.fear_returns(pid);
        self.guard_against(pid, Hazard::Type::MAX);
        self.send(&Request::Release { pid: pid.as_raw(), last: Some(stopped_thread.as_raw()) });
    }

    /// Lets go of the debugger and of the processes that its arguments name, and prepares the programs that they name.
    fn give_way_to_debugger(&mut self, pid: Pid, launch: &Launch) {
        let folders =
            [vec![PathBuf::from(format!("/proc/{pid}/cwd"))], launch::Environment::of(pid).folders("PATH")].concat();
        for argument in launch.arguments.iter().skip(1) {
            if let Ok(target) = argument.trim_start_matches("-p").trim_start_matches("--pid=").parse() {
                self.fear_returns(Pid::from_raw(target));
                self.send(&Request::Release { pid: target, last: None });
            } else if let Some(program) = folders.iter().map(|folder| folder.join(argument)).find(|path| path.is_file())
            {
                _ = self.placer.anticipate(pid, &program);
            }
        }
        self.release(pid, pid);
    }

    fn warn_of_delay(&self, pid: Pid) {
        self.journal.warn(format!(
            "process {pid} was under a debugger when it needed probes, so its first calls and those of its children may \
             be missing; name an MPI program on the debugger's command line, and trace functions without a debugger"
        ));
    }
}
