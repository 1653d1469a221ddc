//! What the members of each communicator agree on.

use super::{Comms, Local, Resolver};
use crate::replay::{Neighbours, Topology};
use rtrace_probes::layout::MAX_NEIGHBOURS;

impl Resolver<'_> {
    pub(super) fn agree(mut self) -> Comms {
        let mut seated: Vec<Vec<Local>> = vec![vec![]; self.comms.all.len()];
        self.comms.seats.iter().for_each(|(&local, seat)| seated[seat.comm.0].push(local));
        for (process, survey) in self.tree.processes.iter().zip(self.surveys) {
            for &(comm, number) in &survey.spoiled {
                if let Some(seat) = self.comms.seat((process.index, comm)) {
                    self.comms.all[seat.comm.0].spoiled.insert(number);
                }
            }
        }
        for (at, locals) in seated.iter().enumerate() {
            let is_whole = locals.len() == self.comms.all[at].sides.iter().map(|side| side.len()).sum::<usize>();
            let is_countable = is_whole && self.count_neighbours(locals).is_some();
            let collectives = self.collectives_in_step(locals).filter(|_| is_countable);
            let horizon = locals.iter().map(|local| self.surveys[local.0.0].objects.horizon).min();
            // The times of several hosts cannot be compared yet.
            let horizon = horizon.filter(|&time| is_whole && (time == u64::MAX || self.hosts.len() == 1));
            let names =
                locals.iter().filter_map(|&local| Some((self.worlds.member(local.0), self.local(local).name.clone()?)));
            let name = names.min().map(|(_, name)| name);
            let comm = &mut self.comms.all[at];
            comm.name = name;
            (comm.collectives, comm.horizon) = (collectives.unwrap_or(0), horizon.unwrap_or(0));
        }
        self.comms
    }

    /// After a collective that failed on some members only, it is unknown which of their calls belong together.
    fn collectives_in_step(&self, locals: &[Local]) -> Option<u64> {
        let comms = || locals.iter().map(|&local| self.local(local));
        let is_shared = |number: &u64| comms().all(|comm| comm.failures.binary_search(number).is_ok());
        comms()
            .map(|comm| comm.failures.iter().copied().find(|number| !is_shared(number)).unwrap_or(comm.collectives))
            .min()
    }

    /// In a distributed graph any member may give any edge. `None` if a rank has more than the probes read.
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
