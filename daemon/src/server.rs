//! `rtrace daemon`: accepts connections, enforces the limits for each user, and starts a helper for each recording.
//!
//! The server never reads from a caller's socket. Only that caller's helper does.

use crate::{
    access::{Caller, Limits},
    audit, helper,
    message_socket::MessageSocket,
    protocol::Reply,
    requirements,
};
use anyhow::{Context, Result, ensure};
use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::signal::{SigSet, Signal, kill},
    unistd::{Pid, Uid},
};
use rustc_hash::FxHashMap;
use std::{
    fs::{self, DirBuilder, Permissions},
    io,
    os::{
        fd::AsFd,
        unix::{
            fs::{DirBuilderExt, FileTypeExt, PermissionsExt},
            net::UnixStream,
        },
    },
    path::{Path, PathBuf},
    process::ExitStatus,
    time::Duration,
};
use tokio::{
    net::UnixListener,
    process::Command,
    signal::unix::{SignalKind, signal},
    task::{self, JoinSet},
};
use tracing::debug;

/// A helper outlives its recording while the kernel frees the probes and buffers, and for as long as the caller keeps
/// the buffers open. A user has at most this many helpers for each recording that they may have; further recordings
/// wait.
const HELPERS_PER_RECORDING: usize = 2;
/// The pause after a failed `accept`. A lack of descriptors would otherwise flood the log.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// How long the daemon waits for its helpers to exit. A helper that has detached from its job still lives for as long
/// as its caller keeps the buffers open.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);

pub fn socket_path() -> PathBuf {
    std::env::var_os("RTRACE_SOCKET").map_or("/run/rtrace/socket".into(), PathBuf::from)
}

/// Runs until SIGTERM or SIGINT. Call it on the main thread: a helper ends when the thread that started it does.
pub fn serve(limits: Limits) -> Result<()> {
    requirements::check()?;
    requirements::allow_most_files()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(Server { limits, connections: vec![], helpers: JoinSet::new() }.run(&socket_path()))
}

struct Server {
    limits: Limits,
    /// In the order of their arrival.
    connections: Vec<Connection>,
    /// Each task waits for one helper process to exit.
    helpers: JoinSet<io::Result<ExitStatus>>,
}

struct Connection {
    caller: Caller,
    /// Kept only to see whether the recording has ended.
    socket: UnixStream,
    /// `None` until it has been started.
    helper: Option<Helper>,
}

#[derive(Clone, Copy)]
struct Helper {
    pid: Pid,
    /// The task that waits for it.
    task: task::Id,
}

impl Connection {
    /// Whether neither side has hung up. The kernel is asked each time, so a recording stops counting as soon as its
    /// command has ended, however far its helper has got.
    fn is_open(&self) -> bool {
        poll(&mut [PollFd::new(self.socket.as_fd(), PollFlags::empty())], PollTimeout::ZERO) != Ok(1)
    }
}

impl Server {
    async fn run(mut self, path: &Path) -> Result<()> {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGCHLD]).thread_unblock()?;
        let listener = listen(path).with_context(|| format!("cannot listen on {}", path.display()))?;
        audit::listening(path);
        loop {
            tokio::select! {
                biased;
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
                Some(exited) = self.helpers.join_next_with_id() => {
                    let (helper, status) = exited?;
                    self.remove(helper, status);
                }
                accepted = accept(&listener) => {
                    if let Err(error) = accepted.and_then(|socket| self.admit(socket)) {
                        audit::server_failed(&error);
                        tokio::time::sleep(ACCEPT_RETRY).await;
                    }
                }
            }
            self.start_helpers();
        }
        audit::stopping();
        let removed = fs::remove_file(path);
        drop(listener);
        self.stop_helpers().await;
        Ok(removed?)
    }

    /// Lets each helper remove its probes and detach from its job. systemd kills the helpers once the daemon has exited.
    async fn stop_helpers(mut self) {
        // A helper that has been reaped no longer owns its process id.
        while let Some(Ok((helper, status))) = self.helpers.try_join_next_with_id() {
            self.remove(helper, status);
        }
        for helper in self.connections.drain(..).filter_map(|connection| connection.helper) {
            _ = kill(helper.pid, Signal::SIGTERM);
        }
        _ = tokio::time::timeout(STOP_TIMEOUT, self.helpers.join_all()).await;
    }

    /// Adds a connection, or refuses it if its user has too many recordings.
    fn admit(&mut self, socket: UnixStream) -> Result<()> {
        let (caller, most) = (Caller::of(&socket, Some(self.limits))?, self.limits.recordings);
        if self.connections.iter().filter(|other| other.caller.uid == caller.uid && other.is_open()).count() >= most {
            let reason = format!("a user may have {most} recordings at a time; end one first");
            audit::refused(&caller, &reason);
            // The caller may have hung up already.
            _ = MessageSocket::new(socket, 0).send(&Reply::Refused(reason), &[]);
        } else {
            audit::connected(&caller);
            self.connections.push(Connection { caller, socket, helper: None });
        }
        Ok(())
    }

    /// Removes the connection of a helper that has exited.
    fn remove(&mut self, helper: task::Id, status: io::Result<ExitStatus>) {
        for Connection { caller, .. } in
            self.connections.extract_if(.., |it| it.helper.is_some_and(|own| own.task == helper))
        {
            match &status {
                Ok(status) if !status.success() => audit::helper_failed(&caller, &status.to_string()),
                status => debug!(uid = %caller.uid, caller = %caller.pid, ?status, "a helper has exited"),
            }
        }
    }

    /// Starts a helper for each waiting connection whose user has room for one.
    fn start_helpers(&mut self) {
        let Self { limits, connections, helpers } = self;
        connections.retain(|connection| connection.helper.is_some() || connection.is_open());
        let mut counts: FxHashMap<Uid, usize> = FxHashMap::default();
        // A user's helpers start in the order of arrival, so all running helpers are counted before a waiting one.
        connections.retain_mut(|Connection { caller, socket, helper }| {
            let count = counts.entry(caller.uid).or_default();
            *count += 1;
            if helper.is_some() || *count > limits.recordings.saturating_mul(HELPERS_PER_RECORDING) {
                return true;
            }
            match socket.try_clone().and_then(|socket| Command::from(helper::command(socket, *limits)).spawn()) {
                Ok(mut child) => {
                    let pid = child.id().map(|pid| Pid::from_raw(pid.cast_signed()));
                    let task = helpers.spawn(async move { child.wait().await }).id();
                    *helper = pid.map(|pid| Helper { pid, task });
                }
                Err(error) => audit::helper_failed(caller, &format!("cannot start it: {error}")),
            }
            helper.is_some()
        });
    }
}

/// The next connection, as the blocking socket that a helper expects.
async fn accept(listener: &UnixListener) -> Result<UnixStream> {
    let socket = listener.accept().await?.0.into_std()?;
    socket.set_nonblocking(false)?;
    Ok(socket)
}

/// Anyone may open the socket. An administrator restricts access through the group and mode of its folder.
fn listen(path: &Path) -> Result<UnixListener> {
    ensure!(UnixStream::connect(path).is_err(), "another daemon is listening there");
    if let Some(folder) = path.parent().filter(|folder| !folder.as_os_str().is_empty() && !folder.exists()) {
        DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
        fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    }
    if path.symlink_metadata().is_ok_and(|stale| stale.file_type().is_socket()) {
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    Ok(listener)
}
