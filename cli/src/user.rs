//! The user who called `sudo`, as whom the job runs and the output is written.

use anyhow::{Context, Result};
use nix::unistd::{Gid, Uid, User, getgrouplist, setegid, seteuid, setgroups, setresgid, setresuid};
use std::{env, ffi::CString, path::PathBuf, process::Command};

pub struct Caller {
    uid: Uid,
    gid: Gid,
    account: Option<User>,
}

impl Caller {
    /// `None` unless this is root by way of `sudo`.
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

    fn take_groups(&self) -> Result<()> {
        let name = self.account.as_ref().map(|account| CString::new(account.name.as_str())).transpose()?;
        Ok(setgroups(&name.map_or(Ok(vec![self.gid]), |name| getgrouplist(&name, self.gid))?)?)
    }

    /// Runs `work` with the caller's access to files, if there is a caller.
    pub fn acting<T>(caller: Option<&Self>, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some(caller) = caller else { return work() };
        let group = Gid::effective();
        caller.take_groups()?;
        setegid(caller.gid)?;
        seteuid(caller.uid)?;
        let outcome = work();
        seteuid(Uid::current())?;
        setegid(group)?;
        outcome
    }

    /// Gives up root for good.
    pub fn become_them(&self) -> Result<()> {
        self.take_groups()?;
        setresgid(self.gid, self.gid, self.gid)?;
        Ok(setresuid(self.uid, self.uid, self.uid)?)
    }

    pub fn home(caller: Option<&Self>) -> Option<PathBuf> {
        caller.map_or_else(env::home_dir, |caller| Some(caller.account.as_ref()?.dir.clone()))
    }

    /// `sudo` has set these to root's.
    pub fn restore_environment(&self, job: &mut Command) {
        if let Some(account) = &self.account {
            job.env("HOME", &account.dir).env("USER", &account.name).env("LOGNAME", &account.name);
        }
    }
}
