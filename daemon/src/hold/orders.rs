//! Carries out what other threads want done to the probes.

use super::Holder;
use crate::{Job, journal::now, orders::Order};
use anyhow::Result;
use rtrace_keeper::protocol::Request;
use rtrace_spool::Fact;

impl Holder<'_> {
    pub(super) fn carry_out(&mut self, order: Order) -> Result<()> {
        match order {
            Order::DropFunctions(functions) => {
                if let Err(error) = self.attacher.functions.drop_functions(&functions) {
                    self.journal.warn(format!("functions are missing from here on: {error:#}"));
                }
            }
            Order::Admit { .. } if self.is_stopping => {}
            Order::Admit { pid, done } => {
                let outcome = crate::adopt::adopt(self, &Job::Launched(pid));
                self.report(pid, outcome);
                _ = done.send(());
            }
            Order::State(fact) => self.journal.state(&fact),
            Order::Stop => self.stop(false),
            Order::Switch { on, done } => {
                let before = now();
                self.attacher.control.0.call(&Request::Switch { is_paused: !on, time: before })?;
                // No event that is recorded may seem to lie in the pause.
                self.journal.state(&Fact::Switched { time: if on { before } else { now() }, on });
                _ = done.send(());
            }
        }
        Ok(())
    }
}
