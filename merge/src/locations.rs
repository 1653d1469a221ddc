//! Maps processes to location groups, and threads to locations.

use crate::{
    input::Input,
    mpi::worlds::Worlds,
    overview::Overview,
    tree::{Process, ProcessIndex},
};
use rtrace_otf2::{LocationGroupRef, LocationRef};
use rtrace_spool::{Language, Metadata};
use rustc_hash::FxHashMap;

/// An OTF2 location group, which is one process.
pub struct Group {
    pub id: LocationGroupRef,
    pub name: String,
    /// `None` for a rank that was not traced, which has one empty location.
    pub process: Option<ProcessIndex>,
    /// The indexes in `Process::threads` of the threads that have a location, ascending. The first is 0.
    pub threads: Vec<usize>,
    /// For a worker process of a scripting language: the nearest ancestor that runs the same language.
    pub master: Option<LocationGroupRef>,
}

impl Group {
    /// How messages to the user refer to the group's `nth` location.
    pub fn location_name(&self, nth: usize) -> String {
        if nth == 0 { self.name.clone() } else { format!("{}, thread {nth}", self.name) }
    }

    pub fn location(&self, nth: usize) -> LocationRef {
        LocationRef((nth as u64) << 32 | u64::from(self.id.0))
    }
}

pub struct Locations {
    /// The ranks of all worlds, then other processes in the order of their creations.
    pub groups: Vec<Group>,
    by_process: FxHashMap<ProcessIndex, LocationGroupRef>,
}

impl Locations {
    /// `all_processes` keeps launchers and helper processes too.
    pub fn assign(input: &Input<'_>, overviews: &[Overview], worlds: &Worlds, all_processes: bool) -> Self {
        let tree = &input.tree;
        let languages: Vec<_> = (input.hosts[0].spool.metadata.iter())
            .filter_map(|entry| if let Metadata::Language(language) = entry { Some(language) } else { None })
            .collect();
        let language = |process: ProcessIndex| {
            languages.iter().copied().find(|language| overviews[process.0].runtimes.contains(&language.runtime))
        };
        let has_scripts = tree.processes.iter().any(|process| language(process.index).is_some());
        let keeps_all = all_processes || worlds.worlds.is_empty() && !has_scripts;
        // Only a process's own arguments count: a fork server's children inherit its arguments, but are workers.
        let is_helper = |process: &Process| {
            let arguments = || process.own_arguments().iter();
            language(process.index).is_some_and(|language| {
                language.helpers.iter().any(|text| arguments().any(|argument| argument.contains(text)))
            })
        };
        let ranks = worlds.members().map(|member| match worlds.place(member) {
            (0, rank) => (format!("MPI Rank {rank}"), worlds.process(member)),
            (world, rank) => (format!("MPI Rank {rank} of world {}", world + 1), worlds.process(member)),
        });
        let is_kept = |process: &&Process| {
            keeps_all || !overviews[process.index.0].active_threads.is_empty() && !is_helper(process)
        };
        let others = tree.processes.iter().filter(|process| worlds.member(process.index).is_none()).filter(is_kept);
        let others = others
            .map(|process| (format!("{} ({})", tree.program(process.index).name(), process.pid), Some(process.index)));

        let threads = |process: ProcessIndex| {
            let (all, Overview { mpi_threads, active_threads, working_threads, .. }) =
                (&tree.process(process).threads, &overviews[process.0]);
            let has_events = |at: &usize| active_threads.contains(at) || working_threads.contains(at);
            (0..all.len()).filter(|at| *at == 0 || keeps_all || !mpi_threads.contains(at) || has_events(at)).collect()
        };
        let group = |(id, (name, process)): (u32, (String, Option<ProcessIndex>))| Group {
            id: LocationGroupRef(id),
            name,
            process,
            threads: process.map_or(vec![0], threads),
            master: None,
        };
        let groups: Vec<Group> = (0..).zip(ranks.chain(others)).map(group).collect();
        let by_process = groups.iter().filter_map(|group| Some((group.process?, group.id))).collect();
        let mut locations = Self { groups, by_process };
        locations.name_workers(input, worlds, language);
        locations
    }

    /// Numbers each master's workers in the order of their creation.
    fn name_workers<'a>(
        &mut self,
        input: &Input<'_>,
        worlds: &Worlds,
        language: impl Fn(ProcessIndex) -> Option<&'a Language>,
    ) {
        let (parent, mut counts) = (|&child: &ProcessIndex| input.tree.process(child).parent, FxHashMap::default());
        let worker = |group: &Group| {
            let (process, own) = group.process.and_then(|process| Some((process, language(process)?)))?;
            let mut ancestors =
                std::iter::successors(parent(&process), parent).filter(|&above| language(above) == Some(own));
            Some((group.id, ancestors.find_map(|above| self.of(above))?, own))
        };
        let workers: Vec<_> = self.groups[worlds.members().len()..].iter().filter_map(worker).collect();
        let has_one_master = workers.iter().all(|(_, master, _)| *master == workers[0].1);
        for (worker, master, language) in workers {
            let number = *counts.entry(master).and_modify(|count| *count += 1).or_insert(1);
            let whose =
                if has_one_master { String::new() } else { format!(" of {}", self.groups[master.0 as usize].name) };
            let group = &mut self.groups[worker.0 as usize];
            (group.name, group.master) = (format!("{} worker {number}{whose}", language.name), Some(master));
        }
    }

    pub fn of(&self, process: ProcessIndex) -> Option<LocationGroupRef> {
        self.by_process.get(&process).copied()
    }
}
