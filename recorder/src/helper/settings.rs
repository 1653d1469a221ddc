//! Asks the helper to update the maps that configure the probes.

use super::connection::Helper;
use nix::unistd::Pid;
use rtrace_daemon::protocol::{Request, Setting};
use rtrace_probes::layout::{Binding, BindingFrame, Bindings, FileKey, Library, Plan};
use zerocopy::{FromZeros, IntoBytes};

#[derive(Clone)]
pub struct ProbeSettings(Helper);

impl ProbeSettings {
    pub fn new(helper: Helper) -> Self {
        Self(helper)
    }

    pub fn helper(&self) -> &Helper {
        &self.0
    }

    pub fn set(&self, setting: Setting) {
        self.0.send(&Request::Set(setting));
    }

    pub fn set_plan(&self, call: u16, plan: Plan) {
        self.set(Setting::Plan { call, plan: plan.as_bytes().into() });
    }

    pub fn set_library(&self, id: u16, library: Library) {
        self.set(Setting::Library { id, library: library.as_bytes().into() });
    }

    /// After this, mapping the file no longer causes a ptrace stop.
    pub fn clear_file(&self, file: FileKey) {
        self.set(Setting::IgnoreMappingsOf(file.as_bytes().into()));
    }

    pub fn set_binding_frames(&self, frames: impl Iterator<Item = (u64, BindingFrame)>) {
        self.set(Setting::BindingFrames(frames.map(|(key, frame)| (key, zerocopy::transmute!(frame))).collect()));
    }

    /// Tells the probes where the process has mapped Fortran bindings.
    pub fn set_bindings(&self, pid: Pid, mapped: &[Binding]) {
        let mut all = Bindings::new_zeroed();
        all.all.iter_mut().zip(mapped).for_each(|(to, binding)| *to = *binding);
        let bindings = if mapped.is_empty() { vec![] } else { all.as_bytes().into() };
        self.set(Setting::Bindings { pid: pid.as_raw(), bindings });
    }
}
