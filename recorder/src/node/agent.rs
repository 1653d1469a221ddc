//! The node agent's process: prepares the recorder, records while the control socket has ranks, and finishes the spool.

use super::{
    control_socket::{self, ControlSocket, Served},
    messages::{Answer, Greeting},
    pause,
};
use crate::{Job, Membership, Options, Recorder};
use anyhow::{Context, Result};
use nix::{
    sched::{CpuSet, sched_setaffinity},
    sys::eventfd::EventFd,
    unistd::{ForkResult, Pid, fork},
};
use rtrace_daemon::{MessageSocket, Stderr, log};
use std::{
    fs::File,
    os::{fd::AsFd, unix::net::UnixListener},
    thread,
};
use tracing::{debug, info};

/// What a node agent needs from the command that starts it. All methods run in the agent's process.
pub trait Setup: Sync {
    /// Whatever `finish` needs to know about the spool.
    type Output;

    fn options(&self) -> Result<Options>;

    /// The job's hosts, as far as they are known. It is asked at the start and again at the end.
    fn membership(&self) -> Membership;

    /// The number of ranks that the launcher starts on this host.
    fn expected_ranks(&self) -> u32;

    fn create_spool(&self) -> Result<(Spool, Self::Output)>;

    /// Runs when the spool is complete, with the last rank's stderr. `failure` says why the recording ended early.
    fn finish(&self, output: Self::Output, ranks: u32, failure: Option<String>) -> Result<()>;
}

pub struct Spool {
    /// The file to record to, which may be on a local disk.
    pub writer: File,
    /// The spool's file in the output folder, by which `rtrace pause` finds the recorder.
    pub in_folder: File,
}

/// Forks the agent. The calling process must have one thread.
#[allow(unsafe_code)]
pub(super) fn spawn(listener: UnixListener, setup: &impl Setup) -> Result<Pid> {
    // SAFETY: this process has one thread.
    if let ForkResult::Parent { child } = unsafe { fork() }.context("cannot start the recorder")? {
        return Ok(child);
    }
    log::set_role("node-agent");
    log::queue_lines();
    let outcome =
        rtrace_daemon::detach(listener.as_fd(), c"rt-recorder", Stderr::Close).and_then(|()| run(listener, setup));
    if let Err(error) = outcome {
        info!(error = format!("{error:#}"), "the node agent has failed");
    }
    // SAFETY: `_exit` ends the process without running any of the parent's destructors or exit handlers.
    unsafe { libc::_exit(0) }
}

struct Prepared<Output> {
    recorder: Recorder,
    spool: File,
    output: Output,
    /// The agent's mount namespace and root folder, if it has a namespace of its own.
    mounts: Vec<File>,
    runtime: tokio::runtime::Runtime,
}

fn prepare<S: Setup>(setup: &S) -> Result<Prepared<S::Output>> {
    use_all_processors()?;
    let mut recorder = Recorder::prepare(Options { membership: Some(setup.membership()), ..setup.options()? })?;
    let mounts =
        if recorder.isolate_mounts() { vec![File::open("/proc/self/ns/mnt")?, File::open("/")?] } else { vec![] };
    // The helper has been forked by now, so no process inherits the runtime.
    let runtime = control_socket::runtime().context("cannot serve the control socket")?;
    let (Spool { writer, in_folder }, output) = setup.create_spool()?;
    if let Err(error) = pause::listen(&in_folder, recorder.remote()) {
        info!(%error, "`rtrace pause` and `rtrace resume` will not work");
    }
    Ok(Prepared { recorder, spool: writer, output, mounts, runtime })
}

/// The agent has inherited the affinity of one rank. The kernel still keeps it to the processors that the job may use.
fn use_all_processors() -> Result<()> {
    let mut all = CpuSet::new();
    (0..CpuSet::count()).try_for_each(|cpu| all.set(cpu))?;
    if let Err(error) = sched_setaffinity(Pid::from_raw(0), &all) {
        debug!(%error, "the node agent stays on its rank's processors");
    }
    Ok(())
}

fn run(listener: UnixListener, setup: &impl Setup) -> Result<()> {
    let Prepared { recorder, spool, output, mounts, runtime } = match prepare(setup) {
        Ok(prepared) => prepared,
        Err(error) => {
            let first_rank = MessageSocket::new(listener.accept()?.0, 0).forwarding_log();
            return first_rank.send(&Err::<Greeting, _>(format!("{error:#}")), &[]);
        }
    };
    let (remote, stop) = (recorder.remote(), EventFd::new()?);
    let socket = ControlSocket {
        greeting: Greeting { preload_address: recorder.address(), why_no_ebpf: recorder.why_no_ebpf() },
        mounts,
        remote: remote.clone(),
        expected_ranks: setup.expected_ranks(),
    };
    let (recording, served) = thread::scope(|scope| {
        let server = scope.spawn(|| {
            let served = runtime.block_on(socket.serve(listener));
            remote.update_membership(setup.membership());
            _ = stop.write(1);
            served
        });
        (recorder.record(&Job::Ranks, spool, || (), stop.as_fd()), rtrace_daemon::join(server))
    });
    let Served { ranks, last_rank } = served?;
    let failure = recording.map_or_else(|error| Some(format!("{error:#}")), |recording| recording.failure);
    info!(ranks, ?failure, "the recording on this host has ended");
    let outcome: Answer = setup.finish(output, ranks, failure).map_err(|error| format!("{error:#}"));
    last_rank.map_or(Ok(()), |socket| socket.send(&outcome, &[]))
}
