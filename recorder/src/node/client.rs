//! A rank's end of the control socket: finds or starts the node agent, and tells it when the rank starts and ends.

use super::{
    agent::{self, Setup},
    messages::{Answer, Greeting, MAX_MESSAGE_BYTES, RankMessage, is_same_user},
};
use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::{
    sched::{CloneFlags, setns},
    unistd::{Uid, chroot, fchdir},
};
use rtrace_daemon::MessageSocket;
use rustix::process::{PTracer, set_ptracer};
use std::{
    env, fs,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    io,
    os::{
        fd::{AsFd, OwnedFd},
        linux::net::SocketAddrExt,
        unix::{
            fs::MetadataExt,
            net::{SocketAddr, UnixListener, UnixStream},
        },
    },
    path::Path,
    thread,
    time::Duration,
};
use tracing::{debug, info};

const ATTEMPTS: usize = 200;
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

/// Ranks with equal keys share a node agent.
pub struct JobKey<'a> {
    pub job: &'a str,
    pub host: &'a str,
    pub folder: &'a Path,
}

impl JobKey<'_> {
    fn address(&self) -> io::Result<SocketAddr> {
        // Ranks in different containers cannot share a recorder.
        let container = ["/proc/self/ns/pid", "/proc/self/ns/mnt", "/"]
            .map(|path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino())));
        let key = (Uid::effective().as_raw(), self.job, self.host, std::path::absolute(self.folder)?, container);
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(key);
        SocketAddr::from_abstract_name(format!("rtrace/host/{hash:x}"))
    }
}

/// Connects to the host's node agent, and enters its mount namespace. If there is no agent yet, forks one that uses
/// `setup`. The calling process must have one thread.
pub fn connect(key: &JobKey<'_>, setup: &impl Setup) -> Result<(Connection, Greeting)> {
    let address = key.address()?;
    // An agent that is just ending hangs up, and then its address is free again.
    for _ in 0..ATTEMPTS {
        let (listener, socket) = (UnixListener::bind_addr(&address), UnixStream::connect_addr(&address));
        if let Ok(listener) = listener {
            let pid = agent::spawn(listener, setup)?;
            info!(%pid, "started the node agent");
        }
        if let Ok(socket) = socket {
            ensure!(
                is_same_user(&socket),
                "another user's process has taken the address of this job's recorder; start the job again"
            );
            let socket = MessageSocket::new(socket, MAX_MESSAGE_BYTES);
            if let Some((greeting, mounts)) = socket.receive::<Result<Greeting, String>>()? {
                let greeting = greeting.map_err(anyhow::Error::msg)?;
                if let [namespace, root] = &mounts[..] {
                    enter_mount_namespace(namespace, root).context("cannot enter the recorder's mount namespace")?;
                }
                return Ok((Connection(socket), greeting));
            }
        }
        thread::sleep(RETRY_INTERVAL);
    }
    bail!("this host's recorder does not answer; run `rtrace doctor` on the host")
}

/// The private copies of libraries are mounted in that namespace. A rank that stays outside gets links of its own.
fn enter_mount_namespace(namespace: &OwnedFd, root: &OwnedFd) -> Result<()> {
    if let Ok(folder) = env::current_dir()
        && folder.exists()
        && setns(namespace, CloneFlags::CLONE_NEWNS).is_ok()
    {
        fchdir(root).and_then(|()| chroot("."))?;
        env::set_current_dir(folder)?;
    } else {
        debug!("the rank stays outside the recorder's mount namespace");
    }
    Ok(())
}

pub struct Connection(MessageSocket);

impl Connection {
    /// For the rank's own process, between fork and exec. Returns when the recorder has attached to it. If the agent
    /// has gone meanwhile, the rank runs untraced.
    pub fn await_attach(&self) {
        // Yama allows `ptrace` on descendants only, and the helper is no ancestor of this process.
        _ = set_ptracer(PTracer::Any);
        _ = self.request(&RankMessage::Starting { pid: std::process::id() });
        _ = set_ptracer(PTracer::None);
    }

    /// Returns at once, unless this is the host's last rank. That rank waits for `Setup::finish`, and gets its outcome.
    pub fn report_end(&self, has_failed: bool) -> Result<()> {
        self.request(&RankMessage::Ended { has_failed })
    }

    fn request(&self, message: &RankMessage) -> Result<()> {
        let answer = self.0.send(message, &[io::stderr().as_fd()]).and_then(|()| self.0.receive::<Answer>());
        answer.ok().flatten().map_or(Ok(()), |(outcome, _)| outcome.map_err(|error| anyhow!(error)))
    }
}
