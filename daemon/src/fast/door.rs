//! The socket at which the job's processes ask for their shared memory.

use super::{Board, Stage, census::Census, feed::Feed, tables::Tables};
use crate::journal::now;
use anyhow::{Result, bail};
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        eventfd::EventFd,
        socket::{getsockopt, sockopt::PeerCredentials},
    },
    unistd::Pid,
};
use rtrace_probes::layout::{Hello, KEY_BYTES, Purpose};
use rtrace_spool::{Fact, ThreadId};
use rustix::{
    net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg},
    rand::{GetRandomFlags, getrandom},
};
use std::{
    collections::VecDeque,
    ffi::CStr,
    io::{self, IoSlice},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener, UnixStream},
    },
    sync::mpsc::Sender,
    time::{Duration, Instant},
};
use zerocopy::FromBytes;

/// Above all serial numbers of threads.
const FIRST_FEED: u32 = 1 << 30;
/// Anyone can connect. Beyond this many who have said nothing, the oldest are turned away.
const MAX_SILENT: usize = 512;
/// A launcher may exit a moment before the ranks that it has killed.
const GRACE: Duration = Duration::from_millis(250);

pub struct Door {
    listener: UnixListener,
    name: String,
    /// Every user can see the name, and only the job has this.
    key: String,
}

pub struct Reception<'a> {
    pub census: Census<'a>,
    pub tables: Tables<'a>,
    pub board: &'a Board,
    pub marks: Option<&'a OwnedFd>,
    pub ring_bytes: u32,
    pub feeds: Sender<Feed>,
    pub stage: Stage<'a>,
}

fn random_digits() -> io::Result<String> {
    let mut bytes = [0; KEY_BYTES as usize / 2];
    getrandom(&mut bytes, GetRandomFlags::empty())?;
    Ok(format!("{:032x}", u128::from_ne_bytes(bytes)))
}

impl Door {
    pub fn open() -> io::Result<Self> {
        let name = format!("rtrace/{}", random_digits()?);
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener, name, key: random_digits()? })
    }

    pub fn address(&self) -> String {
        format!("{}:{}", self.name, self.key)
    }

    /// Runs until `stop` is signalled.
    pub fn serve(&self, mut reception: Reception<'_>, stop: &EventFd) -> Result<()> {
        let (mut silent, mut stopped, mut ids) = (VecDeque::<UnixStream>::new(), None::<Instant>, FIRST_FEED..);
        // With eBPF the keeper has waited already.
        let grace = if reception.census.states_tree { GRACE } else { Duration::ZERO };
        loop {
            let (pids, pidfds): (Vec<Pid>, Vec<_>) =
                reception.census.living.iter().map(|(pid, member)| (*pid, member.pidfd.as_fd())).unzip();
            let sources = pidfds.into_iter().chain(silent.iter().map(AsFd::as_fd)).chain([self.listener.as_fd()]);
            let mut all: Vec<_> = sources
                .chain(stopped.is_none().then(|| stop.as_fd()))
                .map(|source| PollFd::new(source, PollFlags::POLLIN))
                .collect();
            match poll(&mut all, stopped.map_or(PollTimeout::NONE, |_| 1u8.into())) {
                Err(Errno::EINTR) => continue,
                outcome => outcome?,
            };
            let mut ready = all.iter().map(|source| source.any().unwrap_or(true)).collect::<Vec<_>>().into_iter();
            pids.into_iter().filter(|_| ready.next() == Some(true)).for_each(|pid| reception.census.bury(pid));
            silent.retain(|line| {
                (ready.next() == Some(true)).then(|| self.answer(line, &mut reception, &mut ids)).is_none()
            });
            silent.extend(self.listener.accept().map(|(line, _)| line));
            silent.drain(..silent.len().saturating_sub(MAX_SILENT));
            if stopped.is_some_and(|since| reception.census.living.is_empty() || since.elapsed() >= grace) {
                return Ok(());
            }
            stopped = stopped.or((ready.nth(1) == Some(true)).then(Instant::now));
        }
    }

    fn answer(&self, line: &UnixStream, reception: &mut Reception<'_>, ids: &mut impl Iterator<Item = u32>) {
        let hello = line.set_nonblocking(true).and_then(|()| Hello::read_from_io(line));
        let peer = getsockopt(line, PeerCredentials).map(|peer| Pid::from_raw(peer.pid()));
        if let (Ok(hello), Ok(pid)) = (hello, peer)
            && hello.key == self.key.as_bytes()
            && let Err(error) = reception.attend(line, pid, &hello, ids)
        {
            reception.stage.journal.warn(format!("calls of process {pid} are missing: {error:#}"));
        }
    }
}

impl Reception<'_> {
    fn attend(
        &mut self,
        line: &UnixStream,
        pid: Pid,
        hello: &Hello,
        ids: &mut impl Iterator<Item = u32>,
    ) -> Result<()> {
        match hello.purpose {
            Purpose::TABLE => {
                self.census.readmit(pid)?;
                let table = self.tables.make(pid)?;
                let all = [Some(table.as_fd()), Some(self.board.file.as_fd()), self.marks.map(AsFd::as_fd)];
                send(line, &all.into_iter().flatten().collect::<Vec<_>>());
            }
            Purpose::FEED => {
                let (visitor, id) = (self.census.identify(pid, hello)?, ids.next().unwrap_or_default());
                let fact = Fact::Feed { id, pid: pid.as_raw().cast_unsigned(), tid: visitor.tid, time: now() };
                let (feed, file) = Feed::new(ThreadId(id), self.ring_bytes, visitor)?;
                self.stage.journal.state(&fact);
                self.note_callers(pid);
                _ = self.feeds.send(feed);
                send(line, &[file.as_fd()]);
            }
            Purpose::BOARD => {
                self.census.readmit(pid)?;
                send(line, &[self.board.file.as_fd()]);
            }
            Purpose::WARNING => {
                let text = CStr::from_bytes_until_nul(&hello.warning).unwrap_or_default();
                self.stage.journal.warn(text.to_string_lossy().into());
            }
            Purpose::EXIT => {
                self.census.note_exit(pid, hello.detail)?;
                self.note_callers(pid);
            }
            _ => bail!("it could not set up its probes: {}", io::Error::from_raw_os_error(hello.detail.cast_signed())),
        }
        Ok(())
    }

    fn note_callers(&mut self, pid: Pid) {
        if self.census.states_tree {
            self.tables.note_callers(pid);
        }
    }
}

/// It fails only for a process that has been killed meanwhile.
fn send(line: &UnixStream, descriptors: &[BorrowedFd<'_>]) {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(descriptors));
    _ = sendmsg(line, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL);
}
