//! Call-stack samples. This source only tells the sampler, in `crate::sampling`, which processes the job has.

use super::source::Source;
use crate::{context::SessionContext, process::ProcessEvent, sampling::Sampler, spool::SpoolWriter};
use nix::unistd::Pid;
use rtrace_daemon::protocol::Opened;

#[derive(Default)]
pub struct Samples(Sampler);

impl Source for Samples {
    fn begin(&mut self, context: SessionContext<'_>, _: Option<&Opened>) {
        self.0 = context.sampler.clone();
    }

    fn process_event(&mut self, pid: Pid, event: ProcessEvent, _: &SpoolWriter) {
        self.0.process_event(pid, event);
    }

    fn pause(&mut self, _: &SpoolWriter) {
        self.0.switch(false);
    }

    fn resume(&mut self) {
        self.0.switch(true);
    }
}
