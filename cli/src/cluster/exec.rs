//! `rtrace exec`. It stands in for one rank, as `run` does for a job.

use super::{
    audit::Original,
    place::Place,
    station::{self, Word},
};
use crate::{
    arguments::Exec,
    run::{
        self, job,
        signals::{self, Inherited},
        stand_in,
        witness::Witness,
    },
    tell,
    user::Caller,
};
use anyhow::{Context, Result, anyhow};
use nix::{
    sched::{CloneFlags, setns},
    unistd::{chroot, fchdir},
};
use rtrace_daemon::Wire;
use rtrace_recorder::Preload;
use rustix::process::{PTracer, set_ptracer};
use std::{
    env, io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::process::ExitStatusExt,
    },
    process::ExitCode,
    sync::Arc,
};

pub fn exec(arguments: &Exec) -> Result<ExitCode> {
    exec_at(arguments, &Place::find(), None, Err)
}

/// `without` says whether the rank is to run if it cannot be traced.
pub fn exec_at(
    arguments: &Exec,
    place: &Place,
    original: Option<&Original>,
    without: fn(anyhow::Error) -> Result<()>,
) -> Result<ExitCode> {
    let command = &arguments.run.command;
    let (program, inherited) = (job::find(&command[0])?, Inherited::take_over()?);
    let witness = Witness::fork()?;
    let joined = job::refuse_setuid(&program).and_then(|()| join(arguments, place));
    let (line, preload) = joined
        .map(|(line, preload)| (Some(Arc::new(line)), preload))
        .or_else(|error| without(error).map(|()| (None, None)))?;
    let gate = line.clone();
    // If the recorder has gone meanwhile, the rank runs without it.
    let wait = move || {
        // Yama allows `ptrace` on descendants only, and the recorder is no ancestor of this process.
        _ = set_ptracer(PTracer::Any);
        _ = gate.iter().try_for_each(|line| say(line, &Word::Start { pid: std::process::id() }));
        _ = set_ptracer(PTracer::None);
        io::Result::Ok(())
    };
    let mut rank = job::command(command, None, preload.as_ref());
    original.inspect(|original| original.restore(&mut rank));
    let status = stand_in::wait_for(job::start(rank, inherited, wait)?, witness)?;
    let code =
        run::exit_code(status, line.map_or(Ok(()), |line| say(&line, &Word::Ended { has_failed: !status.success() })));
    // MPICH's launcher ends the ranks on other hosts only for one that has died of a signal.
    status.signal().filter(|_| place.size != Some(1)).into_iter().for_each(signals::die_of);
    code
}

fn join(arguments: &Exec, place: &Place) -> Result<(Wire, Option<Preload>)> {
    let tracing = &arguments.run.tracing;
    let folder = tracing.output.as_ref().context("all ranks must write to one folder; name it with -o")?;
    let (line, welcome, mounts) = station::join(arguments, folder, place)?;
    welcome.lack.into_iter().filter(|_| place.rank == 0).for_each(tell);
    if let [namespace, root] = &mounts[..] {
        share_mounts(namespace, root).context("cannot enter the recorder's mount namespace")?;
    }
    let install = |address| Preload::install(address, Caller::home(None).as_deref(), &tracing.selection(None)?);
    Ok((line, welcome.address.map(install).transpose()?))
}

/// The private copies of libraries are there. Outside it, the rank gets links of its own.
fn share_mounts(namespace: &OwnedFd, root: &OwnedFd) -> Result<()> {
    if let Ok(folder) = env::current_dir()
        && folder.exists()
        && setns(namespace, CloneFlags::CLONE_NEWNS).is_ok()
    {
        fchdir(root).and_then(|()| chroot("."))?;
        env::set_current_dir(folder)?;
    }
    Ok(())
}

/// The recorder hangs up on a rank that need not wait for it.
fn say(line: &Wire, word: &Word) -> Result<()> {
    let answer = line.send(word, &[io::stderr().as_fd()]).and_then(|()| line.receive::<Result<(), String>>());
    answer.ok().flatten().map_or(Ok(()), |(outcome, _)| outcome.map_err(|fault| anyhow!(fault)))
}
