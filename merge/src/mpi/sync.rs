//! Synchronises the hosts' clocks by their messages and collectives.

use crate::{
    clock::{Clocks, Evidence, fit},
    division::Division,
    input::Input,
    mpi::{
        matching::{Matcher, Verdicts},
        observation::SyncPoint,
    },
    tree::ProcessIndex,
};
use anyhow::Result;
use rustc_hash::FxHashMap;
use std::{collections::BTreeMap, io};

/// The number of linear pieces for a clock that no straight line fits.
const WINDOWS: usize = 256;

/// Fitting the clocks needs matched messages, and matching wildcards needs the clocks, so the two alternate.
pub fn match_and_fit(
    division: &Division<'_>,
    input: &Input<'_>,
    matcher: Matcher<'_>,
) -> Result<(Vec<Verdicts>, Clocks)> {
    let all = input.hosts.iter().map(|host| host.wall.clone()).filter(|_| input.hosts.len() > 1).collect();
    let mut clocks = Clocks { all, uncertainty: None, contradiction: 0 };
    if input.hosts.len() == 1 {
        return Ok((matcher.match_all(division, &clocks, 0, &Evidence::default())?.0, clocks));
    }
    let blank = |clocks: &Clocks, windows| {
        let starts = (0..).zip(&input.hosts).map(|(nth, host)| clocks.global(nth, host.started));
        let ends = (0..).zip(&input.tree.recordings).map(|(nth, recording)| clocks.global(nth, recording.stopped));
        Evidence::over(starts.min().unwrap_or(0)..ends.max().unwrap_or(0), windows)
    };
    let fit_all = |clocks: &Clocks, own: Evidence| {
        let own = division.world.agree(observe(division, matcher, clocks, own).map_err(Into::into))?;
        let mut all = division.world.share(vec![own])?;
        let mut sum = all.pop().unwrap_or_default();
        all.into_iter().for_each(|other| sum.absorb(other));
        anyhow::Ok(fit(clocks, sum))
    };
    let most_slack = if input.tree.is_attached() { input.skew() } else { u64::MAX };
    let mut slack = most_slack;
    if input.tree.is_attached() {
        clocks = fit_all(&clocks, blank(&clocks, 1))?;
        slack = clocks.slack().min(most_slack);
    }
    let round = |clocks: &Clocks, slack, windows| {
        let (verdicts, evidence) = matcher.match_all(division, clocks, slack, &blank(clocks, windows))?;
        anyhow::Ok((verdicts, fit_all(clocks, evidence)?))
    };
    let (_, rough) = round(&clocks, slack, 1)?;
    let slack = rough.slack().min(most_slack);
    match round(&rough, slack, 1)? {
        (_, straight) if straight.contradiction > 0 => round(&straight, straight.slack().min(most_slack), WINDOWS),
        fitted => Ok(fitted),
    }
}

/// Adds collectives to the evidence: no member has its result before the members that contribute to it have entered.
fn observe(
    Division { world, .. }: &Division<'_>,
    Matcher { tree, surveys, comms, scratch, .. }: Matcher<'_>,
    clocks: &Clocks,
    mut evidence: Evidence,
) -> io::Result<Evidence> {
    let mut members = FxHashMap::<_, Vec<_>>::default();
    for (process, survey) in (0..).map(ProcessIndex).zip(surveys) {
        for (&comm, sync_points) in &survey.sync_points {
            let membership =
                comms.membership((process, comm)).filter(|membership| !comms.get(membership.comm).is_inter());
            membership.into_iter().for_each(|membership| {
                members.entry(membership.comm).or_default().push((tree.process(process).host, sync_points))
            });
        }
    }
    members.retain(|comm, _| comm.0 % world.size() == world.rank());
    for (comm, members) in members.into_iter().filter(|(_, all)| all.iter().any(|&(host, _)| host != all[0].0)) {
        let mut readers: Vec<_> =
            members.iter().map(|&(host, sync_points)| (host, sync_points.read(scratch))).collect();
        loop {
            let next =
                readers.iter_mut().filter_map(|(_, reader)| reader.peek().transpose()).map(|point| Ok(point?.number));
            let Some(number) = next.collect::<io::Result<Vec<_>>>()?.into_iter().min() else { break };
            // By host: the last to enter, and the first to leave.
            let (mut given, mut taken) = (BTreeMap::<usize, u64>::new(), BTreeMap::<usize, u64>::new());
            for (host, reader) in &mut readers {
                let Some(SyncPoint { gives, takes, .. }) = reader.peek()?.filter(|point| point.number == number) else {
                    continue;
                };
                reader.next()?;
                (gives > 0).then(|| given.entry(*host).and_modify(|last| *last = gives.max(*last)).or_insert(gives));
                (takes > 0).then(|| taken.entry(*host).and_modify(|first| *first = takes.min(*first)).or_insert(takes));
            }
            let [given, taken] = [given, taken]
                .map(|all| all.into_iter().map(|(host, time)| (host, clocks.global(host, time))).collect::<Vec<_>>());
            for &from in given.iter().filter(|_| comms.get(comm).is_complete(number)) {
                taken.iter().for_each(|&to| evidence.add(from, to));
            }
        }
    }
    Ok(evidence)
}
