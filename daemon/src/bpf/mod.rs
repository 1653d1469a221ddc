//! The loaded probes, and the maps through which the recorder talks to them.

mod closing;
mod control;
mod multi;
mod rings;
mod syscall;

pub use closing::{close, close_later};
pub use control::Control;
pub use multi::{Link, Program, Scope, Site, filters_by_process, supports_multi};
pub use rings::{Ring, Rings};

use crate::metrics::Counter;
use anyhow::{Context, Result, anyhow};
use aya::{
    Btf, Ebpf, EbpfLoader,
    maps::Map,
    programs::{BtfTracePoint, Iter},
};
use multi::Fitted;
use std::{
    io::Read,
    sync::{Arc, OnceLock},
    thread,
};

const TRACEPOINTS: [(&str, &str); 5] = [
    ("on_fork", "sched_process_fork"),
    ("on_clone", "task_newtask"),
    ("on_exec", "sched_process_exec"),
    ("on_exit", "sched_process_exit"),
    ("on_mapping", "mmap_lock_released"),
];
const SCHEDULER: [(&str, &str); 2] = [("on_switch", "sched_switch"), ("on_wakeup", "sched_wakeup")];

pub struct Needs<'a> {
    pub rings: u32,
    pub ring_bytes: u32,
    pub follows_scheduler: bool,
    pub counters: &'a [Counter],
}

/// Those that sit on instructions.
pub struct Programs {
    pub enter: Program,
    pub leave: Program,
    site: OnceLock<Result<Program, String>>,
    fitted: Fitted,
}

impl Programs {
    /// The one for functions and annotations. Many jobs never need it, and the kernel takes a while to verify it.
    pub fn site(&self) -> Result<&Program> {
        let load = || {
            let mut program = self.fitted.load("on_site").map_err(|error| format!("{error:#}"))?;
            program.forerunner = self.enter.forerunner.clone();
            Ok(program)
        };
        self.site.get_or_init(load).as_ref().map_err(|error| anyhow!("{error}"))
    }
}

pub struct Probes {
    pub programs: Programs,
    pub control: Control,
    pub late_notices: Ring,
    pub rings: Rings,
    pub tallies: Tallies,
}

impl Probes {
    /// Until `Control::configure` names a launcher, the probes record nothing.
    pub fn load(needs: &Needs<'_>) -> Result<Self> {
        // Fitting to the kernel's types takes most of the start-up, and each of the two loaders has to do it.
        let fit = || Btf::from_sys_fs().map_err(anyhow::Error::from).and_then(|btf| Ok((multi::fit(&btf)?, btf)));
        let (fitted, programs) = thread::scope(|scope| {
            let fitted = scope.spawn(fit);
            let programs = EbpfLoader::new().allow_unsupported_maps().load(rtrace_probes::object());
            (crate::join(fitted), programs)
        });
        let ((mut fitted, btf), mut object) = (fitted?, programs?);
        fitted.bind(&object)?;
        let forerunner = (!needs.counters.is_empty()).then(|| fitted.load("before_probe").map(Arc::new)).transpose()?;
        let (mut enter, mut leave) = (fitted.load("on_enter")?, fitted.load("on_leave")?);
        (enter.forerunner, leave.forerunner) = (forerunner.clone(), forerunner);
        let scheduler = SCHEDULER.iter().filter(|_| needs.follows_scheduler);
        for &(name, tracepoint) in TRACEPOINTS.iter().chain(scheduler) {
            let program: &mut BtfTracePoint = object.program_mut(name).context(name)?.try_into()?;
            program.load(tracepoint, &btf).with_context(|| format!("the probe for {tracepoint}"))?;
            program.attach()?;
        }
        iterator(&mut object)?.load("task", &btf)?;
        for (nth, counter) in needs.counters.iter().enumerate() {
            if let Some(Map::PerfEventArray(map)) = object.map(&format!("counter_{nth}")) {
                counter.iter().try_for_each(|(cpu, event)| syscall::set_perf_event(map, *cpu, event))?;
            }
        }

        let control = Control::new(&mut object, needs)?;
        let late_notices = take(&mut object, "late_notices")?;
        let rings =
            Rings::create(take(&mut object, "tree")?, take(&mut object, "rings")?, needs.rings, needs.ring_bytes)?;
        let programs = Programs { enter, leave, site: OnceLock::new(), fitted };
        Ok(Self { programs, control, late_notices, rings, tallies: Tallies(object) })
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
