//! The maps through which the recorder steers the probes.

use super::{Needs, take};
use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::{Array, HashMap, MapData},
};
use nix::unistd::Pid;
use rtrace_probes::layout::{
    Binding, BindingFrame, Bindings, Counters, FileKey, Library, Notice, Plan, Settings, Watch, WatchKey,
};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

/// Lets aya copy the generated structs in and out of maps.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Plain<T>(T);

#[allow(unsafe_code)]
// SAFETY: the bounds say that `T` has no padding, and that any bytes are a valid `T`.
unsafe impl<T: Copy + FromBytes + IntoBytes + 'static> aya::Pod for Plain<T> {}

pub struct Control {
    current: Settings,
    settings: Array<MapData, Plain<Settings>>,
    counters: Array<MapData, Plain<Counters>>,
    plans: Array<MapData, Plain<Plan>>,
    libraries: Array<MapData, Plain<Library>>,
    holds: HashMap<MapData, u32, Plain<Notice>>,
    cleared_files: HashMap<MapData, Plain<FileKey>, u8>,
    threaded: HashMap<MapData, i32, u8>,
    watches: HashMap<MapData, Plain<WatchKey>, Plain<Watch>>,
    bindings: HashMap<MapData, i32, Plain<Bindings>>,
    binding_frames: HashMap<MapData, u64, Plain<BindingFrame>>,
}

impl Control {
    pub(super) fn new(object: &mut Ebpf, needs: &Needs<'_>) -> Result<Self> {
        Ok(Self {
            current: Settings { rings: needs.rings, wake_at: needs.ring_bytes / 4, ..Settings::new_zeroed() },
            settings: take(object, "settings")?,
            counters: take(object, "counters")?,
            plans: take(object, "plans")?,
            libraries: take(object, "libraries")?,
            holds: take(object, "holds")?,
            cleared_files: take(object, "cleared_files")?,
            threaded: take(object, "threaded")?,
            watches: take(object, "watches")?,
            bindings: take(object, "bindings")?,
            binding_frames: take(object, "binding_frames")?,
        })
    }
    pub fn configure(&mut self, change: impl FnOnce(&mut Settings)) -> Result<()> {
        change(&mut self.current);
        Ok(self.settings.set(0, Plain(self.current), 0)?)
    }

    pub fn counters(&self) -> Result<Counters> {
        Ok(self.counters.get(&0, 0)?.0)
    }

    pub fn set_plan(&mut self, call: u16, plan: Plan) -> Result<()> {
        self.plans.set(call.into(), Plain(plan), 0).context("the job has more MPI functions than rtrace has room for")
    }

    pub fn set_library(&mut self, id: u16, library: Library) -> Result<()> {
        self.libraries
            .set(id.into(), Plain(library), 0)
            .context("the job has more MPI libraries than rtrace has room for")
    }

    /// Why a thread was sent `signal`, if the probes sent it.
    pub fn take_hold(&mut self, tid: u32, signal: i32) -> Option<Notice> {
        let notice = self.holds.get(&tid, 0).ok()?.0;
        (notice.signal == signal.cast_unsigned() && self.holds.remove(&tid).is_ok()).then_some(notice)
    }

    /// Mapping this file will no longer stop a thread. If the map is full it still will, which costs only time.
    pub fn clear_file(&mut self, file: FileKey) {
        _ = self.cleared_files.insert(Plain(file), 0, 0);
    }

    pub fn unclear_files(&mut self) {
        let files: Vec<_> = self.cleared_files.keys().flatten().collect();
        files.iter().for_each(|file| _ = self.cleared_files.remove(file));
    }

    /// Whether the process has started a thread of its own since this was last asked.
    pub fn take_threaded(&mut self, pid: Pid) -> bool {
        self.threaded.remove(&pid.as_raw()).is_ok()
    }

    /// With `None`, or if the map is full, the probes ask about the address again.
    pub fn set_watch(&mut self, pid: Pid, address: u64, has_probe: Option<bool>) {
        let key = Plain(WatchKey { address, pid: pid.as_raw() as u64 });
        _ = match has_probe {
            Some(has_probe) => self.watches.insert(key, Plain(Watch { has_probe: has_probe.into(), idle_hits: 0 }), 0),
            None => self.watches.remove(&key),
        };
    }

    /// Without it, the caller is taken to be the binding.
    pub fn set_binding_frame(&mut self, key: u64, frame: BindingFrame) {
        _ = self.binding_frames.insert(key, Plain(frame), 0);
    }

    pub fn set_bindings(&mut self, pid: Pid, mapped: &[Binding]) -> Result<()> {
        if mapped.is_empty() {
            _ = self.bindings.remove(&pid.as_raw());
            return Ok(());
        }
        let mut bindings = Bindings::new_zeroed();
        bindings.all.iter_mut().zip(mapped).for_each(|(to, binding)| *to = *binding);
        self.bindings.insert(pid.as_raw(), Plain(bindings), 0)?;
        self.configure(|settings| settings.has_bindings = 1)
    }
}
