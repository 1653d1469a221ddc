//! The main thread's loop: it waits for the helper's events, for commands, for the next sample and for the end.

use crate::{
    async_io,
    attach::attach,
    clock::now,
    commands::{Command, Commands, PatchRequest},
    context::SessionContext,
    fast::ControlBlock,
    helper::HELPER_LOST,
    options::Job,
    placement::FunctionProbes,
    sources::Sources,
    stops::StopHandler,
};
use anyhow::{Context, Result};
use rtrace_daemon::{
    MessageSocket,
    protocol::{Event, Request},
};
use rtrace_spool::Metadata;
use std::{
    future::pending,
    io,
    os::fd::{AsFd, BorrowedFd},
    time::Instant,
};
use tokio::{io::unix::AsyncFd, runtime::Runtime, select, time::sleep_until};
use tracing::info;

/// The parts of a recording that exist only with eBPF.
pub struct Tracer<'h, 'a> {
    pub handler: &'h mut StopHandler<'a>,
    /// The socket on which the helper sends its events.
    pub events: &'h MessageSocket,
    /// The job was launched, and not attached to.
    pub is_launch: bool,
}

/// How the recording of a job went.
pub struct Ending {
    /// An error ended the recording early.
    pub outcome: Result<()>,
    pub stopped_at: u64,
    /// When the spool reached its limit.
    pub full_at: Option<u64>,
}

pub struct EventLoop<'a> {
    runtime: Runtime,
    commands: Commands,
    /// Becomes readable when the recording is to end.
    stop: BorrowedFd<'a>,
    state: State<'a>,
}

struct State<'a> {
    context: SessionContext<'a>,
    sources: &'a Sources,
    /// Set if the job has the in-process probes.
    control_block: Option<&'a ControlBlock>,
    /// Without eBPF, the probes on functions. Otherwise the tracer has them.
    functions: Option<FunctionProbes<'a>>,
    is_paused: bool,
    is_stopping: bool,
    stopped_at: Option<u64>,
    full_at: Option<u64>,
}

impl<'a> EventLoop<'a> {
    pub fn new(
        context: SessionContext<'a>,
        sources: &'a Sources,
        control_block: Option<&'a ControlBlock>,
        commands: Commands,
        stop: BorrowedFd<'a>,
    ) -> io::Result<Self> {
        let is_paused = context.options.starts_paused;
        let state = State {
            context,
            sources,
            control_block,
            functions: None,
            is_paused,
            is_stopping: false,
            stopped_at: None,
            full_at: None,
        };
        Ok(Self { runtime: async_io::runtime()?, commands, stop, state })
    }

    /// Answers the preloaded library before the loop runs. Other commands wait for the loop.
    pub fn answer_waiting_requests(&mut self, functions: &mut FunctionProbes<'_>) {
        for _ in 0..self.commands.len() {
            match self.commands.try_recv() {
                Ok(Command::Patch(PatchRequest { pid, request, reply })) => reply(functions.answer(pid, &request)),
                Ok(command) => self.state.context.remote.send(command),
                Err(_) => break,
            }
        }
    }

    /// Runs without eBPF, until the recording is stopped.
    pub fn run_alone(mut self, functions: FunctionProbes<'a>) -> Ending {
        self.state.functions = Some(functions);
        self.run(None)
    }

    /// Runs until the recording is stopped, or until an attached job has ended.
    pub fn run(self, tracer: Option<Tracer<'_, '_>>) -> Ending {
        let Self { runtime, mut commands, stop, mut state } = self;
        let outcome = runtime.block_on(async {
            let outcome = state.serve(tracer, &mut commands, stop).await;
            // Dropping a command unblocks its sender.
            commands.close();
            while let Some(command) = commands.recv().await {
                if let Command::WriteMetadata(metadata) = command {
                    state.context.spool.write_metadata(&metadata);
                }
            }
            outcome
        });
        Ending { outcome, stopped_at: state.stopped_at.unwrap_or_else(now), full_at: state.full_at }
    }
}

impl State<'_> {
    async fn serve(
        &mut self,
        mut tracer: Option<Tracer<'_, '_>>,
        commands: &mut Commands,
        stop: BorrowedFd<'_>,
    ) -> Result<()> {
        let stop = async_io::watch_borrowed(stop)?;
        let events =
            tracer.as_ref().map(|&Tracer { events, .. }| async_io::watch_borrowed(events.as_fd())).transpose()?;
        // With eBPF the loop goes on after a stop, until the helper has sent its last event.
        while !self.is_stopping || tracer.is_some() {
            let next_sample = self.sources.next_sample().filter(|_| !self.is_paused && !self.is_stopping);
            select! {
                biased;
                Some(command) = commands.recv() => self.execute(command, tracer.as_mut())?,
                _ = stop.readable(), if !self.is_stopping => self.stop(tracer.as_ref(), true),
                () = sleep_until_some(next_sample) => self.sample(tracer.as_ref()),
                ready = next_event(events.as_ref()) => {
                    ready?;
                    if let Some(tracer) = &mut tracer && self.handle_event(tracer)? {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    /// Returns whether this was the helper's last event.
    fn handle_event(&mut self, tracer: &mut Tracer<'_, '_>) -> Result<bool> {
        let (event, _) = tracer.events.receive()?.context(HELPER_LOST)?;
        let is_last = matches!(event, Event::Finished);
        if matches!(event, Event::Empty) && !tracer.is_launch {
            self.stop(Some(tracer), false);
        }
        if is_last {
            self.stopped_at = Some(now());
            tracer.handler.placer.functions.restore_code();
        }
        tracer.handler.handle(event);
        tracer.handler.helper.send(&Request::Done);
        Ok(is_last)
    }

    fn execute(&mut self, command: Command, tracer: Option<&mut Tracer<'_, '_>>) -> Result<()> {
        let spool = self.context.spool;
        if let Command::Admit { pid, .. } = command {
            _ = self.context.roots.send(pid);
        }
        match (command, tracer) {
            (Command::DropFunctions(ids), tracer) => {
                self.control_block.inspect(|control_block| control_block.drop_functions(&ids));
                let outcome = match tracer {
                    Some(tracer) => tracer.handler.placer.functions.drop_functions(&ids),
                    None => self.functions.as_mut().map_or(Ok(()), |functions| functions.drop_functions(&ids)),
                };
                outcome.unwrap_or_else(|error| spool.warn(format!("functions are missing from here on: {error:#}")));
            }
            (Command::Patch(PatchRequest { pid, request, reply }), tracer) if !self.is_stopping => {
                let start = now();
                let answer = match tracer {
                    Some(tracer) => Some(tracer.handler.placer.functions.answer(pid, &request)),
                    None => self.functions.as_mut().map(|functions| functions.answer(pid, &request)),
                };
                self.context.stalls.add(pid, now() - start);
                answer.map(reply);
            }
            (Command::Admit { pid, done }, Some(tracer)) if !self.is_stopping => {
                let outcome = attach(tracer.handler, &Job::Launched(pid));
                tracer.handler.or_warn(pid, outcome);
                _ = done.send(());
            }
            (Command::Patch(_) | Command::Admit { .. }, _) => {}
            (Command::Switch { on, done }, tracer) => {
                self.switch(on, tracer.as_deref())?;
                _ = done.send(());
            }
            (Command::WriteMetadata(metadata), _) => spool.write_metadata(&metadata),
            (Command::Process(pid, event), _) => self.sources.process_event(pid, event, spool),
            (Command::Stop, tracer) => self.stop(tracer.as_deref(), false),
        }
        Ok(())
    }

    fn switch(&mut self, on: bool, tracer: Option<&Tracer<'_, '_>>) -> Result<()> {
        info!("{} the recording", if on { "resuming" } else { "pausing" });
        let (spool, before) = (self.context.spool, now());
        if let Some(tracer) = tracer {
            tracer.handler.helper.call(&Request::Switch { is_paused: !on, time: before })?;
        }
        self.control_block.inspect(|control_block| control_block.switch(before, on));
        // The pause is made to begin late and end early, so that no recorded event falls inside it.
        spool.write_metadata(&Metadata::Switched { time: if on { before } else { now() }, on });
        self.is_paused = !on;
        if self.is_paused {
            self.sources.pause(spool);
        } else {
            self.sources.resume();
        }
        Ok(())
    }

    /// Samples bypass the drains, so the spool's limit is checked here.
    fn sample(&mut self, tracer: Option<&Tracer<'_, '_>>) {
        if self.context.spool.free_bytes() == 0 {
            self.full_at = Some(now());
            self.stop(tracer, false);
        } else {
            self.sources.sample(self.context.spool);
        }
    }

    /// A launched job that has ended may leave processes that are about to end too. With `may_linger` the helper waits
    /// a moment for them.
    fn stop(&mut self, tracer: Option<&Tracer<'_, '_>>, may_linger: bool) {
        if !std::mem::replace(&mut self.is_stopping, true) {
            info!("stopping the recording");
            if let Some(tracer) = tracer {
                if let Some(control_block) = self.control_block.filter(|_| !tracer.is_launch) {
                    let time = now();
                    control_block.stop();
                    self.context.spool.write_metadata(&Metadata::Stopping { time });
                }
                tracer.handler.helper.send(&Request::Stop { lingers: may_linger && tracer.is_launch });
            }
        }
    }
}

/// Waits until the helper has sent an event or has gone. Without a helper it waits forever.
async fn next_event(events: Option<&AsyncFd<BorrowedFd<'_>>>) -> io::Result<()> {
    let Some(events) = events else { return pending().await };
    // The helper sends its next event only after `Request::Done`, so each event makes the socket readable anew.
    events.readable().await?.clear_ready();
    Ok(())
}

async fn sleep_until_some(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline.into()).await,
        None => pending().await,
    }
}
