//! The user who called `sudo`. The job runs as that user, and the output belongs to them.

use anyhow::{Context, Result};
use nix::unistd::{Gid, Uid, User, getgrouplist, setegid, seteuid, setgroups, setresgid, setresuid};
use std::{env, ffi::CString, os::unix::process::CommandExt, path::PathBuf, process::Command};

#[derive(Clone)]
pub struct SudoUser {
    uid: Uid,
    gid: Gid,
    account: Option<User>,
}

impl SudoUser {
    /// Returns `None` unless this process is root through `sudo`.
    pub fn find() -> Result<Option<Self>> {
        let id = |name| env::var(name).ok()?.parse().ok();
        let Some((uid, gid)) =
            id("SUDO_UID").zip(id("SUDO_GID")).filter(|&(uid, _)| uid != 0 && Uid::current().is_root())
        else {
            return Ok(None);
        };
        let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
        Ok(Some(Self { uid, gid, account: User::from_uid(uid).context("cannot look up the user who called sudo")? }))
    }

    fn set_groups(&self) -> Result<()> {
        let name = self.account.as_ref().map(|account| CString::new(account.name.as_str())).transpose()?;
        Ok(setgroups(&name.map_or(Ok(vec![self.gid]), |name| getgrouplist(&name, self.gid))?)?)
    }

    /// Runs `work` with the user's access to files, or with this process's own for `None`.
    pub fn act_as<T>(user: Option<&Self>, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some(user) = user else { return work() };
        let group = Gid::effective();
        user.set_groups()?;
        setegid(user.gid)?;
        seteuid(user.uid)?;
        let outcome = work();
        seteuid(Uid::current())?;
        setegid(group)?;
        outcome
    }

    /// Becomes the user for good.
    pub fn drop_root(&self) -> Result<()> {
        self.set_groups()?;
        setresgid(self.gid, self.gid, self.gid)?;
        Ok(setresuid(self.uid, self.uid, self.uid)?)
    }

    /// The command gets only the user's primary group.
    pub fn run_as(&self, command: &mut Command) {
        command.uid(self.uid.as_raw()).gid(self.gid.as_raw());
    }

    /// The user's home folder, or this process's own for `None`.
    pub fn home(user: Option<&Self>) -> Option<PathBuf> {
        user.map_or_else(env::home_dir, |user| Some(user.account.as_ref()?.dir.clone()))
    }

    /// Resets the variables that `sudo` has changed to root's.
    pub fn restore_environment(&self, job: &mut Command) {
        if let Some(account) = &self.account {
            job.env("HOME", &account.dir).env("USER", &account.name).env("LOGNAME", &account.name);
        }
    }
}
