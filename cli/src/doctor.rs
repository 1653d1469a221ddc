//! `rtrace doctor`: tries each thing that a recording needs.

use anyhow::{Context, Result};
use nix::{sys::ptrace, unistd::Pid};
use rtrace_daemon::{Options, Recorder, requirements};
use std::{
    io::{Write, stdout},
    process::{Command, ExitCode, Stdio},
};

pub fn doctor() -> Result<ExitCode> {
    let mut out = stdout().lock();
    let mut report = |name: &str, fault: Option<&str>, is_needed: bool| {
        match fault {
            None => writeln!(out, "ok       {name}"),
            Some(fault) => writeln!(out, "{}  {name}: {fault}", if is_needed { "MISSING" } else { "note   " }),
        }
        .map(|()| fault.is_none() || !is_needed)
    };
    for requirement in &requirements::REQUIREMENTS {
        if !report(requirement.name, (!(requirement.holds)()).then_some(requirement.remedy), true)? {
            return Ok(ExitCode::FAILURE);
        }
    }
    let recorder = Recorder::prepare(Options::default()).map_err(|error| format!("{error:#}"));
    let works = report("probes", recorder.as_ref().err().map(String::as_str), true)?
        & report("ptrace", (!can_follow_a_child()?).then_some(requirements::NO_PTRACE), true)?;
    if let Ok(recorder) = recorder {
        let slower =
            "mounts are forbidden here, so a call costs more the more ranks there are; allow them in the container";
        report("private copies of libraries", (!recorder.can_mount()).then_some(slower), false)?;
    }
    let missed = "other threads' calls are missed in a statically linked MPI; use Linux 6.10 or later";
    report("probes for one process", (!requirements::filters_by_process()).then_some(missed), false)?;
    Ok(if works { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn can_follow_a_child() -> Result<bool> {
    let mut child =
        Command::new("cat").stdin(Stdio::piped()).spawn().context("cannot start `cat`, to try ptrace on it")?;
    let seized = ptrace::seize(Pid::from_raw(child.id().cast_signed()), ptrace::Options::empty()).is_ok();
    child.kill()?;
    child.wait()?;
    Ok(seized)
}
