//! Messages with descriptors on a Unix socket. Each has its length in front.

use anyhow::{Context, Result, ensure};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use serde::{Serialize, de::DeserializeOwned};
use std::{
    io::{IoSlice, IoSliceMut, Read, Write},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
};

/// The kernel's limit for one message.
const MAX_DESCRIPTORS: usize = 253;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));

pub struct Wire {
    socket: UnixStream,
    max_bytes: u32,
}

impl Wire {
    /// A message that arrives may have `max_bytes`.
    pub fn new(socket: UnixStream, max_bytes: u32) -> Self {
        Self { socket, max_bytes }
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
        (&self.socket).read_exact(&mut length[read..]).context("the message is cut short")?;
        let length = u32::from_le_bytes(length);
        ensure!(length <= self.max_bytes, "a message of {length} bytes is over the limit of {}", self.max_bytes);
        let mut bytes = vec![0; length as usize];
        (&self.socket).read_exact(&mut bytes).context("the message is cut short")?;
        Ok(Some((postcard::from_bytes(&bytes).ok().context("the message is malformed")?, descriptors)))
    }
}

impl AsFd for Wire {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
