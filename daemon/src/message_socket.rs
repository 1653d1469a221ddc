//! Messages with descriptors on a Unix socket.
//!
//! A frame is a 32-bit length, the message in postcard's encoding, and then any log lines that the sender forwards.

use crate::log::{self, Line};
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
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd},
        unix::net::UnixStream,
    },
    time::{Duration, Instant},
};

/// The kernel's limit for one message.
const MAX_DESCRIPTORS: usize = 253;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));

pub struct MessageSocket {
    socket: UnixStream,
    max_bytes: u32,
    timeout: Option<Duration>,
    forwards_log: bool,
}

impl MessageSocket {
    /// `max_bytes` is the limit for an incoming message.
    pub fn new(socket: UnixStream, max_bytes: u32) -> Self {
        Self { socket, max_bytes, timeout: None, forwards_log: false }
    }

    /// Makes this the serving end: each message takes this process's queued log lines along, for the peer to print.
    /// Lines that the peer sends are ignored, so a user cannot write to the daemon's log.
    pub fn forwarding_log(self) -> Self {
        Self { forwards_log: true, ..self }
    }

    /// A message that has not arrived whole within `timeout` is an error, and so is a send that blocks for as long.
    pub fn with_timeout(self, timeout: Option<Duration>) -> Result<Self> {
        self.socket.set_write_timeout(timeout)?;
        Ok(Self { timeout, ..self })
    }

    /// Ends the connection, even if other processes have copies of its descriptor.
    pub fn shut_down(self) {
        // Closing the descriptors in unread messages can block. It is done here, so that it is not left to the daemon,
        // which has the last copy of the socket.
        _ = self.socket.shutdown(Shutdown::Both).and_then(|()| io::copy(&mut &self.socket, &mut io::sink()));
    }

    pub fn send(&self, message: &impl Serialize, descriptors: &[BorrowedFd<'_>]) -> Result<()> {
        let mut bytes = postcard::to_extend(message, vec![0; 4])?;
        let lines = if self.forwards_log { log::take_queued() } else { vec![] };
        if !lines.is_empty() {
            bytes = postcard::to_extend(&lines, bytes)?;
        }
        let length = u32::try_from(bytes.len() - 4)?;
        bytes[..4].copy_from_slice(&length.to_le_bytes());
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = SendAncillaryBuffer::new(&mut space);
        let fits = descriptors.is_empty() || control.push(SendAncillaryMessage::ScmRights(descriptors));
        ensure!(fits, "one request can name {MAX_DESCRIPTORS} processes at most; name their launcher");
        let sent = sendmsg(&self.socket, &[IoSlice::new(&bytes)], &mut control, SendFlags::NOSIGNAL)?;
        Ok((&self.socket).write_all(&bytes[sent..])?)
    }

    /// Returns `None` if the peer has hung up.
    pub fn receive<T: DeserializeOwned>(&self) -> Result<Option<(T, Vec<OwnedFd>)>> {
        self.receive_at_most(self.max_bytes)
    }

    pub fn receive_at_most<T: DeserializeOwned>(&self, max_bytes: u32) -> Result<Option<(T, Vec<OwnedFd>)>> {
        let deadline = self.timeout.map(|timeout| Instant::now() + timeout);
        self.set_read_deadline(deadline)?;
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
        self.read_exact(&mut length[read..], deadline).context("the message is cut short")?;
        let length = u32::from_le_bytes(length);
        ensure!(length <= max_bytes, "a message of {length} bytes is over the limit of {max_bytes}");
        let mut bytes = vec![0; length as usize];
        self.read_exact(&mut bytes, deadline).context("the message is cut short")?;
        let (message, rest) = postcard::take_from_bytes(&bytes).ok().context("the message is malformed")?;
        if !self.forwards_log && !rest.is_empty() && log::filter().is_some() {
            postcard::from_bytes::<Vec<Line>>(rest).into_iter().flatten().for_each(log::emit);
        }
        Ok(Some((message, descriptors)))
    }

    fn read_exact(&self, mut rest: &mut [u8], deadline: Option<Instant>) -> io::Result<()> {
        while !rest.is_empty() {
            self.set_read_deadline(deadline)?;
            match (&self.socket).read(rest) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(read) => rest = &mut rest[read..],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// A socket's timeout is for one read, so a slow peer could restart it with each byte.
    fn set_read_deadline(&self, deadline: Option<Instant>) -> io::Result<()> {
        match deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
            None => Ok(()),
            Some(Duration::ZERO) => Err(io::ErrorKind::TimedOut.into()),
            left => self.socket.set_read_timeout(left),
        }
    }
}

impl AsRawFd for MessageSocket {
    fn as_raw_fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }
}

impl AsFd for MessageSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tracing::Level;

    /// The log's state belongs to the process, so one test has all that depends on it.
    #[test]
    fn log_lines_go_only_from_the_serving_end_to_its_peer() {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let (server, client) = (MessageSocket::new(ours, 1000).forwarding_log(), MessageSocket::new(theirs, 1000));
        log::install(log::Filter::new().with_default(Level::INFO));
        log::queue_lines();
        tracing::info!(number = 7, "for the peer");
        tracing::debug!("filtered out");
        tracing::info!(target: log::AUDIT, "for the administrator");
        server.send(&1u8, &[]).unwrap();
        assert!(log::take_queued().is_empty());
        assert_eq!(client.receive::<u8>().unwrap().unwrap().0, 1);
        let lines = log::take_queued();
        assert!(lines.len() == 1 && lines[0].printed().ends_with(": for the peer number=7\n"));

        client.send(&(2u8, lines), &[]).unwrap();
        assert_eq!(server.receive::<u8>().unwrap().unwrap().0, 2);
        assert!(log::take_queued().is_empty());
    }
}
