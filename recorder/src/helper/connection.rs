//! The socket to the privileged helper.

use anyhow::{Context, Result, bail, ensure};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use parking_lot::Mutex;
use rtrace_daemon::{
    MessageSocket,
    protocol::{Reply, Request},
    requirements::is_privileged,
    socket_path,
};
use std::{
    os::{
        fd::{BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::PathBuf,
    sync::Arc,
};
use tracing::{debug, info};

pub const HELPER_LOST: &str = "the helper was killed, or the daemon has stopped";

#[derive(Debug, thiserror::Error)]
#[error(
    "probes need root, and no daemon listens on {0}; run rtrace with sudo, and the job still runs as you, or ask an \
     administrator to start `rtrace daemon`"
)]
pub struct NoDaemon(PathBuf);

/// Threads share the connection. The lock keeps each request together with its reply.
#[derive(Clone)]
pub struct Helper(Arc<Mutex<MessageSocket>>);

impl Helper {
    /// Forks a helper if the process is privileged, and else connects to the daemon. The process must have one thread.
    pub fn find() -> Result<Self> {
        let socket = if is_privileged() {
            info!("starting a privileged helper");
            rtrace_daemon::spawn()?
        } else {
            connect()?
        };
        Ok(Self(Arc::new(Mutex::new(MessageSocket::new(socket, u32::MAX)))))
    }

    /// Sends a request with descriptors, and returns the reply with its descriptors. A refusal becomes an error.
    pub fn exchange(
        &self,
        request: &impl serde::Serialize,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<(Reply, Vec<OwnedFd>)> {
        let socket = self.0.lock();
        // The helper may have sent a refusal and closed the socket. The refusal says more than a broken pipe does.
        if let Err(error) = socket.send(request, descriptors) {
            ensure!(error.is::<rustix::io::Errno>() || error.is::<std::io::Error>(), error);
        }
        match socket.receive()?.context(HELPER_LOST)? {
            (Reply::Refused(why), _) => bail!(why),
            answer => Ok(answer),
        }
    }

    pub fn call(&self, request: &Request) -> Result<Reply> {
        self.exchange(request, &[]).map(|(reply, _)| reply)
    }

    /// Sends a request that has no reply. If the helper has gone, the event loop finds out from the event socket.
    pub fn send(&self, request: &Request) {
        if let Err(error) = self.0.lock().send(request, &[]) {
            debug!("cannot send a request to the helper: {error:#}");
        }
    }

    /// Sends a request whose reply is raw bytes.
    pub fn bytes(&self, request: &Request) -> Result<Vec<u8>> {
        let Reply::Bytes(bytes) = self.call(request)? else { bail!(HELPER_LOST) };
        Ok(bytes)
    }

    /// Returns when the helper has closed the connection.
    pub fn await_end(&self) {
        while let Ok(Some(_)) = self.0.lock().receive::<Reply>() {}
    }
}

fn connect() -> Result<UnixStream> {
    let path = socket_path();
    info!("connecting to the daemon at {}", path.display());
    let socket = UnixStream::connect(&path).map_err(|_| NoDaemon(path.clone()))?;
    ensure!(
        getsockopt(&socket, PeerCredentials)?.uid() == 0,
        "{} is not root's, and so not the daemon",
        path.display()
    );
    Ok(socket)
}
