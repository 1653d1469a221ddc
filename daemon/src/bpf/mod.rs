//! The loaded probes, and the maps through which the helper talks to them.

mod closing;
mod control;
mod excerpt;
mod features;
mod multi;
mod return_probes;
mod rings;
mod single;
mod syscall;

pub use closing::{close, close_later};
pub use control::{Control, PendingStops, Plain};
pub use features::{filters_by_process, has_probes, has_single_probes};
pub use multi::{Link, Program, Scope};
pub use return_probes::return_probes_are_safe;
pub use rings::are_freed;

use crate::{metrics::Counter, protocol};
use anyhow::{Context, Result, anyhow};
use aya::{
    Btf, Ebpf, EbpfLoader,
    maps::{HashMap, Map, MapData, RingBuf},
    programs::{BtfTracePoint, Iter},
};
use multi::Fitted;
use nix::unistd::Pid;
use std::{
    io::Read,
    os::fd::{AsFd, BorrowedFd},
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

/// Many jobs never need it, and the kernel takes a while to verify it.
type Later = OnceLock<Result<Program, String>>;

/// Those that sit on instructions.
pub struct Programs {
    pub enter: Program,
    pub leave: Program,
    site: Later,
    runtime: Later,
    fitted: Fitted,
}

impl Programs {
    pub fn get(&self, program: protocol::Program) -> Result<&Program> {
        match program {
            protocol::Program::Enter => Ok(&self.enter),
            protocol::Program::Leave => Ok(&self.leave),
            protocol::Program::Site => self.load(&self.site, "on_site"),
            protocol::Program::Runtime => self.load(&self.runtime, "on_runtime"),
        }
    }

    fn load<'a>(&self, later: &'a Later, name: &str) -> Result<&'a Program> {
        let load = || {
            let mut program = self.fitted.load(name).map_err(|error| format!("{error:#}"))?;
            program.forerunner = self.enter.forerunner.clone();
            Ok(program)
        };
        later.get_or_init(load).as_ref().map_err(|error| anyhow!("{error}"))
    }
}

/// The maps that the recorder gets, ahead of the rings.
const SHARED: [&str; 3] = ["marks", "pending_stops", "tree"];

pub struct Probes {
    pub programs: Programs,
    pub control: Control,
    pub late_notices: RingBuf<MapData>,
    pub is_plain: bool,
    /// What the recorder gets: the marks, the holds, the ring of the process tree, and the other rings.
    shared: Vec<MapData>,
    /// A program that is loaded later refers to it by this descriptor.
    _slots: rings::Slots,
    /// It owns the tracepoints, which end when it is dropped.
    object: Ebpf,
}

impl Probes {
    /// Until they have attached a thread, the probes record nothing.
    pub fn load(needs: &Needs<'_>) -> Result<Self> {
        let (best, fallback) = features::builds();
        Self::load_build(best, needs).or_else(|error| Self::load_build(fallback.ok_or(error)?, needs))
    }

    fn load_build(build: &[u8], needs: &Needs<'_>) -> Result<Self> {
        // A loader reads all the kernel's types, and keeps them to itself. The tracepoints need them too.
        let fit = || {
            let types = excerpt::of_types_in(build)?;
            anyhow::Ok((multi::fit(build, &types)?, types))
        };
        let (fitted, btf, mut loader) = thread::scope(|scope| {
            let (fitted, btf) = (scope.spawn(fit), scope.spawn(|| Ok(Btf::from_sys_fs()?)));
            let loader = EbpfLoader::new();
            (crate::join(fitted), crate::join(btf), loader)
        });
        let ((mut fitted, types), btf) = (fitted?, btf?);
        let mut object = loader.btf(Some(&types)).allow_unsupported_maps().load(build)?;
        fitted.bind(&object)?;
        let load_for_calls = || {
            let forerunner =
                (!needs.counters.is_empty()).then(|| fitted.load("before_probe").map(Arc::new)).transpose()?;
            let (mut enter, mut leave) = (fitted.load("on_enter")?, fitted.load("on_leave")?);
            (enter.forerunner, leave.forerunner) = (forerunner.clone(), forerunner);
            Ok((enter, leave))
        };
        // The kernel's verifier takes as long for the one set as for the other.
        let (enter, leave) = thread::scope(|scope| {
            let for_calls = scope.spawn(load_for_calls);
            let for_tasks = load_for_tasks(&mut object, &btf, needs);
            crate::join(for_calls).and_then(|programs| for_tasks.map(|()| programs))
        })?;
        for (nth, counter) in needs.counters.iter().enumerate() {
            if let Some(Map::PerfEventArray(map)) = object.map(&format!("counter_{nth}")) {
                counter.iter().try_for_each(|(cpu, event)| syscall::set_perf_event(map, *cpu, event))?;
            }
        }

        let mut shared = vec![];
        for name in SHARED {
            if let Some(Map::Array(map) | Map::HashMap(map) | Map::RingBuf(map)) = object.map(name) {
                shared.push(MapData::from_fd(map.fd().as_fd().try_clone_to_owned()?)?);
            }
        }
        let (control, mut slots) = (Control::new(&mut object, needs)?, take(&mut object, "rings")?);
        shared.extend(rings::create(&mut slots, needs.rings, needs.ring_bytes)?);
        let late_notices = take(&mut object, "late_notices")?;
        let programs = Programs { enter, leave, site: Later::new(), runtime: Later::new(), fitted };
        Ok(Self {
            programs,
            control,
            late_notices,
            is_plain: build == rtrace_probes::plain_object(),
            shared,
            _slots: slots,
            object,
        })
    }

    pub fn shared_descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.shared.iter().map(|map| map.fd().as_fd()).collect()
    }

    /// As `rings::positions`, for the ring with an index that the probes have given.
    pub fn ring_positions(&self, index: u32) -> Result<[u64; 2]> {
        rings::positions(self.shared.get(SHARED.len() + index as usize).context("there is no such ring")?)
    }

    /// Takes all out of the kernel, and returns the ids of the maps that the recorder may still hold.
    pub fn into_shared_maps(self) -> Vec<u32> {
        // The marks are small, and the job's survivors have them.
        self.shared.iter().skip(1).filter_map(|map| Some(map.info().ok()?.id())).collect()
    }

    /// Returns one TALLY record for each thread that has hit a probe.
    pub fn visit_threads(&mut self) -> Result<Vec<u8>> {
        let (program, mut records) = (iterator(&mut self.object)?, vec![]);
        let link = program.attach()?;
        program.take_link(link)?.into_file()?.read_to_end(&mut records)?;
        Ok(records)
    }

    /// Makes stopped threads members of the job. Each comes with whether its parent process is among them.
    pub fn attach(&mut self, threads: &[(Pid, bool)]) -> Result<()> {
        let mut attach_targets =
            HashMap::<_, i32, u8>::try_from(self.object.map_mut("attach_targets").context("attach_targets")?)?;
        threads
            .iter()
            .try_for_each(|&(tid, has_parent)| attach_targets.insert(tid.as_raw(), u8::from(has_parent), 0))?;
        self.control.configure(|settings| settings.is_attaching = 1)?;
        let mut left = threads.len();
        while left > 0 {
            self.visit_threads()?;
            let attach_targets =
                HashMap::<_, i32, u8>::try_from(self.object.map("attach_targets").context("attach_targets")?)?;
            // Those that stay have been killed.
            left = Some(attach_targets.keys().count()).filter(|&now| now < left).unwrap_or(0);
        }
        self.control.configure(|settings| settings.is_attaching = 0)
    }

    /// The probes no longer know the process, which has one thread. If that fails, it has been killed.
    pub fn disown(&self, pid: Pid) {
        let pidfd = rustix::process::Pid::from_raw(pid.as_raw())
            .and_then(|pid| rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty()).ok());
        if let Some((Map::Unsupported(threads), pidfd)) = self.object.map("threads").zip(pidfd) {
            _ = syscall::delete_task(threads, &pidfd);
        }
    }
}

fn load_for_tasks(object: &mut Ebpf, btf: &Btf, needs: &Needs<'_>) -> Result<()> {
    let scheduler = SCHEDULER.iter().filter(|_| needs.follows_scheduler);
    let seccomp = (!return_probes_are_safe()).then_some(&("on_system_call", "sys_enter"));
    for &(name, tracepoint) in TRACEPOINTS.iter().chain(scheduler).chain(seccomp) {
        let program: &mut BtfTracePoint = object.program_mut(name).context(name)?.try_into()?;
        program.load(tracepoint, btf).with_context(|| format!("the probe for {tracepoint}"))?;
        program.attach()?;
    }
    Ok(iterator(object)?.load("task", btf)?)
}

fn take<T: TryFrom<Map, Error = aya::maps::MapError>>(programs: &mut Ebpf, name: &'static str) -> Result<T> {
    Ok(programs.take_map(name).context(name)?.try_into()?)
}

fn iterator(programs: &mut Ebpf) -> Result<&mut Iter> {
    Ok(programs.program_mut("visit_threads").context("visit_threads")?.try_into()?)
}
