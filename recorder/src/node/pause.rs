//! The socket through which `rtrace pause` and `rtrace resume` reach a recorder. A request is one byte, which the
//! recorder echoes when the change has taken effect.

use crate::Remote;
use anyhow::{Result, ensure};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::{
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

const REQUEST_TIMEOUT: Duration = Duration::from_secs(1);

/// The address is abstract, so it leaves no file behind, and the folder's path may have any length.
fn address(spool: &fs::Metadata) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("rtrace/{}/{}", spool.dev(), spool.ino()))
}

/// A connection to the recorder of one spool.
pub struct Switch(UnixStream);

impl Switch {
    /// Fails unless a recorder on this host is writing the spool.
    pub fn connect(spool: &Path) -> io::Result<Self> {
        UnixStream::connect_addr(&address(&fs::metadata(spool)?)?).map(Self)
    }

    /// Returns when the change has taken effect.
    pub fn set(mut self, is_recording: bool) -> io::Result<()> {
        self.0.write_all(&[is_recording.into()]).and_then(|()| self.0.read_exact(&mut [0]))
    }
}

/// Answers root and the spool's owner, on a thread of its own.
pub fn listen(spool: &File, remote: Remote) -> io::Result<()> {
    let spool = spool.metadata()?;
    let listener = UnixListener::bind_addr(&address(&spool)?)?;
    thread::spawn(move || {
        for caller in listener.incoming().flatten() {
            // A caller that gets no answer tells its user so.
            if let Err(error) = answer(caller, spool.uid(), &remote) {
                debug!(%error, "did not pause or resume the recording");
            }
        }
    });
    Ok(())
}

fn answer(mut caller: UnixStream, owner: u32, remote: &Remote) -> Result<()> {
    ensure!([0, owner].contains(&getsockopt(&caller, PeerCredentials)?.uid()), "the caller is another user");
    let mut request = [0];
    caller.set_read_timeout(Some(REQUEST_TIMEOUT))?;
    caller.read_exact(&mut request)?;
    let is_recording = request != [0];
    remote.switch(is_recording)?;
    info!(is_recording, "switched the recording");
    Ok(caller.write_all(&request)?)
}
