//! Loads the probes of one recording, and tells them which threads belong to the job.

use super::{
    btf,
    control::Control,
    features,
    maps::take_map,
    programs::{Programs, RelocatedObject},
    return_probes::return_probes_are_safe,
    rings, syscall,
};
use crate::{metrics::Counter, threads::join};
use anyhow::{Context, Result, anyhow};
use aya::{
    Btf, Ebpf, EbpfLoader,
    maps::{HashMap, Map, MapData, RingBuf},
    programs::{BtfTracePoint, Iter},
};
use nix::unistd::Pid;
use std::{
    io::Read,
    os::fd::{AsFd, BorrowedFd},
    thread,
};
use tracing::info;

/// Each program's name, and its tracepoint.
const TRACEPOINTS: [(&str, &str); 5] = [
    ("on_fork", "sched_process_fork"),
    ("on_clone", "task_newtask"),
    ("on_exec", "sched_process_exec"),
    ("on_exit", "sched_process_exit"),
    ("on_mapping", "mmap_lock_released"),
];
const SCHEDULER: [(&str, &str); 2] = [("on_switch", "sched_switch"), ("on_wakeup", "sched_wakeup")];
/// The exit comes first, so that no call is seen to begin without being seen to end.
const SYSTEM_CALLS: [(&str, &str); 2] = [("on_call_exit", "sys_exit"), ("on_call_entry", "sys_enter")];

pub struct ProbeOptions<'a> {
    pub rings: u32,
    pub ring_bytes: u32,
    pub follows_scheduler: bool,
    pub follows_system_calls: bool,
    pub counters: &'a [Counter],
    /// The caller is a user of the daemon.
    pub is_restricted: bool,
}

/// The maps that the recorder gets, ahead of the ring buffers for calls.
const SHARED: [&str; 4] = ["marks", "saved_returns", "pending_stops", "tree"];

pub struct Probes {
    pub programs: Programs,
    pub control: Control,
    /// Notices about threads that the probes could not stop.
    pub late_notices: RingBuf<MapData>,
    /// This is the build for older kernels, which cannot take page faults.
    pub is_plain: bool,
    /// The maps named in `SHARED`, and then the ring buffers for calls.
    shared: Vec<MapData>,
    /// Kept open, because a program that is loaded on first use refers to this map by its descriptor.
    _slots: rings::Slots,
    /// Owns the tracepoint programs, which are detached when it is dropped.
    object: Ebpf,
}

impl Probes {
    /// The probes record nothing until `add_to_job` has given them a thread.
    pub fn load(options: &ProbeOptions<'_>) -> Result<Self> {
        let (best, fallback) = features::builds();
        // The lines after the first are the verifier's log, which has kernel addresses that a user must not see.
        let load = |build| {
            Self::load_build(build, options).map_err(|error| match format!("{error:#}").split_once('\n') {
                Some((first, _)) if options.is_restricted => anyhow!("{first}"),
                _ => error,
            })
        };
        load(best).or_else(|error| {
            let Some(fallback) = fallback else { return Err(error) };
            info!(error = format!("{error:#}"), "trying the probes for older kernels");
            load(fallback)
        })
    }

    fn load_build(build: &[u8], options: &ProbeOptions<'_>) -> Result<Self> {
        // aya's loader reads all the kernel's types but does not share them, and the tracepoints need them too. The
        // three slow steps run side by side.
        let relocate = || {
            let types = btf::kernel_types_for(build)?;
            anyhow::Ok((RelocatedObject::new(build, &types)?, types))
        };
        let (relocated, btf, mut loader) = thread::scope(|scope| {
            let (relocated, btf) = (scope.spawn(relocate), scope.spawn(|| Ok(Btf::from_sys_fs()?)));
            let loader = EbpfLoader::new();
            (join(relocated), join(btf), loader)
        });
        let ((mut relocated, types), btf) = (relocated?, btf?);
        let mut object = loader.btf(Some(&types)).allow_unsupported_maps().load(build)?;
        relocated.use_maps_of(&object)?;
        // The kernel's verifier takes about as long for the uprobe programs as for the others.
        let programs = thread::scope(|scope| {
            let uprobes = scope.spawn(|| Programs::load(relocated, !options.counters.is_empty()));
            let tracepoints = load_tracepoints(&mut object, &btf, options);
            join(uprobes).and_then(|programs| tracepoints.map(|()| programs))
        })?;
        for (nth, counter) in options.counters.iter().enumerate() {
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
        let (control, mut slots) =
            (Control::new(&mut object, options.rings, options.ring_bytes)?, take_map(&mut object, "rings")?);
        shared.extend(rings::create(&mut slots, options.rings, options.ring_bytes)?);
        let late_notices = take_map(&mut object, "late_notices")?;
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

    /// Unloads everything, and returns the ids of the maps that the recorder may still have open.
    pub fn into_shared_maps(self) -> Vec<u32> {
        // The map `marks` is left out: it is small, and processes that outlive the recording have it mapped.
        self.shared.iter().skip(1).filter_map(|map| Some(map.info().ok()?.id())).collect()
    }

    /// Returns one TALLY record for each thread that has hit a probe.
    pub fn visit_threads(&mut self) -> Result<Vec<u8>> {
        let (program, mut records) = (iterator(&mut self.object)?, vec![]);
        let link = program.attach()?;
        program.take_link(link)?.into_file()?.read_to_end(&mut records)?;
        Ok(records)
    }

    /// Adds stopped threads to the job. Each comes with whether its parent process is among them. The task iterator
    /// adds a child only after its parent, so it runs until it makes no more progress.
    pub fn add_to_job(&mut self, threads: &[(Pid, bool)]) -> Result<()> {
        let mut targets =
            HashMap::<_, i32, u8>::try_from(self.object.map_mut("attach_targets").context("attach_targets")?)?;
        threads.iter().try_for_each(|&(tid, has_parent)| targets.insert(tid.as_raw(), u8::from(has_parent), 0))?;
        self.control.configure(|settings| settings.is_attaching = 1)?;
        let mut left = threads.len();
        while left > 0 {
            self.visit_threads()?;
            let targets =
                HashMap::<_, i32, u8>::try_from(self.object.map("attach_targets").context("attach_targets")?)?;
            // Threads that stay on the list have been killed.
            left = Some(targets.keys().count()).filter(|&now| now < left).unwrap_or(0);
        }
        self.control.configure(|settings| settings.is_attaching = 0)
    }

    /// Makes the probes ignore a process that has one thread. This fails only if the process has been killed.
    pub fn remove_from_job(&self, pid: Pid) {
        let pidfd = rustix::process::Pid::from_raw(pid.as_raw())
            .and_then(|pid| rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty()).ok());
        if let Some((Map::Unsupported(threads), pidfd)) = self.object.map("threads").zip(pidfd) {
            _ = syscall::delete_task(threads, &pidfd);
        }
    }
}

/// Loads and attaches the tracepoint programs, and loads the task iterator.
fn load_tracepoints(object: &mut Ebpf, btf: &Btf, options: &ProbeOptions<'_>) -> Result<()> {
    let scheduler = SCHEDULER.iter().filter(|_| options.follows_scheduler);
    let system_calls = SYSTEM_CALLS.iter().filter(|_| options.follows_system_calls);
    let seccomp = (!return_probes_are_safe()).then_some(&("on_system_call", "sys_enter"));
    for &(name, tracepoint) in TRACEPOINTS.iter().chain(scheduler).chain(system_calls).chain(seccomp) {
        let program: &mut BtfTracePoint = object.program_mut(name).context(name)?.try_into()?;
        program.load(tracepoint, btf).with_context(|| format!("the probe for {tracepoint}"))?;
        program.attach()?;
    }
    Ok(iterator(object)?.load("task", btf)?)
}

fn iterator(object: &mut Ebpf) -> Result<&mut Iter> {
    Ok(object.program_mut("visit_threads").context("visit_threads")?.try_into()?)
}
