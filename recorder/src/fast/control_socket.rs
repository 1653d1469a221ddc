//! The abstract Unix socket on which the job's processes ask for their shared memory. Each connection carries one
//! request, a `RecorderRequest`.

use super::requests::RequestHandler;
use anyhow::Result;
use nix::unistd::Pid;
use rtrace_probes::layout::{KEY_BYTES, RecorderRequest};
use rustix::rand::{GetRandomFlags, getrandom};
use std::{
    collections::VecDeque,
    io,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{self, SocketAddr},
    },
    time::{Duration, Instant},
};
use tokio::{
    io::AsyncReadExt,
    net::{UnixListener, UnixStream},
    select,
    sync::oneshot,
    task::{AbortHandle, JoinSet, yield_now},
    time::sleep,
};
use tracing::debug;
use zerocopy::FromBytes;

/// Any user can connect. If more connections than this have not sent a request, the oldest are closed.
const MAX_SILENT: usize = 512;
/// How long to wait for processes at the end. A launcher may exit a moment before the ranks that it has killed.
const GRACE: Duration = Duration::from_millis(250);
/// How often to check for exits during that time, and to retry a failed `accept`.
const RETRY: Duration = Duration::from_millis(1);

pub struct ControlSocket {
    listener: net::UnixListener,
    name: String,
    /// A secret that each request must have. Every user can see the socket's name, but only the job has the key.
    key: String,
}

impl ControlSocket {
    /// Needs no runtime, so the process may fork afterwards.
    pub fn bind() -> io::Result<Self> {
        let name = format!("rtrace/{}", random_digits()?);
        let listener = net::UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener, name, key: random_digits()? })
    }

    pub fn address(&self) -> String {
        format!("{}:{}", self.name, self.key)
    }

    /// Serves requests, and watches for the exits of the processes that sent them, until `stop` completes.
    pub async fn serve(self, mut handler: RequestHandler<'_>, mut stop: oneshot::Receiver<()>) -> Result<()> {
        let listener = UnixListener::from_std(self.listener)?;
        let (mut connections, mut stopped) = (Connections::default(), None::<Instant>);
        // With eBPF the helper has already waited.
        let grace = if handler.processes.writes_tree { GRACE } else { Duration::ZERO };
        loop {
            let next_poll = handler.processes.poll_exits(stopped.is_some());
            if stopped.is_some_and(|since| handler.processes.is_empty() || since.elapsed() >= grace) {
                return Ok(handler.report_failures()?);
            }
            let next_search = stopped.is_none().then(|| handler.processes.discover()).flatten();
            let timeout = stopped.map(|_| RETRY).or(next_poll.into_iter().chain(next_search).min());
            select! {
                // Exits come before requests, because a new process may have the id of one that has ended.
                biased;
                Some(pid) = handler.processes.next_exit() => handler.processes.remove(pid),
                Some(read) = connections.reading.join_next() => {
                    if let Ok(Some((stream, pid, request))) = read
                        && request.key == self.key.as_bytes()
                        && let Ok(stream) = stream.into_std()
                    {
                        handler.handle(stream.into(), pid, &request);
                    }
                }
                _ = &mut stop, if stopped.is_none() => stopped = Some(Instant::now()),
                accepted = listener.accept() => match accepted {
                    Ok((stream, _)) => {
                        connections.add(stream);
                        // Let requests be read before more are accepted, so that a burst takes few descriptors.
                        yield_now().await;
                    }
                    Err(error) => {
                        debug!("cannot accept a connection to the control socket: {error}");
                        sleep(RETRY).await;
                    }
                },
                () = sleep(timeout.unwrap_or_default()), if timeout.is_some() => {}
            }
        }
    }
}

/// Connections whose request has not been handled yet.
#[derive(Default)]
struct Connections {
    reading: JoinSet<Option<(UnixStream, Pid, RecorderRequest)>>,
    /// The same tasks, oldest first.
    silent: VecDeque<AbortHandle>,
}

impl Connections {
    fn add(&mut self, stream: UnixStream) {
        self.silent.retain(|task| !task.is_finished());
        self.silent.push_back(self.reading.spawn(read_request(stream)));
        self.silent.drain(..self.silent.len().saturating_sub(MAX_SILENT)).for_each(|task| task.abort());
    }
}

/// The process id comes from the kernel, so it is valid in the recorder's PID namespace.
async fn read_request(mut stream: UnixStream) -> Option<(UnixStream, Pid, RecorderRequest)> {
    let mut bytes = [0; size_of::<RecorderRequest>()];
    stream.read_exact(&mut bytes).await.ok()?;
    let pid = Pid::from_raw(stream.peer_cred().ok()?.pid()?);
    Some((stream, pid, RecorderRequest::read_from_bytes(&bytes).ok()?))
}

fn random_digits() -> io::Result<String> {
    let mut bytes = [0; KEY_BYTES as usize / 2];
    getrandom(&mut bytes, GetRandomFlags::empty())?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}
