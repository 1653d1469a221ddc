//! Finds the send for each receive. A message is written only if both its ends were seen and agree, and a receive
//! whose status was ignored gets its length from the send.

mod backlog;
mod entries;
mod inbox;
mod lane;

pub use entries::{Posted, Sent, StoredVerdict, Verdict};
pub use lane::Received;

use crate::{
    replay::LocalComm,
    resolve::{CommIndex, Comms},
    scratch::{List, Scratch},
    survey::Survey,
    tree::ProcessIndex,
    worlds::Worlds,
};
use backlog::Backlog;
use inbox::Inbox;
use lane::Lane;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::io;

/// One process's.
#[derive(Default)]
pub struct Verdicts {
    /// In the order of posting.
    pub receives: List<StoredVerdict>,
    /// By lane.
    pub sends: Vec<Received>,
}

/// A lane, as its receiver sees it.
#[derive(Clone, Copy)]
struct Incoming {
    comm: CommIndex,
    rank: u32,
    sender: ProcessIndex,
    lane: usize,
}

pub fn match_messages(
    surveys: &[Survey],
    worlds: &Worlds,
    comms: &Comms,
    scratch: &Scratch,
) -> io::Result<Vec<Verdicts>> {
    let incoming = route(surveys, worlds, comms);
    let receive = |(at, lanes): (usize, &Vec<Incoming>)| receive_all(ProcessIndex(at), lanes, surveys, comms, scratch);
    let outcomes: Vec<_> = incoming.par_iter().enumerate().map(receive).collect::<io::Result<_>>()?;

    let unreceived = |survey: &Survey| survey.sends.iter().map(|_| Received::default()).collect();
    let mut verdicts: Vec<_> =
        surveys.iter().map(|survey| Verdicts { sends: unreceived(survey), ..Verdicts::default() }).collect();
    for (at, ((receives, received), lanes)) in outcomes.into_iter().zip(incoming).enumerate() {
        verdicts[at].receives = receives;
        lanes.iter().zip(received).for_each(|(from, received)| verdicts[from.sender.0].sends[from.lane] = received);
    }
    Ok(verdicts)
}

/// The lanes that end at each process.
fn route(surveys: &[Survey], worlds: &Worlds, comms: &Comms) -> Vec<Vec<Incoming>> {
    let mut incoming = vec![vec![]; surveys.len()];
    for (sender, survey) in (0..).map(ProcessIndex).zip(surveys) {
        for (lane, to) in survey.objects.lanes.keys().enumerate() {
            let mut add = || {
                let (seat, rank) = (comms.seat((sender, to.comm))?, survey.objects.comm(to.comm).shape?.rank);
                let receiver = worlds.process(*comms.get(seat.comm).peers(seat.side).get(to.peer as usize)?)?;
                incoming[receiver.0].push(Incoming { comm: seat.comm, rank, sender, lane });
                Some(())
            };
            add();
        }
    }
    incoming
}

/// Of the communicators that were in use before the recording began.
fn backlogs(
    process: ProcessIndex,
    lanes: &[Incoming],
    surveys: &[Survey],
    comms: &Comms,
    scratch: &Scratch,
) -> io::Result<FxHashMap<CommIndex, Backlog>> {
    let found = (0..).map(LocalComm).zip(&surveys[process.0].objects.comms).filter(|(_, comm)| comm.was_found);
    let mut all: FxHashMap<_, _> =
        found.filter_map(|(local, _)| Some((comms.seat((process, local))?.comm, Backlog::default()))).collect();
    for from in lanes {
        let (Some(backlog), mut sends) =
            (all.get_mut(&from.comm), surveys[from.sender.0].sends[from.lane].read(scratch))
        else {
            continue;
        };
        while let Some(sent) = sends.next()? {
            backlog.add_send(from.rank, &sent);
        }
    }
    let mut receives = surveys[process.0].receives.read(scratch);
    while !all.is_empty()
        && let Some(posted) = receives.next()?
    {
        let backlog = comms.seat((process, posted.comm())).and_then(|seat| all.get_mut(&seat.comm));
        backlog.into_iter().for_each(|backlog| backlog.add_receive(&posted));
    }
    Ok(all)
}

fn receive_all(
    process: ProcessIndex,
    lanes: &[Incoming],
    surveys: &[Survey],
    comms: &Comms,
    scratch: &Scratch,
) -> io::Result<(List<StoredVerdict>, Vec<Received>)> {
    let mut inboxes: FxHashMap<CommIndex, Inbox<'_>> = FxHashMap::default();
    for from in lanes {
        let inbox = inboxes.entry(from.comm).or_default();
        inbox.horizon = comms.get(from.comm).horizon;
        inbox.lanes.insert(from.rank, Lane::new(surveys[from.sender.0].sends[from.lane].read(scratch)));
    }
    for (comm, backlog) in backlogs(process, lanes, surveys, comms, scratch)? {
        inboxes.entry(comm).or_default().start_with(&backlog);
    }
    let (mut receives, mut verdicts) = (surveys[process.0].receives.read(scratch), List::default());
    while let Some(posted) = receives.next()? {
        let verdict = match comms.seat((process, posted.comm())) {
            Some(seat) => inboxes.entry(seat.comm).or_default().receive(&posted)?,
            None => Verdict::Unmatched,
        };
        verdicts.push(scratch, verdict.into())?;
    }
    verdicts.finish(scratch)?;
    let finish = |from: &Incoming| inboxes.get_mut(&from.comm)?.lanes.remove(&from.rank).map(Lane::finish);
    Ok((verdicts, lanes.iter().map(finish).map(Option::unwrap_or_default).collect()))
}
