//! What the placement of probes on functions has access to. Unlike that of MPI's probes, it also works without eBPF.

use crate::{
    context::SessionContext,
    helper::{ProbeSettings, Programs},
    select::Matcher,
    sources::Sources,
};
use nix::unistd::Pid;
use rtrace_daemon::protocol::Setting;
use std::cell::RefCell;

#[derive(Clone, Copy)]
pub struct FunctionContext<'a> {
    pub session: SessionContext<'a>,
    pub sources: &'a Sources,
    pub matcher: &'a RefCell<Matcher<'a>>,
    /// Both are `None` without eBPF. Every probe must then be a patch.
    pub programs: Option<&'a Programs>,
    pub settings: Option<&'a ProbeSettings>,
}

impl FunctionContext<'_> {
    pub fn has_ebpf(&self) -> bool {
        self.programs.is_some()
    }

    pub fn set(&self, setting: Setting) {
        if let Some(settings) = self.settings {
            settings.set(setting);
        }
    }

    /// Tells the BPF probes whether an address has a probe. After `None`, they send a notice about the address again.
    pub fn set_watch(&self, pid: Pid, address: u64, has_probe: Option<bool>) {
        self.set(Setting::Watch { pid: pid.as_raw(), address, has_probe });
    }
}
