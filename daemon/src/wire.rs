//! Messages with descriptors on a Unix socket. Each has its length in front.

use anyhow::{Context, Result, ensure};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use serde::{Serialize, de::DeserializeOwned};
use std::{
    io::{self, IoSlice, IoSliceMut, Read, Write},
    mem::MaybeUninit,
    net::Shutdown,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    time::{Duration, Instant},
};

/// The kernel's limit for one message.
const MAX_DESCRIPTORS: usize = 253;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));

pub struct Wire {
    socket: UnixStream,
    max_bytes: u32,
    timeout: Option<Duration>,
}

impl Wire {
    /// A message that arrives may have `max_bytes`.
    pub fn new(socket: UnixStream, max_bytes: u32) -> Self {
        Self { socket, max_bytes, timeout: None }
    }

    /// A message that has not arrived whole within `timeout` is an error, and so is a peer that takes none for as long.
    pub fn with_timeout(self, timeout: Option<Duration>) -> Result<Self> {
        self.socket.set_write_timeout(timeout)?;
        Ok(Self { timeout, ..self })
    }

    /// Ends the connection, though other processes have copies of its descriptor.
    pub fn shut_down(self) {
        // Descriptors in unread messages are closed here, since that can block, and not by the holder of the last copy.
        _ = self.socket.shutdown(Shutdown::Both).and_then(|()| io::copy(&mut &self.socket, &mut io::sink()));
    }

    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd<'_>]) -> Result<()> {
        let mut bytes = postcard::to_extend(message, vec![0; 4])?;
        let length = u32::try_from(bytes.len() - 4)?;
        bytes[..4].copy_from_slice(&length.to_le_bytes());
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = SendAncillaryBuffer::new(&mut space);
        let fits = descriptors.is_empty() || control.push(SendAncillaryMessage::ScmRights(descriptors));
        ensure!(fits, "one request can name {MAX_DESCRIPTORS} processes at most; name their launcher");
        let sent = sendmsg(&self.socket, &[IoSlice::new(&bytes)], &mut control, SendFlags::NOSIGNAL)?;
        Ok((&self.socket).write_all(&bytes[sent..])?)
    }

    /// `None` if the other side has gone.
    pub fn receive<T: DeserializeOwned>(&self) -> Result<Option<(T, Vec<OwnedFd>)>> {
        self.receive_at_most(self.max_bytes)
    }

    pub fn receive_at_most<T: DeserializeOwned>(&self, max_bytes: u32) -> Result<Option<(T, Vec<OwnedFd>)>> {
        let deadline = self.timeout.map(|timeout| Instant::now() + timeout);
        self.wait_no_longer_than(deadline)?;
        let (mut length, mut space) = ([0; 4], [MaybeUninit::uninit(); CONTROL_BYTES]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let receive =
            || recvmsg(&self.socket, &mut [IoSliceMut::new(&mut length)], &mut control, RecvFlags::CMSG_CLOEXEC);
        let read = match rustix::io::retry_on_intr(receive) {
            Err(rustix::io::Errno::CONNRESET) => return Ok(None),
            Ok(message) if message.bytes == 0 => return Ok(None),
            message => message?.bytes,
        };
        let descriptors = control.drain().flat_map(|message| match message {
            RecvAncillaryMessage::ScmRights(descriptors) => descriptors.collect(),
            _ => vec![],
        });
        let descriptors = descriptors.collect();
        self.fill(&mut length[read..], deadline).context("the message is cut short")?;
        let length = u32::from_le_bytes(length);
        ensure!(length <= max_bytes, "a message of {length} bytes is over the limit of {max_bytes}");
        let mut bytes = vec![0; length as usize];
        self.fill(&mut bytes, deadline).context("the message is cut short")?;
        Ok(Some((postcard::from_bytes(&bytes).ok().context("the message is malformed")?, descriptors)))
    }

    fn fill(&self, mut rest: &mut [u8], deadline: Option<Instant>) -> io::Result<()> {
        while !rest.is_empty() {
            self.wait_no_longer_than(deadline)?;
            match (&self.socket).read(rest) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(read) => rest = &mut rest[read..],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// The socket's timeout is for one read, and so would start anew with each byte.
    fn wait_no_longer_than(&self, deadline: Option<Instant>) -> io::Result<()> {
        match deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
            None => Ok(()),
            Some(Duration::ZERO) => Err(io::ErrorKind::TimedOut.into()),
            left => self.socket.set_read_timeout(left),
        }
    }
}

impl AsFd for Wire {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
