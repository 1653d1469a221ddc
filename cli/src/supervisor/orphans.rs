//! `--wait-all`: the supervisor becomes the parent of the job's processes whose own parents have ended.

use super::signals;
use anyhow::{Context, Result};
use nix::{sys::prctl::set_child_subreaper, unistd::Pid};
use rtrace_recorder::children_of;

pub struct Orphans {
    /// The supervisor's children that are rtrace's own processes.
    own: Vec<Pid>,
}

impl Orphans {
    /// Call it just before the job starts.
    pub fn adopt() -> Result<Self> {
        set_child_subreaper(true).context("--wait-all cannot adopt the job's processes")?;
        Ok(Self { own: children_of(Pid::this()) })
    }

    /// Reaps the orphans that have ended, as init would, and returns the others.
    pub fn reap(&self, job: Pid) -> Vec<Pid> {
        loop {
            let mut all = children_of(Pid::this());
            all.retain(|child| *child != job && !self.own.contains(child));
            let has_ended =
                |&child: &Pid| signals::poll_child(child).is_ok_and(|it| it.is_some_and(|it| !libc::WIFSTOPPED(it)));
            // One that has ended may have left children of its own since the list was read.
            if all.iter().filter(|child| has_ended(child)).count() == 0 {
                return all;
            }
        }
    }
}
