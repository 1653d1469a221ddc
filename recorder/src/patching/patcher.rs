//! Adds hooks to the code of the job's processes, and removes them.

use super::{
    areas::{Area, has_areas},
    planner::{Changes, Mode, PatchedFile, Planner},
    probe::Probe,
    signal_frames::possible_stacks,
    suspension::Suspension,
    undo::UndoLog,
};
use crate::{
    arch::has_shadow_stacks,
    helper::Helper,
    process::{Mapping, Memory, children_of},
};
use anyhow::{Context, Error, Result, ensure};
use nix::unistd::Pid;
use rtrace_binary::code::BREAKPOINT;
use rustc_hash::{FxHashMap, FxHashSet};
use std::{
    ops::Range,
    thread,
    time::{Duration, Instant},
};
use tracing::{Level, debug, enabled, info};

const NO_ACCESS: &str = "rtrace may not write to its memory; see kernel.yama.ptrace_scope";
/// More than a hook, its trampoline and their rows take on average.
const BYTES_PER_PROBE: u64 = 256;
/// The room that is kept for probes whose addresses turn up at run time, and for a gap between trampolines.
const SPARE_BYTES: u64 = 96 << 10;
/// A breakpoint that is still there this long after its link was closed belongs to another tracer.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Patcher {
    /// `None` without eBPF.
    helper: Option<Helper>,
    areas: FxHashMap<Pid, Vec<Area>>,
    /// Only for the processes whose code is to be restored.
    undo_logs: FxHashMap<Pid, UndoLog>,
    /// The job has signal handlers that may switch between fibers. A signal's context may then be anywhere in memory.
    pub switches_in_handlers: bool,
    /// Set between `suspend` and `resume`.
    suspension: Option<Suspension>,
}

impl Patcher {
    pub fn new(helper: Option<Helper>) -> Self {
        let (areas, undo_logs) = Default::default();
        Self { helper, areas, undo_logs, switches_in_handlers: false, suspension: None }
    }

    /// Makes `restore_all` apply to the process, and to those that it forks.
    pub fn plan_to_restore(&mut self, pid: Pid) {
        self.undo_logs.insert(pid, UndoLog::default());
    }

    pub fn is_to_be_restored(&self, pid: Pid) -> bool {
        self.undo_logs.contains_key(&pid)
    }

    /// Removes the patches, and returns the processes in which that has failed.
    pub fn restore_all(&mut self) -> Vec<(Pid, Error)> {
        let logs = std::mem::take(&mut self.undo_logs);
        let restore = |pid: Pid, log: &UndoLog| {
            let threads = self.has_patches(pid).then(|| {
                self.fibers(pid)
                    .and_then(|fibers| Ok(Suspension::at_once(pid, self.helper.as_ref())?.with_fibers_in(fibers)))
            });
            let mut threads = threads.transpose()?;
            restore_process(pid, log, threads.as_mut())?;
            // The helper has not told of the newest children, and keeps them stopped at their start.
            let newest = children_of(pid).into_iter().filter(|child| !logs.contains_key(child) && has_areas(*child));
            newest.into_iter().try_for_each(|child| restore_process(child, log, None))
        };
        let failures = logs.iter().filter_map(|(&pid, log)| Some((pid, restore(pid, log).err()?)));
        failures.filter(|&(pid, _)| has_areas(pid)).collect()
    }

    /// Reads the process's areas again. `new` is one that it has just mapped, with the handler's address.
    pub fn find_areas(&mut self, pid: Pid, new: Option<(u64, u64)>) -> Result<()> {
        new.map_or(Ok(()), |(start, handler)| Area::create(&Memory::writable(pid)?, start, handler))
            .context(NO_ACCESS)?;
        self.areas.insert(pid, Area::all(pid, &Memory::of(pid)));
        Ok(())
    }

    pub fn inherit(&mut self, parent: Pid, child: Pid) {
        self.areas.extend(self.areas.get(&parent).cloned().map(|areas| (child, areas)));
        self.undo_logs.extend(self.undo_logs.get(&parent).cloned().map(|log| (child, log)));
    }

    pub fn forget(&mut self, pid: Pid) {
        self.areas.remove(&pid);
        self.undo_logs.remove(&pid);
    }

    fn areas(&self, pid: Pid) -> &[Area] {
        self.areas.get(&pid).map_or(&[], |areas| areas)
    }

    pub fn has_patches(&self, pid: Pid) -> bool {
        self.areas(pid).iter().any(Area::is_used)
    }

    /// Whether the process has an area, near this address if one is given.
    pub fn has_area(&self, pid: Pid, near: Option<u64>) -> bool {
        self.areas(pid).iter().any(|area| near.is_none_or(|address| area.reaches(address)))
    }

    /// An address near which the process lacks room for trampolines. `wanted` has addresses with numbers of probes.
    pub fn lacks_room(&self, pid: Pid, wanted: &[(u64, usize)]) -> Option<u64> {
        wanted.iter().map(|&(address, _)| address).find(|&address| {
            let near: Vec<_> = self.areas(pid).iter().filter(|area| area.reaches(address)).collect();
            let probes = wanted.iter().filter(|(other, _)| near.iter().any(|area| area.reaches(*other)));
            let needed = probes.map(|&(_, count)| count as u64 * BYTES_PER_PROBE).sum::<u64>() + SPARE_BYTES;
            near.iter().map(|area| area.free_bytes()).sum::<u64>() < needed
        })
    }

    /// Stops the process's threads until `resume`. Otherwise `change` stops them for itself.
    pub fn suspend(&mut self, pid: Pid, may_wait: bool) -> Result<()> {
        self.suspension = Some(self.new_suspension(pid, may_wait)?);
        Ok(())
    }

    fn new_suspension(&self, pid: Pid, may_wait: bool) -> Result<Suspension> {
        let fibers = self.fibers(pid)?;
        Suspension::new(pid, self.helper.as_ref(), may_wait).map(|threads| threads.with_fibers_in(fibers))
    }

    fn fibers(&self, pid: Pid) -> Result<Vec<Range<u64>>> {
        if self.switches_in_handlers { possible_stacks(pid) } else { Ok(vec![]) }
    }

    pub fn resume(&mut self) {
        self.suspension = None;
    }

    /// Waits until the kernel has restored these instructions, whose links are being closed. That comes long before
    /// the closing is complete.
    pub fn await_no_breakpoints(&self, pid: Pid, addresses: impl Iterator<Item = u64>) {
        let (memory, start) = (Memory::of(pid), Instant::now());
        for address in addresses {
            while memory.read(address, 0) == Some(BREAKPOINT) && start.elapsed() < REMOVAL_TIMEOUT {
                thread::sleep(Duration::from_micros(100));
            }
        }
    }

    /// Makes hooks of the `added` probes that `mode` chooses and that have room, and removes the hooks of the `removed`
    /// ones. Puts the `added` probes that must not become uprobes into `taken`, even if it fails.
    pub fn change(
        &mut self,
        pid: Pid,
        file: &PatchedFile<'_>,
        [added, removed]: [&[Probe]; 2],
        mode: Mode,
        taken: &mut FxHashSet<Probe>,
    ) -> Result<()> {
        let (biases, has_patches) = (Mapping::biases(pid, file.binary), self.has_patches(pid));
        let (&[bias], Some(areas)) = (&biases[..], self.areas.get_mut(&pid)) else {
            // A uprobe applies to every instance of a file, and one of them may have patches.
            taken.extend(added.iter().filter(|_| biases.len() > 1 && has_patches));
            ensure!(taken.is_empty(), "{} is loaded twice", file.binary.name());
            return Ok(());
        };
        let memory = Memory::writable(pid).inspect_err(|_| taken.extend(added)).context(NO_ACCESS)?;
        *areas = areas.iter().filter_map(|area| Area::around(&memory, area.start)).collect();
        let has_shadow_stacks = mode != Mode::Unused && has_shadow_stacks(pid);
        let mut planner =
            Planner { file, memory: &memory, areas, bias, has_shadow_stacks, changes: Changes::default() };
        file.binary.with(|image| planner.plan(image, [added, removed], mode));
        let Changes { writes, moves, semaphores, replaced, hooked } = planner.changes;
        taken.extend(replaced);
        if matches!(mode, Mode::All | Mode::Unused) && enabled!(Level::DEBUG) {
            let left = &(&added.iter().copied().collect::<FxHashSet<_>>() - &hooked.iter().copied().collect());
            left.iter().for_each(|probe| debug!("no patch at {}+{:#x}", file.binary.name(), probe.address));
        }
        if writes.is_empty() {
            return Ok(());
        }
        let needs_own = mode != Mode::Unused && self.suspension.is_none();
        let mut own = needs_own.then(|| self.new_suspension(pid, true)).transpose()?;
        // A thread that is moved to a trampoline is right there whether or not the writes succeed.
        own.as_mut().or(self.suspension.as_mut()).map_or(Ok(()), |threads| threads.redirect(&memory, &moves))?;
        taken.extend(hooked);
        self.undo_logs.get_mut(&pid).unwrap_or(&mut UndoLog::default()).apply(&memory, writes, semaphores)?;
        info!("process {pid}: {} of {} probes in {} are patches", taken.len(), added.len(), file.binary.name());
        Ok(())
    }
}

fn restore_process(pid: Pid, log: &UndoLog, threads: Option<&mut Suspension>) -> Result<()> {
    let memory = Memory::writable(pid).context(NO_ACCESS)?;
    log.undo(&memory, threads)?;
    Ok(Area::all(pid, &memory).iter().try_for_each(|area| area.retire(&memory))?)
}
