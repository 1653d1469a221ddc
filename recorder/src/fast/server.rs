//! Runs the two threads that the in-process probes need: one for the control socket and one for the drain.

use super::{
    control_block::ControlBlock,
    control_socket::ControlSocket,
    drain::{self, Drained},
    requests::RequestHandler,
};
use crate::{async_io, context::SessionContext};
use anyhow::{Context, Result};
use nix::unistd::Pid;
use rtrace_daemon::join;
use std::{
    os::fd::OwnedFd,
    sync::{Arc, mpsc::channel},
    thread,
};
use tokio::sync::oneshot;

pub struct Fast {
    socket: ControlSocket,
    control_block: Arc<ControlBlock>,
    /// The map in which the eBPF probes count each thread's hits. `None` without eBPF.
    marks: Option<Arc<OwnedFd>>,
}

impl Fast {
    pub fn new(marks: Option<OwnedFd>) -> Result<Self> {
        let marks = marks.map(Arc::new);
        let open = || {
            anyhow::Ok(Self { socket: ControlSocket::bind()?, control_block: Arc::new(ControlBlock::new()?), marks })
        };
        open().context("cannot prepare the in-process probes")
    }

    pub fn address(&self) -> String {
        self.socket.address()
    }

    pub fn control_block(&self) -> Arc<ControlBlock> {
        self.control_block.clone()
    }

    /// Serves `job` and its descendants while `meanwhile` runs on the calling thread.
    pub fn serve<T>(
        self,
        job: Pid,
        context: SessionContext<'_>,
        meanwhile: impl FnOnce() -> T,
    ) -> Result<(T, Drained)> {
        let runtime = async_io::runtime().context("cannot serve the in-process probes")?;
        let ((stop, stopped), (thread_buffers, arrivals)) = (oneshot::channel(), channel());
        let (socket, control_block, marks) = (self.socket, &self.control_block, self.marks.as_ref());
        thread::scope(|scope| {
            let served = scope.spawn(move || {
                let handler = RequestHandler::new(context, job, control_block, marks, thread_buffers);
                runtime.block_on(socket.serve(handler, stopped))
            });
            let drained = scope.spawn(move || Ok(drain::run(control_block, &arrivals, context)));
            let outcome = meanwhile();
            _ = stop.send(());
            let served = join(served);
            control_block.stop();
            served.and(join(drained)).map(|drained| (outcome, drained))
        })
    }
}
