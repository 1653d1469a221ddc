//! Works out the patches for the probes in one file of one process.

use super::{areas::Area, probe::Probe};
use crate::process::Memory;
use rtrace_binary::{
    code::{Hook, Patch, PatchedFunction, Targets},
    elf::{Binary, Image},
};
use rustc_hash::FxHashMap;

/// Which probes become patches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Those in functions that have patches already.
    Existing,
    /// Also those in the function around this link-time address.
    Around(u64),
    All,
    /// All, in a file whose code has not run yet, so that no thread needs to be stopped.
    Unused,
}

pub struct PatchedFile<'a> {
    pub binary: &'a Binary,
    pub targets: &'a Targets,
    /// The link-time addresses that have uprobes, or may get them, which cannot become patches.
    pub reserved: &'a [u64],
    /// The link-time addresses of all probes that the file is known to get, sorted.
    pub expected: &'a [u64],
}

/// The changes to one instance of a file, at run-time addresses.
#[derive(Default)]
pub struct Changes {
    pub writes: Vec<(u64, Vec<u8>)>,
    pub moves: FxHashMap<u64, u64>,
    pub semaphores: Vec<u64>,
    /// The added probes whose instructions a jump had replaced before, and those whose instructions it has afterwards.
    pub replaced: Vec<Probe>,
    pub hooked: Vec<Probe>,
}

/// Works through a file's functions, and writes their trampolines.
pub struct Planner<'a> {
    pub file: &'a PatchedFile<'a>,
    pub memory: &'a Memory,
    pub areas: &'a mut Vec<Area>,
    pub bias: u64,
    pub has_shadow_stacks: bool,
    pub changes: Changes,
}

impl Planner<'_> {
    pub fn plan(&mut self, image: &Image<'_>, [added, removed]: [&[Probe]; 2], mode: Mode) {
        let mut all: Vec<_> = removed.iter().map(|it| (it, false)).chain(added.iter().map(|it| (it, true))).collect();
        all.sort_by_key(|(probe, _)| probe.address);
        let (mut rest, bias) = (&all[..], self.bias);
        while let Some((first, _)) = rest.first() {
            let read = |linked: u64, bytes| self.memory.bytes(linked.wrapping_add(bias), bytes);
            let is_in_area = |linked: u64| self.areas.iter().any(|area| area.contains(linked.wrapping_add(bias)));
            let read_trampoline = |linked, bytes| is_in_area(linked).then(|| read(linked, bytes))?;
            let function = PatchedFunction::read(image, self.file.targets, first.address, read, read_trampoline);
            let end = function.as_ref().map_or(first.address + 1, |function| function.bytes.end);
            let own;
            (own, rest) = rest.split_at(rest.partition_point(|(probe, _)| probe.address < end));
            let Some(function) = function else { continue };
            let is_chosen = match mode {
                Mode::Existing => function.has_patches(),
                Mode::Around(address) => function.has_patches() || function.bytes.contains(&address),
                Mode::All | Mode::Unused => true,
            };
            if is_chosen {
                self.change_function(function, own);
            }
        }
    }

    /// Each of the `probes` comes with whether it is to be added.
    fn change_function(&mut self, mut function: PatchedFunction<'_, '_>, probes: &[(&Probe, bool)]) {
        let (bias, bytes) = (self.bias, function.bytes.clone());
        let hooks = |is_added: bool| -> Vec<Hook> {
            let chosen = probes.iter().filter(|(probe, adds)| *adds == is_added && probe.can_be_patch());
            chosen.map(|(probe, _)| probe.hook(bias)).collect()
        };
        let added = || probes.iter().filter(|(_, is_added)| *is_added).map(|(probe, _)| **probe);
        let before: Vec<Hook> = function.hooks().copied().collect();
        self.changes.replaced.extend(added().filter(|probe| function.is_replaced(probe.address)));
        self.file.reserved.iter().filter(|it| bytes.contains(it)).for_each(|&address| function.reserve(address));
        if self.has_shadow_stacks {
            function.mind_shadow_stacks();
        }
        let removed = hooks(false);
        function.remove_hooks(|hook| removed.contains(hook));
        let [first, end] = [bytes.start, bytes.end].map(|at| self.file.expected.partition_point(|&it| it < at));
        function.add_hooks(&hooks(true), &self.file.expected[first..end]);

        let encode = |area: &Area| function.encode(area.next().wrapping_sub(bias), area.handler().wrapping_sub(bias));
        let near = self.areas.iter_mut().filter(|area| area.reaches(bytes.start.wrapping_add(bias)));
        let mut encoded = near.filter_map(|area| Some((encode(area).filter(|it| area.has_room_for(it))?, area)));
        let Some((patch, area)) = encoded.next() else { return };
        // This fails only if the process has ended, or has unmapped the area.
        if !patch.trampolines.is_empty() && area.append(self.memory, &patch, bias).is_err() {
            return;
        }
        let (Patch { writes, moves, .. }, loaded) = (patch, |linked: u64| linked.wrapping_add(bias));
        self.changes.writes.extend(writes.into_iter().map(|(address, bytes)| (loaded(address), bytes)));
        self.changes.moves.extend(moves.into_iter().map(|(from, to)| (loaded(from), loaded(to))));
        for probe in added().filter(|probe| function.is_replaced(probe.address)) {
            self.changes.hooked.push(probe);
            self.changes.semaphores.extend(probe.semaphore.filter(|_| !before.contains(&probe.hook(bias))).map(loaded));
        }
    }
}
