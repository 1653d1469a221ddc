//! The maps through which the helper configures the probes, and learns why they have stopped a thread.

use super::maps::{Plain, take_map};
use crate::protocol::Setting;
use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::{Array, HashMap, MapData},
};
use nix::unistd::Pid;
use rtrace_probes::layout::{Bindings, Counters, FileKey, Library, Notice, Plan, Settings, Watch, WatchKey};
use zerocopy::{FromBytes, FromZeros};

/// The threads that a probe has signalled in order to stop them, until the helper has consumed that signal.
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
    binding_frames: HashMap<MapData, u64, [u32; 4]>,
    ucx_receives: HashMap<MapData, u32, u32>,
}

impl Control {
    pub(super) fn new(object: &mut Ebpf, rings: u32, ring_bytes: u32) -> Result<Self> {
        Ok(Self {
            current: Settings { rings, wake_at: ring_bytes / 4, wait_at: ring_bytes / 2, ..Settings::new_zeroed() },
            settings: take_map(object, "settings")?,
            counters: take_map(object, "counters")?,
            plans: take_map(object, "plans")?,
            libraries: take_map(object, "libraries")?,
            pending_stops: take_map(object, "pending_stops")?,
            cleared_files: take_map(object, "cleared_files")?,
            threaded: take_map(object, "threaded")?,
            watches: take_map(object, "watches")?,
            bindings: take_map(object, "bindings")?,
            binding_frames: take_map(object, "binding_frames")?,
            ucx_receives: take_map(object, "ucx_receives")?,
        })
    }

    /// Changes the settings, which the probes see at once.
    pub fn configure(&mut self, change: impl FnOnce(&mut Settings)) -> Result<()> {
        change(&mut self.current);
        Ok(self.settings.set(0, Plain(self.current), 0)?)
    }

    /// The recorder is woken when a ring buffer has this many bytes.
    pub fn wake_at(&self) -> u32 {
        self.current.wake_at
    }

    pub fn counters(&self) -> Result<Counters> {
        Ok(self.counters.get(&0, 0)?.0)
    }

    /// A failed insertion into a full hash map is ignored: it costs only time, or the name of a caller.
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
            Setting::IgnoreMappingsOf(file) => _ = self.cleared_files.insert(plain(&file)?, 0, 0),
            Setting::WatchAllMappings => {
                let files: Vec<_> = self.cleared_files.keys().flatten().collect();
                files.iter().for_each(|file| _ = self.cleared_files.remove(file));
            }
            Setting::Hazards(hazards) => self.configure(|settings| settings.hazards = hazards.into())?,
            Setting::HasSwitches => self.configure(|settings| settings.has_switches = 1)?,
            Setting::MovesProbes => self.configure(|settings| settings.moves_probes = 1)?,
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

    /// Why a probe has sent `signal` to a thread, if one has.
    pub fn pending_stop(&self, tid: Pid, signal: i32) -> Option<Notice> {
        Some(self.pending_stops.get(&tid.as_raw(), 0).ok()?.0).filter(|notice| notice.signal == signal.cast_unsigned())
    }

    pub fn forget_stop(&mut self, tid: Pid) {
        _ = self.pending_stops.remove(&tid.as_raw());
    }

    pub fn has_pending_stops(&self) -> bool {
        self.pending_stops.keys().next().is_some()
    }

    /// Whether the process has started a thread of its own since the last call.
    pub fn take_threaded(&mut self, pid: Pid) -> bool {
        self.threaded.remove(&pid.as_raw()).is_ok()
    }
}

fn plain<T: FromBytes>(bytes: &[u8]) -> Result<Plain<T>> {
    T::read_from_bytes(bytes).ok().map(Plain).context("the request is malformed: a setting has the wrong size")
}
