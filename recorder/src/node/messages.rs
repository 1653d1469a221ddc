//! The messages on the control socket, between a rank's supervisor and the node agent.

use nix::{
    sys::socket::{getsockopt, sockopt::PeerCredentials},
    unistd::Uid,
};
use serde::{Deserialize, Serialize};
use std::os::unix::net::UnixStream;

pub const MAX_MESSAGE_BYTES: u32 = 1 << 20;

/// The agent's first message is a `Result<Greeting, String>`. If the agent has a mount namespace of its own, the
/// message carries descriptors of that namespace and of its root folder.
#[derive(Serialize, Deserialize)]
pub struct Greeting {
    /// Where the in-process probes find the recorder, if the rank is to have them.
    pub preload_address: Option<String>,
    /// Why the recording has to do without eBPF.
    pub why_no_ebpf: Option<String>,
}

/// Each message carries the rank's stderr. The agent answers with an `Answer`, or hangs up on a rank that need not
/// wait.
#[derive(Serialize, Deserialize)]
pub enum RankMessage {
    /// The rank's process exists, and starts its program when the answer comes.
    Starting {
        pid: u32,
    },
    Ended {
        has_failed: bool,
    },
}

pub type Answer = Result<(), String>;

/// An abstract socket has no permissions, so both ends check who the other is.
pub fn is_same_user(socket: &UnixStream) -> bool {
    getsockopt(socket, PeerCredentials).is_ok_and(|peer| peer.uid() == Uid::effective().as_raw())
}
