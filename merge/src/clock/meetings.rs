//! Collectives, as evidence about clocks: no member has its result before those have entered whom it comes from.

use super::{Clocks, Evidence};
use crate::{call::Call, matching::Matcher, replay::Collective, tree::ProcessIndex};
use rtrace_otf2::CollectiveOp as Op;
use rustc_hash::FxHashMap;
use std::{collections::BTreeMap, io};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// One member's part in a collective.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Meeting {
    number: u64,
    /// When it entered, if all who take depend on that; else 0.
    gives: u64,
    /// When it left, if it depends on all who give; else 0.
    takes: u64,
}

impl Meeting {
    /// For a call that has returned.
    pub fn new(collective: &Collective, call: &Call) -> Option<Self> {
        let (gives, takes) = match (collective.operation, collective.bytes.filter(|_| collective.request.is_none())?) {
            (Op::BARRIER, _) => (true, true),
            (
                Op::ALLREDUCE | Op::ALLGATHER | Op::ALLTOALL | Op::BCAST | Op::SCATTER | Op::REDUCE | Op::GATHER,
                (sent, received),
            ) => (sent > 0, received > 0),
            _ => return None,
        };
        Some(Self {
            number: collective.number,
            gives: if gives { call.enter } else { 0 },
            takes: if takes { call.leave } else { 0 },
        })
    }
}

pub fn observe(
    Matcher { tree, surveys, comms, scratch, .. }: Matcher<'_>,
    clocks: &Clocks,
    mut evidence: Evidence,
) -> io::Result<Evidence> {
    let mut members = FxHashMap::<_, Vec<_>>::default();
    for (process, survey) in (0..).map(ProcessIndex).zip(surveys) {
        for (&comm, meetings) in &survey.meetings {
            let seat = comms.seat((process, comm)).filter(|seat| !comms.get(seat.comm).is_inter());
            seat.into_iter()
                .for_each(|seat| members.entry(seat.comm).or_default().push((tree.process(process).host, meetings)));
        }
    }
    for (comm, members) in members.into_iter().filter(|(_, all)| all.iter().any(|&(host, _)| host != all[0].0)) {
        let mut readers: Vec<_> = members.iter().map(|&(host, meetings)| (host, meetings.read(scratch))).collect();
        loop {
            let next = readers
                .iter_mut()
                .filter_map(|(_, reader)| reader.peek().transpose())
                .map(|meeting| Ok(meeting?.number));
            let Some(number) = next.collect::<io::Result<Vec<_>>>()?.into_iter().min() else { break };
            // By host: the last to enter, and the first to leave.
            let (mut given, mut taken) = (BTreeMap::<usize, u64>::new(), BTreeMap::<usize, u64>::new());
            for (host, reader) in &mut readers {
                let Some(Meeting { gives, takes, .. }) = reader.peek()?.filter(|meeting| meeting.number == number)
                else {
                    continue;
                };
                reader.next()?;
                (gives > 0).then(|| given.entry(*host).and_modify(|last| *last = gives.max(*last)).or_insert(gives));
                (takes > 0).then(|| taken.entry(*host).and_modify(|first| *first = takes.min(*first)).or_insert(takes));
            }
            let [given, taken] = [given, taken]
                .map(|all| all.into_iter().map(|(host, time)| (host, clocks.global(host, time))).collect::<Vec<_>>());
            for &from in given.iter().filter(|_| comms.get(comm).all_saw(number)) {
                taken.iter().for_each(|&to| evidence.add(from, to));
            }
        }
    }
    Ok(evidence)
}
