//! The maps through which the helper steers the probes.

use super::{Needs, take};
use crate::protocol::Setting;
use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::{Array, HashMap, MapData},
};
use nix::unistd::Pid;
use rtrace_probes::layout::{Bindings, Counters, FileKey, Library, Notice, Plan, Settings, Watch, WatchKey};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

/// Lets aya copy the generated structs in and out of maps.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Plain<T>(pub T);

#[allow(unsafe_code)]
// SAFETY: the bounds say that `T` has no padding, and that any bytes are a valid `T`.
unsafe impl<T: Copy + FromBytes + IntoBytes + 'static> aya::Pod for Plain<T> {}

/// The threads that a probe has sent a signal, which the helper has not yet swallowed.
pub type PendingStops = HashMap<MapData, i32, Plain<Notice>>;

pub struct Control {
    current: Settings,
    settings: Array<MapData, Plain<Settings>>,
    counters: Array<MapData, Plain<Counters>>,
    plans: Array<MapData, Plain<Plan>>,
    libraries: Array<MapData, Plain<Library>>,
    pending_stops: PendingStops,
    cleared_files: HashMap<MapData, Plain<FileKey>, u8>,
    threaded: HashMap<MapData, i32, u8>,
    watches: HashMap<MapData, Plain<WatchKey>, Plain<Watch>>,
    bindings: HashMap<MapData, i32, Plain<Bindings>>,
    binding_frames: HashMap<MapData, u64, u64>,
    ucx_receives: HashMap<MapData, u32, u32>,
}

impl Control {
    pub(super) fn new(object: &mut Ebpf, needs: &Needs<'_>) -> Result<Self> {
        Ok(Self {
            current: Settings {
                rings: needs.rings,
                wake_at: needs.ring_bytes / 4,
                wait_at: needs.ring_bytes / 2,
                ..Settings::new_zeroed()
            },
            settings: take(object, "settings")?,
            counters: take(object, "counters")?,
            plans: take(object, "plans")?,
            libraries: take(object, "libraries")?,
            pending_stops: take(object, "pending_stops")?,
            cleared_files: take(object, "cleared_files")?,
            threaded: take(object, "threaded")?,
            watches: take(object, "watches")?,
            bindings: take(object, "bindings")?,
            binding_frames: take(object, "binding_frames")?,
            ucx_receives: take(object, "ucx_receives")?,
        })
    }
    pub fn configure(&mut self, change: impl FnOnce(&mut Settings)) -> Result<()> {
        change(&mut self.current);
        Ok(self.settings.set(0, Plain(self.current), 0)?)
    }

    /// The recorder is woken when a ring holds this many bytes.
    pub fn wake_at(&self) -> u32 {
        self.current.wake_at
    }

    pub fn counters(&self) -> Result<Counters> {
        Ok(self.counters.get(&0, 0)?.0)
    }

    /// A hash map that is full costs only time, or the name of a caller.
    pub fn set(&mut self, setting: Setting) -> Result<()> {
        match setting {
            Setting::Plan { call, plan } => {
                self.plans
                    .set(call.into(), plain(&plan)?, 0)
                    .context("the job has more MPI functions than rtrace has room for")?;
            }
            Setting::Library { id, library } => {
                let outcome = self.libraries.set(id.into(), plain(&library)?, 0);
                outcome.context("the job has more MPI libraries than rtrace has room for")?;
            }
            Setting::ClearFile(file) => _ = self.cleared_files.insert(plain(&file)?, 0, 0),
            Setting::UnclearFiles => {
                let files: Vec<_> = self.cleared_files.keys().flatten().collect();
                files.iter().for_each(|file| _ = self.cleared_files.remove(file));
            }
            Setting::Hazards(hazards) => self.configure(|settings| settings.hazards = hazards.into())?,
            Setting::HasSwitches => self.configure(|settings| settings.has_switches = 1)?,
            Setting::FollowsWaits => self.configure(|settings| settings.follows_waits = 1)?,
            Setting::UcxReceive { offset_in_page, depth } => _ = self.ucx_receives.insert(offset_in_page, depth, 0),
            Setting::Watch { pid, address, has_probe } => {
                let key = Plain(WatchKey { address, pid: pid as u64 });
                _ = match has_probe {
                    Some(has_probe) => {
                        self.watches.insert(key, Plain(Watch { has_probe: has_probe.into(), idle_hits: 0 }), 0)
                    }
                    None => self.watches.remove(&key),
                };
            }
            Setting::BindingFrames(frames) => {
                frames.iter().for_each(|(key, frame)| _ = self.binding_frames.insert(key, frame, 0))
            }
            Setting::Bindings { pid, bindings } if bindings.is_empty() => _ = self.bindings.remove(&pid),
            Setting::Bindings { pid, bindings } => {
                _ = self.bindings.insert(pid, plain(&bindings)?, 0);
                self.configure(|settings| settings.has_bindings = 1)?;
            }
        }
        Ok(())
    }

    /// Why a thread was sent `signal`, if the probes sent it.
    pub fn stop_of(&self, tid: Pid, signal: i32) -> Option<Notice> {
        Some(self.pending_stops.get(&tid.as_raw(), 0).ok()?.0).filter(|notice| notice.signal == signal.cast_unsigned())
    }

    pub fn forget_stop(&mut self, tid: Pid) {
        _ = self.pending_stops.remove(&tid.as_raw());
    }

    pub fn has_pending_stops(&self) -> bool {
        self.pending_stops.keys().next().is_some()
    }

    /// Whether the process has started a thread of its own since this was last asked.
    pub fn take_threaded(&mut self, pid: Pid) -> bool {
        self.threaded.remove(&pid.as_raw()).is_ok()
    }
}

fn plain<T: FromBytes>(bytes: &[u8]) -> Result<Plain<T>> {
    T::read_from_bytes(bytes).ok().map(Plain).context("the request is malformed: a setting has the wrong size")
}
