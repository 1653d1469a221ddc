//! Writes a made-up archive: ranks on a ring that exchange halos, one of which is slow in some steps. The tests and the
//! benchmark use it for more ranks than a machine can run.

use anyhow::{Context, Result};
use rtrace_otf2::*;

const RANKS_PER_HOST: usize = 64;
const REGIONS: [&str; 7] = ["step", "smooth", "refine", "MPI_Irecv", "MPI_Isend", "MPI_Waitall", "MPI_Allreduce"];
const WORLD: CommRef = CommRef(0);
/// In nanoseconds.
const WORK: u64 = 1_000_000;
const CALL: u64 = 4_000;
const TRANSFER: u64 = 60_000;
const STEPS_PER_REDUCTION: usize = 50;

/// When a rank begins a step, ends its work, has its halos, and ends the step.
#[derive(Clone, Copy, Default)]
struct Step {
    start: u64,
    smoothed: u64,
    refined: u64,
    received: u64,
    end: u64,
}

fn neighbours(rank: usize, ranks: usize) -> [usize; 2] {
    [(rank + ranks - 1) % ranks, (rank + 1) % ranks]
}

fn simulate(ranks: usize, steps: usize) -> Vec<Vec<Step>> {
    let mut all = vec![vec![Step::default(); ranks]];
    for nth in 0..steps {
        let work = |(rank, previous): (usize, &Step)| {
            let noise =
                ((rank * steps + nth) as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29).wrapping_mul(31)
                    >> 48;
            let is_slow = rank == ranks / 3 && nth % STEPS_PER_REDUCTION == 5;
            let smoothed = previous.end + WORK + noise;
            Step {
                start: previous.end,
                smoothed,
                refined: smoothed + if is_slow { 15 * WORK } else { WORK / 4 },
                ..*previous
            }
        };
        let mut next: Vec<_> = all[nth].iter().enumerate().map(work).collect();
        for rank in 0..ranks {
            let sent =
                neighbours(rank, ranks).map(|other| next[other].refined).into_iter().fold(next[rank].refined, u64::max);
            next[rank].received = sent + 4 * CALL + TRANSFER;
        }
        let last = next.iter().map(|step| step.received).max().filter(|_| (nth + 1) % STEPS_PER_REDUCTION == 0);
        next.iter_mut().for_each(|step| step.end = last.map_or(step.received, |last| last + TRANSFER));
        all.push(next);
    }
    all.split_off(1)
}

fn write_rank(out: &mut Events<'_>, rank: usize, steps: &[Vec<Step>]) -> rtrace_otf2::Result {
    let [step, smooth, refine, irecv, isend, waitall, allreduce] = [0, 1, 2, 3, 4, 5, 6].map(RegionRef);
    for (tag, all) in (0..).zip(steps) {
        let (own, peers) = (all[rank], neighbours(rank, all.len()).map(|peer| peer as u32));
        let bytes = |sender: u32| 4096 + 8 * u64::from(sender % 97);
        out.enter(own.start, step)?;
        for (region, start, end) in [(smooth, own.start, own.smoothed), (refine, own.smoothed, own.refined)] {
            out.enter(start, region).and_then(|()| out.leave(end, region))?;
        }
        for request in 0..4 {
            let (time, region) = (own.refined + request * CALL, if request < 2 { irecv } else { isend });
            out.enter(time, region)?;
            match request.checked_sub(2) {
                None => out.irecv_request(time, request)?,
                Some(side) => out.isend(time, peers[side as usize], WORLD, tag, bytes(rank as u32), request)?,
            }
            out.leave(time + CALL, region)?;
        }
        out.enter(own.refined + 4 * CALL, waitall)?;
        for (request, peer) in (0..).zip(peers) {
            out.irecv(own.received, peer, WORLD, tag, bytes(peer), request)?;
            out.isend_complete(own.received, request + 2)?;
        }
        out.leave(own.received, waitall)?;
        if own.end > own.received {
            out.enter(own.received, allreduce)?;
            out.collective_end(own.end, CollectiveOp::ALLREDUCE, WORLD, Root::NONE, 8, 8)?;
            out.leave(own.end, allreduce)?;
        }
        out.leave(own.end, step)?;
    }
    Ok(())
}

fn define(out: &mut Definitions<'_>, events: &[u64], length: u64) -> rtrace_otf2::Result {
    let mut strings = 0;
    let mut text = |out: &mut Definitions<'_>, text: &str| {
        strings += 1;
        out.string(StringRef(strings - 1), text).map(|()| StringRef(strings - 1))
    };
    out.clock(1_000_000_000, 0, length, UNDEFINED_U64)?;
    let (empty, thread) = (text(out, "")?, text(out, "Master thread")?);
    for host in 0..events.len().div_ceil(RANKS_PER_HOST) as u32 {
        text(out, &format!("node{host}")).and_then(|name| out.node(NodeRef(host), name, empty, NodeRef::NONE))?;
    }
    for (rank, &count) in (0..).zip(events) {
        let name = text(out, &format!("MPI Rank {rank}"))?;
        out.process(LocationGroupRef(rank), name, NodeRef(rank / RANKS_PER_HOST as u32), LocationGroupRef::NONE)?;
        out.thread(LocationRef(rank.into()), thread, count, LocationGroupRef(rank))?;
    }
    for (id, name) in (0..).zip(REGIONS) {
        let name = text(out, name)?;
        out.region(RegionRef(id), name, name, empty, RegionRole::FUNCTION, Paradigm::USER, empty, 0)?;
    }
    let ranks: Vec<_> = (0..events.len() as u64).collect();
    out.group(GroupRef(0), empty, GroupType::LOCATIONS, Paradigm::MPI, &ranks)?;
    out.group(GroupRef(1), empty, GroupType::MEMBERS, Paradigm::MPI, &ranks)?;
    out.comm(WORLD, empty, GroupRef(1), CommRef::NONE, CommFlags::NONE)
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [ranks, steps, folder] = arguments.as_array().context("usage: halo RANKS STEPS FOLDER")?;
    let (ranks, steps) = (ranks.parse()?, simulate(ranks.parse()?, steps.parse()?));
    let (mut archive, mut events) = (Archive::create(folder.as_ref(), "a made-up job", ranks)?, vec![]);
    for rank in 0..ranks {
        let mut out = archive.events(LocationRef(rank as u64), &[], 0.0)?;
        write_rank(&mut out, rank, &steps)?;
        events.push(out.close()?);
    }
    define(&mut archive.definitions()?, &events, steps.iter().flatten().map(|step| step.end).max().unwrap_or(0))?;
    Ok(archive.close()?)
}
