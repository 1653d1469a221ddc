//! The socket at which the job's processes ask for their shared memory.

use super::{
    ControlBlock, Stage, census::Census, failures::Failures, memory, tables::Tables, thread_buffer::ThreadBuffer,
};
use crate::{functions::Mapping, journal::now};
use anyhow::{Context, Result, ensure};
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        eventfd::EventFd,
        socket::{getsockopt, sockopt::PeerCredentials},
    },
    unistd::Pid,
};
use rtrace_probes::layout::{Hello, KEY_BYTES, Purpose, Table};
use rtrace_spool::{Metadata, ThreadId};
use rustix::{
    net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg},
    rand::{GetRandomFlags, getrandom},
};
use std::{
    collections::VecDeque,
    ffi::CStr,
    fs::File,
    io::{self, IoSlice},
    mem::{MaybeUninit, offset_of},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        linux::net::SocketAddrExt,
        unix::{
            fs::FileExt,
            net::{SocketAddr, UnixListener, UnixStream},
        },
    },
    sync::mpsc::Sender,
    time::{Duration, Instant},
};
use zerocopy::FromBytes;

/// Above all serial numbers of threads.
const FIRST_THREAD_BUFFER: u32 = 1 << 30;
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
    pub failures: Failures,
    pub control_block: &'a ControlBlock,
    pub marks: Option<&'a OwnedFd>,
    pub ring_bytes: u32,
    pub thread_buffers: Sender<ThreadBuffer>,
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
        let (mut silent, mut stopped, mut ids) =
            (VecDeque::<UnixStream>::new(), None::<Instant>, FIRST_THREAD_BUFFER..);
        // With eBPF the helper has waited already.
        let grace = if reception.census.states_tree { GRACE } else { Duration::ZERO };
        loop {
            let next_turn = reception.census.poll_exits(stopped.is_some());
            let timeout = stopped.map(|_| Duration::from_millis(1)).or(next_turn);
            let members = reception.census.living.iter();
            let (pids, pidfds): (Vec<Pid>, Vec<_>) =
                members.filter_map(|(pid, member)| Some((*pid, member.watch.descriptor()?))).unzip();
            let sources = pidfds.into_iter().chain(silent.iter().map(AsFd::as_fd)).chain([self.listener.as_fd()]);
            let mut all: Vec<_> = sources
                .chain(stopped.is_none().then(|| stop.as_fd()))
                .map(|source| PollFd::new(source, PollFlags::POLLIN))
                .collect();
            match poll(&mut all, timeout.map_or(Ok(PollTimeout::NONE), PollTimeout::try_from)?) {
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
                return Ok(reception.failures.report(reception.control_block, reception.stage.journal)?);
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
            reception.failures.add(hello.pid, format!("{error:#}"));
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
        if matches!(hello.purpose, Purpose::TABLE | Purpose::CONTROL_BLOCK | Purpose::FAULT) {
            self.failures.learn_name(hello.pid, pid);
        }
        match hello.purpose {
            Purpose::TABLE => {
                self.census.readmit(pid)?;
                let table = self.tables.make(pid)?;
                ensure!(has_hooks(&table)? || self.has_uprobes(pid), "rtrace cannot find or read its MPI library");
                let all = [Some(table.as_fd()), Some(self.control_block.file.as_fd()), self.marks.map(AsFd::as_fd)];
                send(line, &all.into_iter().flatten().collect::<Vec<_>>())?;
            }
            Purpose::THREAD_BUFFER => {
                let (visitor, id) = (self.census.identify(pid, hello)?, ids.next().unwrap_or_default());
                let metadata =
                    Metadata::ThreadBuffer { id, pid: pid.as_raw().cast_unsigned(), tid: visitor.tid, time: now() };
                let (thread_buffer, file) =
                    ThreadBuffer::new(ThreadId(id), memory::ring_bytes_within_limits(self.ring_bytes), visitor)?;
                self.stage.journal.state(&metadata);
                self.note_callers(pid);
                _ = self.thread_buffers.send(thread_buffer);
                send(line, &[file.as_fd()])?;
            }
            Purpose::CONTROL_BLOCK => {
                self.census.readmit(pid)?;
                send(line, &[self.control_block.file.as_fd()])?;
            }
            Purpose::WARNING => {
                let text = CStr::from_bytes_until_nul(&hello.warning).unwrap_or_default();
                self.stage.journal.warn(text.to_string_lossy().into());
            }
            Purpose::EXIT => {
                self.census.note_exit(pid, hello.detail)?;
                self.note_callers(pid);
            }
            _ => self.failures.add_errno(hello.pid, hello.detail),
        }
        Ok(())
    }

    /// eBPF covers an MPI library that is not named as one, since the process cannot redirect calls to that.
    fn has_uprobes(&self, pid: Pid) -> bool {
        let is_named = |mapping: &Mapping| mapping.path.to_string_lossy().contains("/libmpi");
        self.marks.is_some() && !Mapping::all(pid).iter().any(is_named)
    }

    fn note_callers(&mut self, pid: Pid) {
        if self.census.states_tree {
            self.tables.note_callers(pid);
        }
    }
}

fn has_hooks(table: &File) -> io::Result<bool> {
    let mut count = [0; 4];
    table.read_exact_at(&mut count, offset_of!(Table, hook_count) as u64).map(|()| count != [0; 4])
}

fn send(line: &UnixStream, descriptors: &[BorrowedFd<'_>]) -> Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(descriptors));
    match sendmsg(line, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL) {
        // The process has been killed meanwhile, or has given up and reports that itself.
        Ok(_) | Err(rustix::io::Errno::PIPE) => Ok(()),
        Err(error) => Err(error).context("cannot pass it the shared memory"),
    }
}
