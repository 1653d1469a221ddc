//! Carries out what other threads want done to the probes.

use super::StopHandler;
use crate::{Job, journal::now, orders::Order};
use anyhow::Result;
use rtrace_daemon::protocol::Request;
use rtrace_spool::Metadata;

impl StopHandler<'_> {
    pub(super) fn carry_out(&mut self, order: Order) -> Result<()> {
        match order {
            Order::DropFunctions(functions) => {
                if let Err(error) = self.placer.functions.drop_functions(&functions) {
                    self.journal.warn(format!("functions are missing from here on: {error:#}"));
                }
            }
            Order::Admit { .. } if self.is_stopping => {}
            Order::Admit { pid, done } => {
                let outcome = crate::attach::attach(self, &Job::Launched(pid));
                self.report(pid, outcome);
                _ = done.send(());
            }
            Order::State(metadata) => self.journal.state(&metadata),
            Order::Stop => self.stop(false),
            Order::Switch { on, done } => {
                let before = now();
                self.placer.control.0.call(&Request::Switch { is_paused: !on, time: before })?;
                // No event that is recorded may seem to lie in the pause.
                self.journal.state(&Metadata::Switched { time: if on { before } else { now() }, on });
                _ = done.send(());
            }
        }
        Ok(())
    }
}
