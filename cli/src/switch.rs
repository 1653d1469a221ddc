//! `rtrace pause` and `rtrace resume`, and the recorder's socket for them.

use crate::{folder::spools_in, tell};
use anyhow::{Result, ensure};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use rtrace_recorder::Remote;
use std::{
    fs::{self, File, Metadata},
    io::{self, Read, Write},
    os::{
        linux::net::SocketAddrExt,
        unix::{
            fs::MetadataExt,
            net::{SocketAddr, UnixListener, UnixStream},
        },
    },
    path::Path,
    process::ExitCode,
    time::Duration,
};

const TIMEOUT: Duration = Duration::from_secs(1);

/// It has no file, so it leaves none behind, and a folder's path may be of any length.
fn address(spool: &Metadata) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("rtrace/{}/{}", spool.dev(), spool.ino()))
}

/// Returns once the switch has taken effect.
pub fn switch(folder: &Path, on: bool) -> Result<ExitCode> {
    let spools = spools_in(folder);
    let connect = |spool| UnixStream::connect_addr(&address(&fs::metadata(spool)?)?);
    let recorders: Vec<_> = spools.iter().flat_map(connect).collect();
    ensure!(
        !recorders.is_empty(),
        "nothing on this host is recording to {}; give the folder of a running `rtrace run` or `attach`",
        folder.display()
    );
    if recorders.len() < spools.len() {
        tell("this switches one host; have the launcher run it on each of the others");
    }
    for mut recorder in recorders {
        let answer = recorder.write_all(&[on.into()]).and_then(|()| recorder.read_exact(&mut [0]));
        ensure!(answer.is_ok(), "the recording in {} has ended, or is another user's", folder.display());
    }
    Ok(ExitCode::SUCCESS)
}

/// Answers root and the spool's owner, on a thread of its own.
pub fn listen(spool: &File, remote: Remote) {
    match bind(spool, remote) {
        Ok(serve) => _ = std::thread::spawn(serve),
        Err(error) => tell(format_args!("`rtrace pause` and `rtrace resume` will not work: {error}")),
    }
}

fn bind(spool: &File, remote: Remote) -> io::Result<impl FnOnce() + Send + use<>> {
    let spool = spool.metadata()?;
    let listener = UnixListener::bind_addr(&address(&spool)?)?;
    let serve = move |mut caller: UnixStream| {
        ensure!([0, spool.uid()].contains(&getsockopt(&caller, PeerCredentials)?.uid()));
        let mut on = [0];
        caller.set_read_timeout(Some(TIMEOUT))?;
        caller.read_exact(&mut on)?;
        remote.switch(on != [0])?;
        Ok(caller.write_all(&on)?)
    };
    // A caller that gets no answer says so itself.
    Ok(move || listener.incoming().flatten().for_each(|caller| _ = serve(caller)))
}
