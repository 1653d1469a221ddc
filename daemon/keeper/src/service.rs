//! `rtrace daemon`: starts a keeper for each user's recorder that connects.

use crate::{
    access::{Caller, Limits},
    protocol::Reply,
    requirements,
    spawn::fork_keeper,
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
    let mut keepers: FxHashMap<Pid, Uid> = FxHashMap::default();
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
            keepers.remove(&ended);
        }
        if let Ok((socket, _)) = listener.accept() {
            log(admit(socket, limits, &mut keepers).unwrap_or_else(|error| format!("{error:#}")));
        }
    }
}

/// Returns the line for the log.
fn admit(socket: UnixStream, limits: Limits, keepers: &mut FxHashMap<Pid, Uid>) -> Result<String> {
    let Caller { pid, uid, .. } = Caller::of(&socket, Some(limits))?;
    if !uid.is_root() && keepers.values().filter(|&&user| user == uid).count() >= limits.recordings {
        let refusal = format!("a user may have {} recordings at a time; end one first", limits.recordings);
        Wire::new(socket, 0).send(&Reply::Refused(refusal), &[])?;
        return Ok(format!("user {uid} has too many recordings"));
    }
    keepers.insert(fork_keeper(socket, Some(limits))?, uid);
    Ok(format!("serving process {pid} of user {uid}"))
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
