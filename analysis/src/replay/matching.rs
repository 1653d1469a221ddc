//! Brings each operation to the process of the world that matches it, and each wait to the one that has its location.

use super::windows::Piece;
use crate::{
    survey::Survey,
    trace::{Scope, Span, Stealing},
    waits::{
        Collectives, DeviceUse, Epochs, Executed, Found, Gpus, Inbox, Locks, Lost, Message, Received, Teams,
        for_holder, in_finalize,
    },
};
use anyhow::Result;
use rayon::prelude::*;
use std::mem::take;

pub struct Matching<'a> {
    survey: &'a Survey<'a>,
    /// These two have an entry for each of the survey's processes.
    processes: Vec<(Inbox<'a>, Teams<'a>)>,
    gpus: Vec<Option<Gpus<'a>>>,
    collectives: Collectives,
    epochs: Epochs,
    locks: Locks,
    in_finalize: Found,
}

/// Only the root has the lists. The first two are indexed by process.
pub struct Matched {
    pub received: Vec<Received>,
    /// The most threads of OpenMP teams that worked at once, apart from the first thread.
    pub most_at_work: Vec<usize>,
    pub devices: Vec<DeviceUse>,
    pub collectives_differ: bool,
}

impl<'a> Matching<'a> {
    pub fn new(survey: &'a Survey<'a>, keeps_details: bool) -> Self {
        let Survey { trace, plan, .. } = survey;
        let of_process = |process: u32| {
            let mut inbox = Inbox::new(trace, plan, process);
            inbox.messages = keeps_details.then(Vec::new);
            (inbox, Teams::new(trace, plan.processes[process as usize].working_time))
        };
        let gpus = |process: u32| {
            let mut gpus = Gpus::of(trace, process, plan.processes[process as usize].working_time)?;
            gpus.executed = keeps_details.then(Vec::new);
            Some(gpus)
        };
        let in_finalize = if survey.options.world.is_root() { in_finalize(plan) } else { Found::default() };
        let (collectives, epochs, locks) = Default::default();
        Self {
            survey,
            processes: survey.processes.clone().map(of_process).collect(),
            gpus: survey.processes.clone().map(gpus).collect(),
            collectives,
            epochs,
            locks,
            in_finalize,
        }
    }

    /// Takes the operations out of `pieces`. Returns what has been found out about the survey's own locations.
    pub fn add(&mut self, pieces: &mut [Piece], window: Span) -> Result<Vec<(u32, Lost)>> {
        let (survey @ Survey { trace, plan, owners, .. }, world) = (self.survey, self.survey.options.world);
        let own = |process: u32| (process - survey.processes.start) as usize;
        let mut inputs: Vec<_> = self.processes.iter().map(|_| (vec![], vec![], vec![], vec![])).collect();
        for (source, piece) in survey.sources.iter().zip(&mut *pieces) {
            let process = trace.process(source.location);
            let (_, receives, barriers, regions) = &mut inputs[own(process)];
            receives.push(take(&mut piece.receives));
            barriers.append(&mut piece.barriers);
            regions.append(&mut piece.parallel_regions);
            if !trace.summaries[source.location as usize].sent_by_kind.is_empty() {
                let sends = piece.sends.values().flatten().map(|send| send.what);
                for send in
                    sends.filter(|send| send.stealing == Some(Stealing::Request) && trace.filter.has_time(send.time))
                {
                    self.processes[own(process)].0.received.steals.add(send.time, send.peer, Stealing::Request);
                }
            }
        }
        let sends = pieces.iter_mut().flat_map(|piece| take(&mut piece.sends));
        for list in world.route(sends.map(|(receiver, list)| (owners[receiver as usize], list)))? {
            list.first()
                .map(|send| own(send.what.peer))
                .into_iter()
                .zip([list])
                .for_each(|(at, list)| inputs[at].0.push(list));
        }

        let owner = |id: u32| id as usize % world.size();
        let scope_owner = |scope| match scope {
            Scope::Comm(comm) | Scope::NonBlocking(comm) | Scope::File(_, comm) => owner(comm.0),
            Scope::Window(window) => owner(window.0),
        };
        let collectives = pieces.iter_mut().flat_map(|piece| take(&mut piece.collectives));
        let collectives = world.route(collectives.map(|(scope, list)| (scope_owner(scope), list)))?;
        let group_syncs = pieces.iter_mut().flat_map(|piece| take(&mut piece.group_syncs));
        let group_syncs = world.route(group_syncs.map(|call| (owner(call.what.window.0), call)))?;
        let locks = pieces.iter_mut().flat_map(|piece| take(&mut piece.locks));
        let locks = world.route(locks.map(|lock| (owner(lock.what.target), lock)))?;

        let by_process = self.processes.par_iter_mut().zip(inputs).map(|((inbox, teams), input)| {
            let (mut found, (sends, receives, barriers, regions)) = (Found::default(), input);
            inbox.add(&mut found, sends, receives, window.1);
            teams.add(&mut found, barriers, regions, window);
            found
        });
        let (by_process, by_scope) =
            rayon::join(|| by_process.collect::<Vec<_>>(), || self.collectives.add(trace, plan, collectives, window.1));
        let mut others = take(&mut self.in_finalize);
        pieces.iter().flat_map(|piece| &piece.lock_waits).for_each(|wait| for_holder(&mut others, wait));
        self.epochs.add(&mut others, trace, plan, group_syncs, window.1);
        self.locks.add(&mut others, locks, window.1);
        let on_gpus = self.match_on_gpus(pieces, window.1);
        let found = by_process.into_iter().chain(by_scope).chain(on_gpus).chain([others]).flat_map(|found| found.0);
        world.route(found.map(|(location, lost)| (survey.owner(location), (location, lost))))
    }

    fn match_on_gpus(&mut self, mut pieces: &mut [Piece], end: i64) -> Vec<Found> {
        let (definitions, mut inputs) = (&self.survey.trace.definitions, vec![]);
        for (process, gpus) in self.survey.processes.clone().zip(&mut self.gpus) {
            let locations = definitions.processes[process as usize].locations.clone();
            let own = pieces.split_off_mut(..locations.len()).unwrap_or_default();
            inputs.extend(gpus.as_mut().map(|gpus| (gpus, locations.zip(own))));
        }
        let by_process = inputs.into_par_iter().map(|(gpus, pieces)| {
            let (mut found, mut calls, mut work) = (Found::default(), vec![], vec![]);
            for (location, piece) in pieces {
                piece.steps.iter().for_each(|step| gpus.step(location, step.time, step.path));
                calls.append(&mut piece.gpu_calls);
                work.append(&mut piece.gpu_work);
            }
            gpus.add(&mut found, calls, work, end);
            found
        });
        by_process.collect()
    }

    /// The kernels and copies that have begun since the last call.
    pub fn take_gpu_work(&mut self) -> Vec<Executed> {
        self.gpus.iter_mut().filter_map(|gpus| gpus.as_mut()?.executed.as_mut()).flat_map(take).collect()
    }

    /// The messages that have been matched, or given up, since the last call.
    pub fn take_messages(&mut self) -> Vec<Message> {
        self.processes.iter_mut().filter_map(|(inbox, _)| inbox.messages.as_mut()).flat_map(take).collect()
    }

    pub fn finish(self) -> Result<Matched> {
        let (world, plan) = (self.survey.options.world, &self.survey.plan);
        let own = self.processes.into_iter().map(|(inbox, teams)| (inbox.received, teams.most_at_work));
        let (received, most_at_work) = world.gather(own)?.into_iter().unzip();
        let differ = self.collectives.differ || plan.scopes.values().any(|members| members.has_surplus);
        let devices = world.gather(self.gpus.into_iter().flatten().flat_map(Gpus::finish))?;
        Ok(Matched { received, most_at_work, devices, collectives_differ: world.gather([differ])?.contains(&true) })
    }
}
