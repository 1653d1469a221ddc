//! Maps processes to location groups, and threads to locations.

use crate::{
    Options,
    survey::Survey,
    tree::{Process, ProcessIndex, Tree},
    worlds::Worlds,
};
use rtrace_otf2::{LocationGroupRef, LocationRef};
use rustc_hash::FxHashMap;

pub struct Group {
    pub id: LocationGroupRef,
    pub name: String,
    /// `None` for a rank that was not traced, which has one empty location.
    pub process: Option<ProcessIndex>,
    /// The places of the threads that have a location, the first thread first.
    pub threads: Vec<usize>,
}

impl Group {
    /// For the user.
    pub fn location_name(&self, nth: usize) -> String {
        if nth == 0 { self.name.clone() } else { format!("{}, thread {nth}", self.name) }
    }

    pub fn location(&self, nth: usize) -> LocationRef {
        LocationRef((nth as u64) << 32 | u64::from(self.id.0))
    }
}

pub struct Locations {
    /// The ranks of all worlds, then other processes in the order of their births.
    pub groups: Vec<Group>,
    by_process: FxHashMap<ProcessIndex, LocationGroupRef>,
}

impl Locations {
    pub fn assign(tree: &Tree, surveys: &[Survey], worlds: &Worlds, options: Options) -> Self {
        let keeps_all = options.all_processes || worlds.worlds.is_empty();
        let ranks = worlds.members().map(|member| match worlds.place(member) {
            (0, rank) => (format!("MPI Rank {rank}"), worlds.process(member)),
            (world, rank) => (format!("MPI Rank {rank} of world {}", world + 1), worlds.process(member)),
        });
        let is_kept = |process: &&Process| keeps_all || !surveys[process.index.0].active_threads.is_empty();
        let others = tree.processes.iter().filter(|process| worlds.member(process.index).is_none()).filter(is_kept);
        let others = others
            .map(|process| (format!("{} ({})", tree.program(process.index).name(), process.pid), Some(process.index)));

        let threads = |process: ProcessIndex| {
            let (all, Survey { helpers, active_threads, .. }) = (&tree.process(process).threads, &surveys[process.0]);
            (0..all.len())
                .filter(|at| *at == 0 || keeps_all || !helpers.contains(at) || active_threads.contains(at))
                .collect()
        };
        let group = |(id, (name, process)): (u32, (String, Option<ProcessIndex>))| Group {
            id: LocationGroupRef(id),
            name,
            process,
            threads: process.map_or(vec![0], threads),
        };
        let groups: Vec<Group> = (0..).zip(ranks.chain(others)).map(group).collect();
        let by_process = groups.iter().filter_map(|group| Some((group.process?, group.id))).collect();
        Self { groups, by_process }
    }

    pub fn of(&self, process: ProcessIndex) -> Option<LocationGroupRef> {
        self.by_process.get(&process).copied()
    }
}
