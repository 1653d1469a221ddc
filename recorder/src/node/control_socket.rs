//! The agent's end of the control socket: greets the ranks, has each attached, and decides when the host is done.

use super::{
    messages::{Answer, Greeting, MAX_MESSAGE_BYTES, RankMessage, is_same_user},
    rank_stderr::{self, LogStreams},
};
use crate::Remote;
use anyhow::Result;
use nix::unistd::Pid;
use rtrace_daemon::MessageSocket;
use rustix::net::{RecvFlags, recv};
use std::{
    fs::File,
    io::{self, ErrorKind},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::net::{UnixListener, UnixStream},
    },
    time::Duration,
};
use tokio::{
    io::{Interest, unix::AsyncFd},
    runtime::{Builder, Runtime},
    task::JoinSet,
};
use tracing::{debug, info};

/// When all connected ranks have ended, the agent waits this long for ranks that have yet to connect.
const LATE_RANK_TIMEOUT: Duration = Duration::from_secs(5);

/// The runtime starts no thread, and installs no signal handler.
pub fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_io().enable_time().build()
}

pub struct ControlSocket {
    pub greeting: Greeting,
    /// The descriptors that go with the greeting.
    pub mounts: Vec<File>,
    pub remote: Remote,
    pub expected_ranks: u32,
}

pub struct Served {
    pub ranks: u32,
    /// The connection of the rank that ended last and is waiting. This process has that rank's stderr.
    pub last_rank: Option<MessageSocket>,
}

/// A rank's connection with its next message, or with `None` if the connection has broken.
type Received = (AsyncFd<MessageSocket>, Option<(RankMessage, Vec<OwnedFd>)>);

#[derive(Default)]
struct Ranks {
    /// One task for each connected rank, which waits for its next message.
    connected: JoinSet<Received>,
    started: u32,
    has_failure: bool,
    /// The connection and stderr of the rank that ended last, while no other rank is connected.
    last: Option<(MessageSocket, Vec<OwnedFd>)>,
    log_streams: LogStreams,
}

impl ControlSocket {
    /// Returns when all ranks have ended.
    pub async fn serve(&self, listener: UnixListener) -> Result<Served> {
        listener.set_nonblocking(true)?;
        let (listener, mut ranks) = (register(listener)?, Ranks::default());
        loop {
            if ranks.connected.is_empty() {
                // A launcher must hear of a failed rank at once, so that it can end the others.
                let expects_more = !ranks.has_failure && ranks.started < self.expected_ranks;
                let Some(socket) = accept_late_rank(&listener, expects_more).await? else { break };
                self.greet(socket, &mut ranks)?;
                continue;
            }
            tokio::select! {
                biased;
                Some(received) = ranks.connected.join_next() => self.handle(received?, &mut ranks),
                socket = accept(&listener) => self.greet(socket?, &mut ranks)?,
            }
        }
        ranks.last.iter().flat_map(|(_, stderr)| stderr).try_for_each(rank_stderr::take_over)?;
        Ok(Served { ranks: ranks.started, last_rank: ranks.last.map(|(socket, _)| socket) })
    }

    fn greet(&self, socket: UnixStream, ranks: &mut Ranks) -> Result<()> {
        if !is_same_user(&socket) {
            debug!("refused a connection from another user");
            return Ok(());
        }
        let socket = MessageSocket::new(socket, MAX_MESSAGE_BYTES).forwarding_log();
        let mounts: Vec<_> = self.mounts.iter().map(AsFd::as_fd).collect();
        if socket.send(&Ok::<_, String>(&self.greeting), &mounts).is_ok() {
            ranks.connected.spawn(receive(register(socket)?));
            // The rank that was waiting is no longer the last, and may exit.
            ranks.last = None;
        }
        Ok(())
    }

    fn handle(&self, (socket, message): Received, ranks: &mut Ranks) {
        match message {
            Some((RankMessage::Starting { pid }, stderr)) => {
                ranks.log_streams.add(socket.as_raw_fd(), stderr);
                info!(pid, "a rank is starting");
                // This blocks the other connections, at no cost: the helper attaches to one process at a time.
                self.remote.admit(Pid::from_raw(pid.cast_signed()));
                ranks.started += 1;
                // If the rank has gone, the next receive shows that.
                _ = socket.get_ref().send(&Answer::Ok(()), &[]);
                ranks.connected.spawn(receive(socket));
            }
            Some((RankMessage::Ended { has_failed }, stderr)) => {
                info!(has_failed, "a rank has ended");
                ranks.log_streams.remove(socket.as_raw_fd());
                ranks.has_failure |= has_failed;
                ranks.last = ranks.connected.is_empty().then(|| (socket.into_inner(), stderr));
            }
            None => {
                info!("a rank's supervisor has gone without reporting the rank's end");
                ranks.log_streams.remove(socket.as_raw_fd());
                ranks.has_failure = true;
            }
        }
    }
}

/// Has the runtime watch a `MessageSocket` or a listener. tokio's own socket types would make the descriptor non-blocking.
#[allow(unsafe_code)]
fn register<Socket: AsRawFd>(socket: Socket) -> io::Result<AsyncFd<Socket>> {
    // SAFETY: both types own their descriptor, and neither closes nor replaces it until it is dropped.
    Ok(unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) }?)
}

/// The accepted socket is a blocking one, as `MessageSocket` needs.
async fn accept(listener: &AsyncFd<UnixListener>) -> io::Result<UnixStream> {
    Ok(listener.async_io(Interest::READABLE, UnixListener::accept).await?.0)
}

/// A connection that is pending already is accepted even if no more ranks are expected.
async fn accept_late_rank(listener: &AsyncFd<UnixListener>, expects_more: bool) -> io::Result<Option<UnixStream>> {
    match listener.get_ref().accept() {
        Err(error) if error.kind() == ErrorKind::WouldBlock && expects_more => {
            tokio::time::timeout(LATE_RANK_TIMEOUT, accept(listener)).await.ok().transpose()
        }
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        accepted => Ok(Some(accepted?.0)),
    }
}

/// Waits until a message has begun, and then reads it. A rank sends each message in one piece, so the read does not
/// block.
async fn receive(socket: AsyncFd<MessageSocket>) -> Received {
    let peek = |socket: &MessageSocket| Ok(recv(socket, &mut [0; 1], RecvFlags::PEEK | RecvFlags::DONTWAIT)?);
    let message = match socket.async_io(Interest::READABLE, peek).await {
        Ok(_) => socket.get_ref().receive().ok().flatten(),
        Err(_) => None,
    };
    (socket, message)
}
