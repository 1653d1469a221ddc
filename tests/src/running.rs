//! A command that a test has started, in a process group of its own.

use crate::Outcome;
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use std::{
    fs,
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};
use tempfile::NamedTempFile;

/// Only a hang takes this long.
const TIMEOUT: Duration = Duration::from_secs(120);

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT * crate::slowdown(), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Dropping a `Running` kills what is left of its process group.
pub struct Running {
    child: Child,
    /// stdout and stderr. They are files, because a process that outlives the command would keep a pipe open.
    output: [NamedTempFile; 2],
}

impl Running {
    pub(crate) fn start(mut command: Command) -> Self {
        let output = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.stdin(Stdio::null()).stdout(output[0].reopen().unwrap()).stderr(output[1].reopen().unwrap());
        Self { child: command.process_group(0).spawn().unwrap(), output }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    fn text(&self, stream: usize) -> String {
        String::from_utf8_lossy(&fs::read(self.output[stream].path()).unwrap()).into()
    }

    /// What is on stderr so far.
    pub fn messages(&self) -> String {
        self.text(1)
    }

    /// Waits until `text` appears on stdout.
    #[track_caller]
    pub fn await_output(&self, text: &str) -> &Self {
        wait_until(&format!("it prints {text:?}"), || self.text(0).contains(text));
        self
    }

    /// Waits until `text` appears on stderr.
    #[track_caller]
    pub fn await_message(&self, text: &str) -> &Self {
        wait_until(&format!("it says {text:?}"), || self.text(1).contains(text));
        self
    }

    pub fn finish(&mut self) -> Outcome {
        wait_until("it ends", || self.child.try_wait().unwrap().is_some());
        Outcome { code: self.child.wait().unwrap().code(), stdout: self.text(0), stderr: self.text(1) }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = killpg(self.pid(), Signal::SIGKILL);
    }
}
