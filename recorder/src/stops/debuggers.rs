//! Works out what a debugger is going to trace. A process can have only one tracer, so the helper must detach from it.

use crate::process::{Environment, describe_launch};
use nix::unistd::Pid;
use procfs::process::Process;
use std::path::PathBuf;

pub enum Debuggee {
    /// A running process that the debugger may attach to.
    Process(Pid),
    /// A program that the debugger may start.
    Program(PathBuf),
}

/// Guesses from the debugger's command line: each number may be a process id, and each other word a program.
pub fn debuggees(debugger: Pid, arguments: &[String]) -> Vec<Debuggee> {
    let working_folder = PathBuf::from(format!("/proc/{debugger}/cwd"));
    let folders = [vec![working_folder], Environment::of(debugger).folders("PATH")].concat();
    let guess = |argument: &String| match argument.trim_start_matches("-p").trim_start_matches("--pid=").parse() {
        Ok(pid) => Some(Debuggee::Process(Pid::from_raw(pid))),
        Err(_) => folders.iter().map(|folder| folder.join(argument)).find(|path| path.is_file()).map(Debuggee::Program),
    };
    arguments.iter().skip(1).filter_map(guess).collect()
}

/// The processes that a debugger outside the job names, and that its user may debug.
pub fn targets_of_outsider(debugger: Pid) -> Vec<Pid> {
    let user = |pid: Pid| Process::new(pid.as_raw()).and_then(|process| process.status()).map(|it| it.euid).ok();
    let named = debuggees(debugger, &describe_launch(debugger).arguments).into_iter();
    let pids = named.filter_map(|debuggee| if let Debuggee::Process(pid) = debuggee { Some(pid) } else { None });
    pids.filter(|&pid| user(debugger).is_some_and(|own| own == 0 || Some(own) == user(pid))).collect()
}
