//! Commands that other threads send to the session's event loop, which owns the probes and the event sources.

use crate::{options::Membership, process::ProcessEvent};
use anyhow::{Context, Result};
use nix::unistd::Pid;
use rtrace_probes::layout::{RecorderReply, RecorderRequest};
use rtrace_spool::Metadata;
use std::sync::mpsc::{self, Sender};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

/// `done` gets a message when the command has taken effect, and is dropped if the recording ends first.
pub enum Command {
    /// Remove the probes of these functions, by id.
    DropFunctions(Vec<u32>),
    /// Resume or pause the recording.
    Switch {
        on: bool,
        done: Sender<()>,
    },
    /// Add a process that is waiting to call `exec`.
    Admit {
        pid: Pid,
        done: Sender<()>,
    },
    Patch(PatchRequest),
    WriteMetadata(Metadata),
    /// Without eBPF, this is how the event sources learn of processes.
    Process(Pid, ProcessEvent),
    /// End the recording, because the spool is full or cannot be written.
    Stop,
}

/// A request from the preloaded library that may lead to patches. Its thread waits for the reply.
pub struct PatchRequest {
    pub pid: Pid,
    pub request: Box<RecorderRequest>,
    pub reply: Box<dyn FnOnce(RecorderReply) + Send>,
}

pub type Commands = UnboundedReceiver<Command>;

/// Controls a running recording from any thread.
#[derive(Clone)]
pub struct Remote(UnboundedSender<Command>);

/// The channel needs no runtime, so it can be created before a `fork`.
pub fn channel() -> (Remote, Commands) {
    let (sender, receiver) = unbounded_channel();
    (Remote(sender), receiver)
}

impl Remote {
    /// Resumes or pauses the recording. Blocks until that has taken effect.
    pub fn switch(&self, on: bool) -> Result<()> {
        let (done, wait) = mpsc::channel();
        self.send(Command::Switch { on, done });
        wait.recv().ok().context("the recording has ended")
    }

    /// Adds a process to a `Job::Ranks`. Blocks until the process may start. If the recording has ended, the process
    /// runs untraced.
    pub fn admit(&self, pid: Pid) {
        let (done, wait) = mpsc::channel();
        self.send(Command::Admit { pid, done });
        _ = wait.recv();
    }

    /// Writes the membership again, for when more of the job's hosts are known than at the start.
    pub fn update_membership(&self, membership: Membership) {
        self.send(Command::WriteMetadata(membership.into()));
    }

    pub(crate) fn drop_functions(&self, functions: Vec<u32>) {
        self.send(Command::DropFunctions(functions));
    }

    pub(crate) fn report_process(&self, pid: Pid, event: ProcessEvent) {
        self.send(Command::Process(pid, event));
    }

    pub(crate) fn patch(&self, request: PatchRequest) {
        self.send(Command::Patch(request));
    }

    pub(crate) fn stop(&self) {
        self.send(Command::Stop);
    }

    /// A command that comes after the end of the recording is dropped.
    pub(crate) fn send(&self, command: Command) {
        _ = self.0.send(command);
    }
}
