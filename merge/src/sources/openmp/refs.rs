//! The definitions that OpenMP's events refer to: regions, and a communicator for each team.

use super::survey::Survey;
use crate::{
    job::Job,
    output::{DefinitionWriter, LockAttributes, Region, Registry, Table},
};
use anyhow::Result;
use rtrace_otf2::{CommFlags, CommRef, GroupRef, GroupType, LocationRef, Paradigm, RegionRef, RegionRole};
use rtrace_spool::Role;
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;

/// One of the runtime's functions, or an outlined one.
#[derive(Clone, Copy)]
pub struct Known {
    pub role: Role,
    pub region: Option<RegionRef>,
    /// The region that follows its own: a section's body, or a team's implicit barrier.
    pub next: Option<RegionRef>,
}

#[derive(Default)]
pub struct Refs {
    /// By host and id.
    pub known: FxHashMap<(usize, u32), Known>,
    pub implicit_barrier: Option<RegionRef>,
    pub worksharing_loop: Option<RegionRef>,
    pub lock: Option<LockAttributes>,
    /// By process: the communicator of its first team. The others follow.
    pub first_comms: Vec<u32>,
    /// The members of all teams, in the order of their communicators.
    teams: Vec<Vec<LocationRef>>,
    first_comm: u32,
    /// The group of all those locations. The teams' groups follow.
    first_group: u32,
}

fn region(registry: &mut Registry, name: &str, role: RegionRole) -> RegionRef {
    registry.add_region(Region::new(name, Paradigm::OPEN_MP, role))
}

impl Refs {
    pub fn assign(job: &Job<'_>, surveys: &[Survey], registry: &mut Registry) -> Self {
        let mut refs = Self { first_comm: registry.next_comm, first_group: registry.next_group, ..Self::default() };
        let all = job.input.tree.processes.iter().zip(surveys);
        let called: BTreeSet<_> =
            all.clone().flat_map(|(process, it)| it.called.iter().map(|&id| (process.host, id))).collect();
        called.into_iter().for_each(|(host, id)| refs.add_function(job, host, id, registry));
        refs.worksharing_loop =
            surveys.iter().any(|survey| survey.has_loops).then(|| region(registry, "!$omp for", RegionRole::LOOP));
        for (process, survey) in all {
            refs.first_comms.push(refs.first_comm + refs.teams.len() as u32);
            let Some(group) = job.locations.of(process.index).map(|id| &job.locations.groups[id.0 as usize]) else {
                continue;
            };
            let location = |thread: &usize| Some(group.location(group.threads.binary_search(thread).ok()?));
            refs.teams.extend(survey.teams.iter().map(|members| members.iter().filter_map(location).collect()));
        }
        registry.next_comm += refs.teams.len() as u32;
        registry.next_group += refs.teams.len() as u32 + u32::from(!refs.teams.is_empty());
        refs
    }

    fn add_function(&mut self, job: &Job<'_>, host: usize, id: u32, registry: &mut Registry) {
        let functions = &job.input.hosts[host].functions;
        let role = functions.get(id).role;
        let (own, next) = match role {
            Role::Function | Role::Probe | Role::Fork | Role::LoopFork => (None, None),
            Role::Parallel => {
                (Some(RegionRole::PARALLEL), Some(("!$omp implicit barrier", RegionRole::IMPLICIT_BARRIER)))
            }
            Role::Barrier => (Some(RegionRole::BARRIER), None),
            Role::Task => (Some(RegionRole::TASK), None),
            Role::TaskWait => (Some(RegionRole::TASK_WAIT), None),
            Role::Critical { .. } => {
                (Some(RegionRole::CRITICAL), Some(("!$omp critical sblock", RegionRole::CRITICAL_BLOCK)))
            }
            Role::Ordered => (Some(RegionRole::ORDERED), None),
            Role::Lock => (Some(RegionRole::WRAPPER), None),
        };
        let own = own.map(|kind| registry.add_region(Region::of_function(functions, id, Paradigm::OPEN_MP, kind)));
        let next = next.map(|(name, role)| region(registry, name, role));
        match role {
            Role::Parallel => self.implicit_barrier = next,
            Role::Critical { .. } | Role::Lock => self.lock = Some(LockAttributes::define(registry)),
            _ => {}
        }
        self.known.insert((host, id), Known { role, region: own, next });
    }

    pub fn write(&self, writer: &mut DefinitionWriter<'_>) -> Result<()> {
        if self.teams.is_empty() {
            return Ok(());
        }
        let (all, nothing): (Table<_>, _) =
            (self.teams.iter().flatten().map(|location| location.0).collect(), writer.text("")?);
        let locations = Vec::from_iter(all.iter().copied());
        writer.out.group(GroupRef(self.first_group), nothing, GroupType::LOCATIONS, Paradigm::OPEN_MP, &locations)?;
        for (nth, team) in (0..).zip(&self.teams) {
            let members: Vec<_> =
                team.iter().filter_map(|location| Some(all.get_index_of(&location.0)? as u64)).collect();
            let (group, name) = (GroupRef(self.first_group + 1 + nth), writer.text(&format!("Thread team {nth}"))?);
            writer.out.group(group, nothing, GroupType::MEMBERS, Paradigm::OPEN_MP, &members)?;
            writer.out.comm(CommRef(self.first_comm + nth), name, group, CommRef::NONE, CommFlags::NONE)?;
        }
        Ok(())
    }
}
