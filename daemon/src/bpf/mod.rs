//! The loaded probes, and the maps through which the recorder talks to them.

mod multi;
mod rings;

pub use multi::{Link, Program, Scope, Site, filters_by_process, supports_multi};
pub use rings::{Ring, Rings};

use anyhow::{Context, Result};
use aya::{
    Btf, Ebpf, EbpfLoader,
    maps::{Array, HashMap, Map, MapData},
    programs::{BtfTracePoint, Iter},
};
use rtrace_probes::layout::{Counters, FileKey, Library, Notice, Plan, Settings};
use std::{io::Read, thread};
use zerocopy::{FromBytes, IntoBytes};

/// Lets aya copy the generated structs in and out of maps.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Plain<T>(T);

#[allow(unsafe_code)]
// SAFETY: the bounds say that `T` has no padding, and that any bytes are a valid `T`.
unsafe impl<T: Copy + FromBytes + IntoBytes + 'static> aya::Pod for Plain<T> {}

const TRACEPOINTS: [(&str, &str); 5] = [
    ("on_fork", "sched_process_fork"),
    ("on_clone", "task_newtask"),
    ("on_exec", "sched_process_exec"),
    ("on_exit", "sched_process_exit"),
    ("on_mapping", "mmap_lock_released"),
];

pub struct Probes {
    pub enter: Program,
    pub leave: Program,
    pub control: Control,
    pub late_notices: Ring,
    pub rings: Rings,
    pub tallies: Tallies,
}

impl Probes {
    /// Until `Control::configure` names a launcher, the probes record nothing.
    pub fn load(ring_count: u32, ring_bytes: u32) -> Result<Self> {
        // Fitting to the kernel's types takes most of the start-up, and each of the two loaders has to do it.
        let fit = || Btf::from_sys_fs().map_err(anyhow::Error::from).and_then(|btf| Ok((multi::fit(&btf)?, btf)));
        let (fitted, programs) = thread::scope(|scope| {
            let fitted = scope.spawn(fit);
            let programs = EbpfLoader::new().allow_unsupported_maps().load(rtrace_probes::object());
            (crate::join(fitted), programs)
        });
        let ((fitted, btf), mut programs) = (fitted?, programs?);
        let [enter, leave] = multi::load(fitted, &programs, ["on_enter", "on_leave"])?;
        for (name, tracepoint) in TRACEPOINTS {
            let program: &mut BtfTracePoint = programs.program_mut(name).context(name)?.try_into()?;
            program.load(tracepoint, &btf).with_context(|| format!("the probe for {tracepoint}"))?;
            program.attach()?;
        }
        iterator(&mut programs)?.load("task", &btf)?;

        let control = Control {
            current: Settings { rings: ring_count, wake_at: ring_bytes / 4, ..zerocopy::FromZeros::new_zeroed() },
            settings: take(&mut programs, "settings")?,
            counters: take(&mut programs, "counters")?,
            plans: take(&mut programs, "plans")?,
            libraries: take(&mut programs, "libraries")?,
            holds: take(&mut programs, "holds")?,
            cleared_files: take(&mut programs, "cleared_files")?,
        };
        let late_notices = take(&mut programs, "late_notices")?;
        let rings = Rings::create(take(&mut programs, "tree")?, take(&mut programs, "rings")?, ring_count, ring_bytes)?;
        Ok(Self { enter, leave, control, late_notices, rings, tallies: Tallies(programs) })
    }
}

fn take<T: TryFrom<Map, Error = aya::maps::MapError>>(programs: &mut Ebpf, name: &'static str) -> Result<T> {
    Ok(programs.take_map(name).context(name)?.try_into()?)
}

fn iterator(programs: &mut Ebpf) -> Result<&mut Iter> {
    Ok(programs.program_mut("tally_threads").context("tally_threads")?.try_into()?)
}

/// Asks the kernel what each thread has not yet written. It owns the tracepoints, which end when it is dropped.
pub struct Tallies(Ebpf);

impl Tallies {
    /// Appends one TALLY record for each thread that has hit a probe.
    pub fn read(&mut self, records: &mut Vec<u8>) -> Result<()> {
        let program = iterator(&mut self.0)?;
        let link = program.attach()?;
        program.take_link(link)?.into_file()?.read_to_end(records)?;
        Ok(())
    }
}

pub struct Control {
    current: Settings,
    settings: Array<MapData, Plain<Settings>>,
    counters: Array<MapData, Plain<Counters>>,
    plans: Array<MapData, Plain<Plan>>,
    libraries: Array<MapData, Plain<Library>>,
    holds: HashMap<MapData, u32, Plain<Notice>>,
    cleared_files: HashMap<MapData, Plain<FileKey>, u8>,
}

impl Control {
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
}
