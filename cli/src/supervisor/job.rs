//! Starts the job as it would start without rtrace, once the recorder has attached to it.

#![allow(unsafe_code)]

use super::signals::InheritedSignals;
use crate::sudo::SudoUser;
use anyhow::{Result, ensure};
use nix::unistd::{AccessFlags, Gid, Pid, Uid, eaccess};
use rtrace_recorder::Preload;
use std::{
    env,
    ffi::{OsStr, OsString},
    io::{self, ErrorKind},
    os::unix::{ffi::OsStrExt, fs::MetadataExt, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
};

#[derive(Debug, thiserror::Error)]
#[error("cannot run {}: {}", self.program.display(), self.advice())]
pub struct NotStarted {
    program: OsString,
    cause: io::Error,
}

impl NotStarted {
    /// The exit status that a shell gives in this case.
    pub fn status(&self) -> u8 {
        if self.cause.kind() == ErrorKind::NotFound { 127 } else { 126 }
    }

    fn advice(&self) -> String {
        match self.cause.kind() {
            ErrorKind::NotFound if env::var_os("SUDO_UID").is_some() => {
                "not found; sudo has a PATH of its own, so give the full path, or use \
                 `sudo -E env PATH=\"$PATH\" rtrace`"
                    .into()
            }
            ErrorKind::NotFound => "it, or its interpreter, was not found; check the spelling and PATH".into(),
            ErrorKind::PermissionDenied => "permission denied; make it executable with `chmod +x`".into(),
            _ => self.cause.to_string(),
        }
    }
}

/// Looks the program up on the `PATH`, to catch a mistyped command before `--force` has cost an earlier recording.
pub fn find(program: &OsStr) -> Result<PathBuf, NotStarted> {
    let path = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    let candidates: Vec<PathBuf> = match program.as_bytes().contains(&b'/') {
        true => vec![program.into()],
        false => env::split_paths(&path).map(|folder| folder.join(program)).collect(),
    };
    let cause =
        match candidates.iter().find(|candidate| candidate.is_file() && eaccess(*candidate, AccessFlags::X_OK).is_ok())
        {
            Some(candidate) => return Ok(candidate.clone()),
            None if candidates.iter().any(|candidate| candidate.is_file()) => ErrorKind::PermissionDenied,
            None => ErrorKind::NotFound,
        };
    Err(NotStarted { program: program.into(), cause: cause.into() })
}

/// The daemon would detach from such a program before its first instruction.
pub fn refuse_setuid(program: &Path) -> Result<()> {
    let file = program.metadata()?;
    let changes_user = file.mode() & libc::S_ISUID != 0 && file.uid() != Uid::current().as_raw();
    let changes_group = file.mode() & libc::S_ISGID != 0 && file.gid() != Gid::current().as_raw();
    ensure!(
        Uid::current().is_root() || !(changes_user || changes_group),
        "{} is a setuid or setgid program, which only root may trace",
        program.display()
    );
    Ok(())
}

/// The job's command, with the environment that it would have without `sudo`.
pub fn command(words: &[OsString], user: Option<&SudoUser>, preload: Option<&Preload>) -> Command {
    let mut job = Command::new(&words[0]);
    job.args(&words[1..]);
    user.inspect(|user| user.restore_environment(&mut job));
    preload.inspect(|preload| preload.apply(&mut job));
    job
}

/// The job's process runs `wait` between fork and exec.
pub fn start(
    mut job: Command,
    inherited: InheritedSignals,
    mut wait: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
) -> Result<Pid, NotStarted> {
    let prepare =
        move || wait().map_err(|_| io::Error::from_raw_os_error(libc::ECANCELED)).and_then(|()| inherited.restore());
    // SAFETY: this process has one thread, so its forked child is not limited to async-signal-safe calls.
    let child = unsafe { job.pre_exec(prepare) }
        .spawn()
        .map_err(|cause| NotStarted { program: job.get_program().into(), cause })?;
    tracing::info!(pid = child.id(), program = ?job.get_program(), "started the job");
    Ok(Pid::from_raw(child.id().cast_signed()))
}
