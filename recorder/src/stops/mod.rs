//! Does what is needed for the threads that the helper holds.

mod notices;
mod orders;

use crate::{
    helper::LOST,
    journal::{Journal, now},
    orders::Orders,
    placement::Placer,
};
use anyhow::{Context, Result};
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    unistd::Pid,
};
use rtrace_daemon::{
    Wire,
    protocol::{Event, Request},
};
use rtrace_probes::layout::Notice;
use rtrace_spool::Metadata;
use std::os::fd::{AsFd, BorrowedFd};
use zerocopy::FromBytes;

pub struct StopHandler<'a> {
    pub placer: Placer<'a>,
    pub journal: &'a Journal,
    /// The job was launched, and may leave processes behind that are about to end.
    is_launch: bool,
    is_stopping: bool,
}

impl<'a> StopHandler<'a> {
    pub fn new(placer: Placer<'a>, journal: &'a Journal, is_launch: bool) -> Self {
        Self { placer, journal, is_launch, is_stopping: false }
    }

    /// Serves the job until `stop` can be read, or until an attached job has ended.
    pub fn run(&mut self, events: &Wire, orders: &Orders, stop: BorrowedFd<'_>) -> Result<()> {
        loop {
            let mut all = [events.as_fd(), orders.as_fd(), stop].map(|source| PollFd::new(source, PollFlags::POLLIN));
            match poll(&mut all[..if self.is_stopping { 2 } else { 3 }], PollTimeout::NONE) {
                Err(Errno::EINTR) => continue,
                outcome => outcome?,
            };
            let [has_event, has_order, is_over] = all.map(|source| source.any().unwrap_or(true));
            if is_over {
                self.stop(self.is_launch);
            }
            if has_order {
                orders.take().into_iter().try_for_each(|order| self.carry_out(order))?;
            }
            if has_event {
                let (event, _) = events.receive()?.context(LOST)?;
                let is_last = matches!(event, Event::Finished);
                self.serve(event);
                self.send(&Request::Done);
                if is_last {
                    return Ok(());
                }
            }
        }
    }

    pub fn send(&self, request: &Request) {
        self.placer.control.0.send(request);
    }

    fn stop(&mut self, lingers: bool) {
        if !std::mem::replace(&mut self.is_stopping, true) {
            self.send(&Request::Stop { lingers });
        }
    }

    fn serve(&mut self, event: Event) {
        match event {
            Event::Forked { parent, child } => {
                let outcome = self.placer.inherit(Pid::from_raw(parent), Pid::from_raw(child));
                self.report(Pid::from_raw(child), outcome);
            }
            Event::Threaded { pid } => {
                let outcome = self.placer.functions.follow_joins(Pid::from_raw(pid));
                self.report(Pid::from_raw(pid), outcome);
            }
            Event::Executed { pid } => self.executed(Pid::from_raw(pid), true),
            Event::Notice { tid, notice } => match (tid, Notice::read_from_bytes(&notice)) {
                (Some(tid), Ok(notice)) => self.attend(Pid::from_raw(tid), &notice),
                (None, Ok(notice)) => self.attend_late(&notice),
                (_, Err(_)) => {}
            },
            Event::Handling { pid } => self.fear_returns(Pid::from_raw(pid)),
            Event::Ended { pid } => self.placer.forget(Pid::from_raw(pid)),
            Event::Left { pid, why } => {
                self.placer.forget(Pid::from_raw(pid));
                self.journal.state(&Metadata::Left { pid: pid.cast_unsigned(), time: now() });
                self.journal.warn(format!("process {pid} went on untraced, since {why}"));
            }
            Event::Empty if !self.is_launch => self.stop(false),
            Event::Empty | Event::Finished => {}
        }
    }

    pub fn report<T>(&self, pid: Pid, outcome: Result<T>) -> Option<T> {
        outcome
            .map_err(|error| {
                self.journal.warn_of_missing_calls(format!("calls of process {pid} may be missing: {error:#}"))
            })
            .ok()
    }
}
