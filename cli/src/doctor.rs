//! `rtrace doctor`: tries each thing that a recording needs.

use anyhow::{Context, Result};
use nix::{sys::ptrace, unistd::Pid};
use rtrace_daemon::protocol::Opened;
use rtrace_recorder::{Options, Recorder, Sampling, requirements};
use std::{
    io::{Write, stdout},
    os::unix::net::UnixStream,
    process::{Command, ExitCode, Stdio},
};

pub fn doctor() -> Result<ExitCode> {
    let mut out = stdout().lock();
    let mut report = |name: &str, problem: Option<&str>, is_needed: bool| {
        match problem {
            None => writeln!(out, "ok       {name}"),
            Some(problem) => writeln!(out, "{}  {name}: {problem}", if is_needed { "MISSING" } else { "note   " }),
        }
        .map(|()| problem.is_none() || !is_needed)
    };
    let uses_daemon = !requirements::is_privileged() && UnixStream::connect(rtrace_daemon::socket_path()).is_ok();
    if uses_daemon {
        report("daemon", None, true)?;
    }
    report("samples", Sampling::limitation().filter(|_| !uses_daemon), false)?;
    // Only `/proc` matters to a user of the daemon, which has checked the other requirements itself.
    for requirement in requirements::REQUIREMENTS.iter().take(if uses_daemon { 1 } else { usize::MAX }) {
        if !report(requirement.name, (!(requirement.is_met)()).then_some(requirement.remedy), true)? {
            return Ok(ExitCode::FAILURE);
        }
    }
    let recorder = Recorder::prepare(Options::default()).map_err(|error| format!("{error:#}"));
    let works = report("probes", recorder.as_ref().err().map(String::as_str), true)?
        & report("ptrace", (!can_ptrace_a_child()?).then_some(requirements::NO_PTRACE), true)?;
    if let Ok(mut recorder) = recorder
        && let Some(&Opened { has_single_probes, is_plain, filters_by_process, .. }) = recorder.features()
    {
        let single = "the kernel has no uprobe_multi links (Linux 6.6), so only the MPI calls that a program imports \
                      get probes, and removing them takes seconds";
        match has_single_probes {
            true => report("single uprobes", Some(single), false)?,
            false => report("uprobe_multi links", None, false)?,
        };
        let unread = "an argument on a page that is swapped out, or being moved, cannot be read by a uprobe; use \
                      Linux 6.1 or later";
        report("probes that take page faults", is_plain.then_some(unread), false)?;
        let slower =
            "mounts need root and may be forbidden in a container, so a call costs more the more ranks there are";
        report("private copies of libraries", (!recorder.isolate_mounts()).then_some(slower), false)?;
        let missed =
            "only the main thread's calls are seen in functions and in some MPI libraries; use Linux 6.10 or later";
        let filtered = "a job with a seccomp filter gets no return probes, so with uprobes its trace may lack some \
                        messages; use Linux 6.12.14, 6.13.3 or later";
        report("return probes", (!requirements::return_probes_are_safe()).then_some(filtered), false)?;
        report("probes for one process", (!filters_by_process).then_some(missed), false)?;
    }
    Ok(if works { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn can_ptrace_a_child() -> Result<bool> {
    let mut child =
        Command::new("cat").stdin(Stdio::piped()).spawn().context("cannot start `cat`, to try ptrace on it")?;
    let seized = ptrace::seize(Pid::from_raw(child.id().cast_signed()), ptrace::Options::empty()).is_ok();
    child.kill()?;
    child.wait()?;
    Ok(seized)
}
