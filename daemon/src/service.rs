//! `rtrace daemon`: starts a helper for each user's recorder that connects.

use crate::{
    access::{Caller, Limits},
    protocol::Reply,
    requirements,
    spawn::fork_helper,
    wire::Wire,
};
use anyhow::{Context, Result, ensure};
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        signal::{SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
        wait::{WaitPidFlag, waitpid},
    },
    unistd::{Pid, Uid},
};
use rustc_hash::FxHashMap;
use std::{
    fs::{self, DirBuilder, Permissions},
    os::{
        fd::AsFd,
        unix::{
            fs::{DirBuilderExt, FileTypeExt, PermissionsExt},
            net::{UnixListener, UnixStream},
        },
    },
    path::{Path, PathBuf},
};

/// A helper outlives its recording while the kernel frees the probes and buffers, and for as long as a caller keeps those
/// open. A user has at most this many helpers for each recording that they may have; a further one waits its turn.
const HELPERS_A_RECORDING: usize = 2;

struct Connection {
    caller: Caller,
    /// The daemon reads nothing from it, and keeps it to see whether the recording has ended.
    socket: UnixStream,
    helper: Option<Pid>,
}

impl Connection {
    /// Neither side has hung up. A command that has ended has done so, however far its helper has got.
    fn is_open(&self) -> bool {
        poll(&mut [PollFd::new(self.socket.as_fd(), PollFlags::empty())], PollTimeout::ZERO) != Ok(1)
    }
}

pub fn socket_path() -> PathBuf {
    std::env::var_os("RTRACE_SOCKET").map_or("/run/rtrace/socket".into(), PathBuf::from)
}

/// Runs until SIGTERM or SIGINT. The calling process must have one thread.
pub fn serve(limits: Limits, log: impl Fn(String)) -> Result<()> {
    requirements::check()?;
    let signals: SigSet = [Signal::SIGTERM, Signal::SIGINT, Signal::SIGCHLD].into_iter().collect();
    signals.thread_block()?;
    let (signals, path) = (SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK)?, socket_path());
    let listener = listen(&path).with_context(|| format!("cannot listen on {}", path.display()))?;
    log(format!("listening on {}", path.display()));
    requirements::allow_most_files()?;
    let mut connections: Vec<Connection> = vec![];
    loop {
        match poll(
            &mut [listener.as_fd(), signals.as_fd()].map(|source| PollFd::new(source, PollFlags::POLLIN)),
            PollTimeout::NONE,
        ) {
            Err(Errno::EINTR) => continue,
            outcome => outcome?,
        };
        if signals.read_signal()?.is_some_and(|signal| signal.ssi_signo != Signal::SIGCHLD as u32) {
            return Ok(fs::remove_file(&path)?);
        }
        while let Some(ended) = waitpid(None, Some(WaitPidFlag::WNOHANG)).ok().and_then(|status| status.pid()) {
            connections.retain(|connection| connection.helper != Some(ended));
        }
        if let Ok((socket, _)) = listener.accept() {
            log(admit(socket, limits, &mut connections).unwrap_or_else(|error| format!("{error:#}")));
        }
        start_helpers(&mut connections, limits, &log);
    }
}

/// Returns the line for the log.
fn admit(socket: UnixStream, limits: Limits, connections: &mut Vec<Connection>) -> Result<String> {
    let caller @ Caller { pid, uid, .. } = Caller::of(&socket, Some(limits))?;
    if connections.iter().filter(|other| other.caller.uid == uid && other.is_open()).count() >= limits.recordings {
        let refusal = format!("a user may have {} recordings at a time; end one first", limits.recordings);
        Wire::new(socket, 0).send(&Reply::Refused(refusal), &[])?;
        return Ok(format!("user {uid} has too many recordings"));
    }
    connections.push(Connection { caller, socket, helper: None });
    Ok(format!("serving process {pid} of user {uid}"))
}

fn start_helpers(connections: &mut Vec<Connection>, limits: Limits, log: impl Fn(String)) {
    connections.retain(|connection| connection.helper.is_some() || connection.is_open());
    let mut helpers: FxHashMap<Uid, usize> = FxHashMap::default();
    // A user's helpers start in the order of their connections, so all that run are counted before one that waits.
    connections.retain_mut(|Connection { caller, socket, helper }| {
        let count = helpers.entry(caller.uid).or_default();
        *count += 1;
        if helper.is_some() || *count > limits.recordings.saturating_mul(HELPERS_A_RECORDING) {
            return true;
        }
        let started = socket.try_clone().map_err(Into::into).and_then(|socket| fork_helper(socket, Some(limits)));
        *helper = started.map_err(|error| log(format!("{error:#}"))).ok();
        helper.is_some()
    });
}

fn listen(path: &Path) -> Result<UnixListener> {
    ensure!(UnixStream::connect(path).is_err(), "another daemon is listening there");
    if let Some(folder) = path.parent().filter(|folder| !folder.as_os_str().is_empty() && !folder.exists()) {
        DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
        fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    }
    if path.symlink_metadata().is_ok_and(|left| left.file_type().is_socket()) {
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}
