//! Determines what all members of each communicator agree on: its name, and which collectives all of them recorded.

use super::{
    comms::{Comms, Local},
    resolver::Resolver,
};
use crate::mpi::replay::{Neighbours, Topology};
use rtrace_probes::layout::MAX_NEIGHBOURS;

impl Resolver<'_> {
    pub(super) fn agree(mut self) -> Comms {
        let mut members_of: Vec<Vec<Local>> = vec![vec![]; self.comms.all.len()];
        self.comms.memberships.iter().for_each(|(&local, membership)| members_of[membership.comm.0].push(local));
        for (process, survey) in self.tree.processes.iter().zip(self.surveys) {
            for &(comm, number) in &survey.incomplete {
                if let Some(membership) = self.comms.membership((process.index, comm)) {
                    self.comms.all[membership.comm.0].incomplete.insert(number);
                }
            }
        }
        for (at, locals) in members_of.iter().enumerate() {
            let is_whole = locals.len() == self.comms.all[at].sides.iter().map(|side| side.len()).sum::<usize>();
            let is_countable = is_whole && self.count_neighbours(locals).is_some();
            let collectives = self.collectives_in_step(locals).filter(|_| is_countable);
            let known_until = locals.iter().map(|local| self.surveys[local.0.0].objects.known_until).min();
            // The clocks are not fitted yet, so a time from one of several hosts cannot be used.
            let known_until = known_until.filter(|&time| is_whole && (time == u64::MAX || self.hosts.len() == 1));
            let names =
                locals.iter().filter_map(|&local| Some((self.worlds.member(local.0), self.local(local).name.clone()?)));
            let name = names.min().map(|(_, name)| name);
            let expired = locals.iter().map(|&local| self.local(local).expired_collectives).max().unwrap_or(0);
            let comm = &mut self.comms.all[at];
            (comm.name, comm.expired) = (name, expired);
            (comm.collectives, comm.known_until) = (collectives.unwrap_or(0), known_until.unwrap_or(0));
        }
        self.comms
    }

    /// The number of leading collectives that pair up. After a collective that failed on only some members, it is
    /// unknown which of their calls belong together.
    fn collectives_in_step(&self, locals: &[Local]) -> Option<u64> {
        let comms = || locals.iter().map(|&local| self.local(local));
        let is_shared = |number: &u64| comms().all(|comm| comm.failures.binary_search(number).is_ok());
        comms()
            .map(|comm| comm.failures.iter().copied().find(|number| !is_shared(number)).unwrap_or(comm.collectives))
            .min()
    }

    /// Counts each rank's neighbours in a distributed graph, where any member may specify any edge. Returns `None` if a
    /// rank has more neighbours than the probes read.
    fn count_neighbours(&mut self, locals: &[Local]) -> Option<()> {
        let mut degrees = vec![(0, 0); locals.len()];
        for &local in locals {
            let Topology::Edges(edges) = &self.local(local).topology else { return Some(()) };
            for &(from, to) in edges {
                degrees.get_mut(to as usize)?.0 += 1;
                degrees.get_mut(from as usize)?.1 += 1;
            }
        }
        for &local @ (process, comm) in locals {
            let &(incoming, outgoing) = degrees.get(self.local(local).shape?.rank as usize)?;
            (incoming.max(outgoing) <= MAX_NEIGHBOURS).then_some(())?;
            self.comms.neighbours.entry(process).or_default().insert(comm, Neighbours::counted(incoming, outgoing));
        }
        Some(())
    }
}
