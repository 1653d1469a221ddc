//! Sorts the processes that initialised MPI into worlds, and numbers all ranks of all worlds.

use crate::{
    input::Input,
    mpi::survey::Survey,
    tree::{ProcessIndex, Tree},
};
use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// A larger world must be confirmed by a second process or by the launcher.
const PLAUSIBLE_RANKS: u32 = 1 << 14;

/// A rank's number among those of all worlds. It is also the id of its location group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Member(pub u32);

/// What the ranks of one world have in common, and other worlds' ranks do not.
#[derive(PartialEq, Eq, Hash)]
enum WorldKey<'a> {
    Alone(ProcessIndex),
    Job(&'a str),
    Launcher(Option<ProcessIndex>),
}

#[derive(Default)]
pub struct Worlds {
    /// Each world's range of members, in the order in which the worlds started.
    pub worlds: Vec<Range<u32>>,
    /// Indexed by `Member`; `None` for a rank that was not traced.
    processes: Vec<Option<ProcessIndex>>,
    members: FxHashMap<ProcessIndex, Member>,
}

impl Worlds {
    pub fn find(input: &Input<'_>, surveys: &[Survey]) -> Result<Self> {
        let tree = &input.tree;
        check_sizes(tree, surveys)?;
        let mut found = Self::default();
        let mut starts: FxHashMap<(WorldKey<'_>, u32), Vec<u32>> = FxHashMap::default();
        for (process, survey) in tree.processes.iter().zip(surveys) {
            let Some(init) = survey.objects.init else { continue };
            let world_key =
                if init.size == 1 { WorldKey::Alone(process.index) } else { world_key(input, process.index) };
            // A launcher may run one program after another; each rank goes to the first world that still lacks it.
            let starts = starts.entry((world_key, init.size)).or_default();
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

    /// The index of the member's world in `worlds`, and its rank in that world.
    pub fn place(&self, member: Member) -> (usize, u32) {
        let world = self.worlds.partition_point(|world| world.end <= member.0);
        (world, member.0 - self.worlds[world].start)
    }
}

/// Each rank gets a location, traced or not, so a huge size from a damaged spool would exhaust the memory.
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

fn world_key<'a>(input: &'a Input<'_>, process: ProcessIndex) -> WorldKey<'a> {
    let tree = &input.tree;
    let placement = &tree.program(process).placement;
    if let Some(job) = placement.job.as_ref().or(input.host(tree.process(process)).job.as_ref()) {
        return WorldKey::Job(job);
    }
    // Skip the ancestors between a rank and its launcher: wrapper scripts, which have the rank's own environment
    // variables, and the proxy that MPICH's launcher runs on each host.
    let is_between = |ancestor: &ProcessIndex| {
        let program = tree.program(*ancestor);
        placement.rank.is_some() && program.placement == *placement || program.name() == "hydra_pmi_proxy"
    };
    let mut ancestors = std::iter::successors(tree.process(process).parent, |&child| tree.process(child).parent);
    WorldKey::Launcher(ancestors.find(|ancestor| !is_between(ancestor)))
}
