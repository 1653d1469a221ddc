//! Sorts the processes that initialised MPI into worlds, and numbers all ranks of all worlds.

use crate::{
    Source,
    survey::Survey,
    tree::{ProcessIndex, Tree},
};
use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;
use std::ops::Range;

const PLAUSIBLE_RANKS: u32 = 1 << 14;

/// A rank's number among those of all worlds. It is also the id of its location group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Member(pub u32);

/// What the ranks of one world have in common.
#[derive(PartialEq, Eq, Hash)]
enum Kinship<'a> {
    Alone(ProcessIndex),
    Job(&'a str),
    Launcher(Option<ProcessIndex>),
}

#[derive(Default)]
pub struct Worlds {
    /// In the order in which they started.
    pub worlds: Vec<Range<u32>>,
    /// By member; `None` for a rank that was not traced.
    processes: Vec<Option<ProcessIndex>>,
    members: FxHashMap<ProcessIndex, Member>,
}

impl Worlds {
    pub fn find(source: &Source<'_>, surveys: &[Survey]) -> Result<Self> {
        let tree = &source.tree;
        check_sizes(tree, surveys)?;
        let mut found = Self::default();
        let mut starts: FxHashMap<(Kinship<'_>, u32), Vec<u32>> = FxHashMap::default();
        for (process, survey) in tree.processes.iter().zip(surveys) {
            let Some(init) = survey.objects.init else { continue };
            let kinship = if init.size == 1 { Kinship::Alone(process.index) } else { kinship(source, process.index) };
            // A launcher may run one program after another; each rank goes to the first world that still lacks it.
            let starts = starts.entry((kinship, init.size)).or_default();
            let vacant = starts.iter().copied().find(|start| found.processes[(start + init.rank) as usize].is_none());
            let start = vacant.unwrap_or_else(|| {
                let start = found.processes.len() as u32;
                found.worlds.push(start..start + init.size);
                found.processes.resize((start + init.size) as usize, None);
                starts.push(start);
                start
            });
            found.processes[(start + init.rank) as usize] = Some(process.index);
            found.members.insert(process.index, Member(start + init.rank));
        }
        Ok(found)
    }

    pub fn member(&self, process: ProcessIndex) -> Option<Member> {
        self.members.get(&process).copied()
    }

    pub fn process(&self, member: Member) -> Option<ProcessIndex> {
        self.processes[member.0 as usize]
    }

    pub fn members(&self) -> impl ExactSizeIterator<Item = Member> + use<> {
        (0..self.processes.len() as u32).map(Member)
    }

    /// The world's place in `worlds`, and the rank in it.
    pub fn place(&self, member: Member) -> (usize, u32) {
        let world = self.worlds.partition_point(|world| world.end <= member.0);
        (world, member.0 - self.worlds[world].start)
    }
}

/// Each rank gets a location, traced or not, so a size that damage has made up would take all memory.
fn check_sizes(tree: &Tree, surveys: &[Survey]) -> Result<()> {
    let sizes = || {
        tree.processes.iter().zip(surveys).filter_map(|(process, survey)| Some((process, survey.objects.init?.size)))
    };
    for (process, size) in sizes().filter(|&(_, size)| size > PLAUSIBLE_RANKS) {
        let is_confirmed = tree.program(process.index).placement.size == Some(size)
            || sizes().any(|(other, its)| its == size && other.index != process.index);
        ensure!(
            is_confirmed,
            "the spool is damaged: process {} claims to be one of {size} ranks, and nothing else says so",
            process.pid
        );
    }
    Ok(())
}

fn kinship<'a>(source: &'a Source<'_>, process: ProcessIndex) -> Kinship<'a> {
    let tree = &source.tree;
    let placement = &tree.program(process).placement;
    if let Some(job) = placement.job.as_ref().or(source.host(tree.process(process)).job.as_ref()) {
        return Kinship::Job(job);
    }
    // Wrapper scripts have the rank's own variables, and MPICH's launcher has a proxy for each host.
    let is_between = |ancestor: &ProcessIndex| {
        let program = tree.program(*ancestor);
        placement.rank.is_some() && program.placement == *placement || program.name() == "hydra_pmi_proxy"
    };
    let mut ancestors = std::iter::successors(tree.process(process).parent, |&child| tree.process(child).parent);
    Kinship::Launcher(ancestors.find(|ancestor| !is_between(ancestor)))
}
