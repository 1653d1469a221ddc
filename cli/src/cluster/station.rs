//! The recorder that a host's ranks share. The first to come starts it, and the last to end waits for it.
#![allow(unsafe_code)]

use super::{place::Place, spools};
use crate::{
    arguments::Exec,
    folder::{Folder, file_name},
    run, switch, tell,
    text::quoted,
};
use anyhow::{Context, Result, ensure};
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sched::{CpuSet, sched_setaffinity},
    sys::{
        eventfd::EventFd,
        socket::{getsockopt, sockopt::PeerCredentials},
    },
    unistd::{ForkResult, Pid, Uid, dup2_stderr, fork},
};
use rtrace_daemon::Wire;
use rtrace_recorder::{Job, Options, Recorder, Remote};
use serde::{Deserialize, Serialize};
use std::{
    fs::{self, File},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    os::{
        fd::{AsFd, OwnedFd},
        linux::net::SocketAddrExt,
        unix::{
            fs::MetadataExt,
            net::{SocketAddr, UnixListener, UnixStream},
        },
    },
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

/// After the last rank has ended, those that have not come yet are given so many milliseconds.
const LATECOMERS: u16 = 5000;
const MAX_MESSAGE_BYTES: u32 = 1 << 20;

/// It comes with the recorder's mount namespace and root, if that has its own.
#[derive(Serialize, Deserialize)]
pub struct Welcome {
    /// Of the in-process probes.
    pub address: Option<String>,
    pub lack: Option<String>,
}

/// Each is answered with a `Result<(), String>`.
#[derive(Serialize, Deserialize)]
pub enum Word {
    Start {
        pid: u32,
    },
    /// It comes with the rank's stderr.
    Ended {
        has_failed: bool,
    },
}

fn is_own(socket: &UnixStream) -> bool {
    getsockopt(socket, PeerCredentials).is_ok_and(|peer| peer.uid() == Uid::effective().as_raw())
}

/// The calling process must have one thread.
pub fn join(arguments: &Exec, folder: &Path, place: &Place) -> Result<(Wire, Welcome, Vec<OwnedFd>)> {
    // Ranks in different containers cannot share a recorder.
    let worlds = ["/proc/self/ns/pid", "/proc/self/ns/mnt", "/"]
        .map(|path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino())));
    let key = (Uid::effective().as_raw(), &place.job, &place.host, std::path::absolute(folder)?, worlds);
    let address = SocketAddr::from_abstract_name(format!(
        "rtrace/host/{:x}",
        BuildHasherDefault::<DefaultHasher>::new().hash_one(key)
    ))?;
    // One that is just ending hangs up, and then the address is free again.
    for _ in 0..200 {
        let (listener, socket) = (UnixListener::bind_addr(&address), UnixStream::connect_addr(&address));
        if let Ok(listener) = listener {
            // SAFETY: this process has one thread.
            if let ForkResult::Child = unsafe { fork() }.context("cannot start the recorder")? {
                _ = rtrace_daemon::detach(listener.as_fd(), c"rt-recorder")
                    .map(|()| serve(listener, arguments, folder, place));
                // SAFETY: it ends the process, and runs nothing of the parent's.
                unsafe { libc::_exit(0) }
            }
        }
        if let Ok(socket) = socket {
            ensure!(
                is_own(&socket),
                "another user's process has taken the address of this job's recorder; start the job again"
            );
            let line = Wire::new(socket, MAX_MESSAGE_BYTES);
            if let Some((welcome, mounts)) = line.receive::<Result<Welcome, String>>()? {
                return Ok((line, welcome.map_err(anyhow::Error::msg)?, mounts));
            }
        }
        thread::sleep(Duration::from_millis(10));
    }
    anyhow::bail!("the host's recorder does not answer; run `rtrace doctor` there")
}

struct Station {
    recorder: Recorder,
    folder: Folder,
    local: Option<PathBuf>,
    spool: File,
    mounts: Vec<File>,
}

impl Station {
    fn open(arguments: &Exec, folder: &Path, place: &Place) -> Result<Self> {
        // The kernel keeps it to the processors that the job may use.
        let mut all = CpuSet::new();
        (0..CpuSet::count()).try_for_each(|cpu| all.set(cpu))?;
        _ = sched_setaffinity(Pid::from_raw(0), &all);
        let mut recorder = Recorder::prepare(Options {
            membership: Some(place.membership(folder)),
            ..run::options(&arguments.run, None)?
        })?;
        let mounts =
            if recorder.isolate_mounts() { vec![File::open("/proc/self/ns/mnt")?, File::open("/")?] } else { vec![] };
        arguments.spool_dir.iter().try_for_each(|local| {
            fs::create_dir_all(local).with_context(|| format!("cannot write to {} (--spool-dir)", local.display()))
        })?;
        let folder = place.create_spool(folder, arguments.run.tracing.archive.force)?;
        let local = arguments.spool_dir.as_ref().map(|local| local.join(&*file_name(&folder.spools[0])));
        let local = local.filter(|local| local.canonicalize().ok() != folder.spools[0].canonicalize().ok());
        switch::listen(&folder.spool_writer()?, recorder.remote());
        let spool =
            local.as_ref().map_or_else(|| folder.spool_writer(), File::create).context("cannot write the spool")?;
        Ok(Self { recorder, folder, local, spool, mounts })
    }
}

fn serve(listener: UnixListener, arguments: &Exec, path: &Path, place: &Place) -> Result<()> {
    let Station { recorder, folder, local, spool, mounts } = match Station::open(arguments, path, place) {
        Ok(station) => station,
        Err(error) => return Wire::new(listener.accept()?.0, 0).send(&Err::<Welcome, _>(format!("{error:#}")), &[]),
    };
    let (welcome, remote, stop) =
        (Welcome { address: recorder.address(), lack: run::lack(&recorder) }, recorder.remote(), EventFd::new()?);
    let (recording, attended) = thread::scope(|scope| {
        let desk = scope.spawn(|| {
            let attended = attend(listener, &welcome, &mounts, &remote, place.neighbours);
            remote.restate(place.membership(path));
            _ = stop.write(1);
            attended
        });
        (recorder.record(&Job::Coming, spool, || (), stop.as_fd()), rtrace_daemon::join(desk))
    });
    let (ranks, last) = attended?;
    if let Some(failure) = recording.map_or_else(|error| Some(format!("{error:#}")), |recording| recording.failure) {
        tell(format_args!("the recording on {} ended early: {failure}", place.host));
    }
    let finish = || {
        spools::close(folder, local.as_deref(), ranks)?;
        if !arguments.no_assemble && !place.merge_if_last(path, arguments.run.tracing.archive)? && place.rank < ranks {
            let when = match place.size {
                Some(_) => "the last host to finish writes the archive; if none does",
                None => "the launcher does not say how many ranks there are; when the job has ended",
            };
            tell(format_args!("{when}, run `rtrace merge {}`", quoted(path)));
        }
        anyhow::Ok(())
    };
    let outcome = finish().map_err(|error| format!("{error:#}"));
    last.map_or(Ok(()), |line| line.send(&outcome, &[]))
}

/// Returns the number of ranks when all have ended, and the line to the last, whose stderr this process has by then.
fn attend(
    listener: UnixListener,
    welcome: &Welcome,
    mounts: &[File],
    remote: &Remote,
    expected: u32,
) -> Result<(u32, Option<Wire>)> {
    let (mut lines, mut last, mut ranks, mut has_failed) = (Vec::<Wire>::new(), None::<(Wire, Vec<OwnedFd>)>, 0, false);
    loop {
        let sources = lines.iter().map(AsFd::as_fd).chain([listener.as_fd()]);
        let mut all: Vec<_> = sources.map(|source| PollFd::new(source, PollFlags::POLLIN)).collect();
        // A launcher must hear of a failure at once, to end the other ranks.
        let timeout = if has_failed || ranks >= expected { PollTimeout::ZERO } else { LATECOMERS.into() };
        match poll(&mut all, if lines.is_empty() { timeout } else { PollTimeout::NONE }) {
            Err(Errno::EINTR) => continue,
            outcome => outcome?,
        };
        match all.iter().position(|source| source.any().unwrap_or(true)) {
            None => break,
            Some(nth) if nth == lines.len() => {
                let socket =
                    Some(listener.accept()?.0).filter(is_own).map(|socket| Wire::new(socket, MAX_MESSAGE_BYTES));
                let mounts: Vec<_> = mounts.iter().map(AsFd::as_fd).collect();
                lines.extend(socket.filter(|line| line.send(&Ok::<_, String>(welcome), &mounts).is_ok()));
                last.take_if(|_| !lines.is_empty());
            }
            Some(nth) => match lines[nth].receive() {
                Ok(Some((Word::Start { pid }, _))) => {
                    remote.admit(Pid::from_raw(pid.cast_signed()));
                    ranks += 1;
                    _ = lines[nth].send(&Ok::<(), String>(()), &[]);
                }
                Ok(Some((Word::Ended { has_failed: own }, stderr))) => {
                    has_failed |= own;
                    last = Some((lines.remove(nth), stderr)).filter(|_| lines.is_empty());
                }
                _ => (has_failed, _) = (true, lines.remove(nth)),
            },
        }
    }
    last.iter().flat_map(|(_, stderr)| stderr).try_for_each(dup2_stderr)?;
    Ok((ranks, last.map(|(line, _)| line)))
}
