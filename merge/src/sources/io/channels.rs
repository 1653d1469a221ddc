//! Turns the bytes on pipes and sockets between the job's processes into messages.
//!
//! A channel is one direction of a pipe or a socket on one host. Each write is a message, which the read that gets its
//! first byte receives.

use super::{
    files::File,
    survey::{Survey, Transfer},
};
use crate::{job::Job, output::Table, tree::ProcessIndex};
use indexmap::IndexMap;
use rtrace_otf2::LocationGroupRef;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Channel {
    Pipe(u64),
    Stream { is_tcp: bool, from: u32, to: u32 },
}

#[derive(Clone, Copy)]
pub struct Message {
    /// The other process's index in `Messages::members`.
    pub peer: u32,
    /// The number of the channel.
    pub tag: u32,
    pub bytes: u64,
}

/// What a transfer has turned out to be.
#[derive(Clone, Default)]
pub struct Outcome {
    /// Both ends of its channel are in the archive. Otherwise it is like a call on a file.
    pub is_internal: bool,
    /// What it sends, or what it receives.
    pub messages: Vec<Message>,
}

pub struct Messages {
    /// The processes that send or receive.
    pub members: Table<LocationGroupRef>,
    /// By process, in the order of `Survey::transfers`.
    pub outcomes: Vec<Vec<Outcome>>,
}

/// A transfer, by its process and its index there.
type Place = (usize, usize);

/// Pairs each write with the read that gets its first byte. Both are indices into `transfers`.
///
/// If `may_have_gaps`, reads may be missing, and a read that has emptied the channel puts the count right again.
fn pair(transfers: &[Transfer], may_have_gaps: bool) -> Vec<(usize, usize)> {
    let mut order: Vec<_> = (0..transfers.len()).filter(|&at| transfers[at].bytes > 0).collect();
    order.sort_by_key(|&at| if transfers[at].is_write { (transfers[at].start, 0) } else { (transfers[at].end, 1) });
    let (mut unread, mut pairs) = (VecDeque::new(), vec![]);
    for at in order {
        let Transfer { bytes: mut left, start, is_write, is_short, .. } = transfers[at];
        if is_write {
            unread.push_back((at, left));
            continue;
        }
        if may_have_gaps && is_short {
            let ended = unread.iter().take_while(|&&(write, _)| transfers[write].end < start);
            let mut waiting: u64 = ended.map(|&(_, bytes)| bytes).sum();
            while waiting > left {
                waiting -= unread.pop_front().map_or(waiting, |(_, bytes)| bytes);
            }
        }
        while let Some((write, bytes)) = unread.front_mut().filter(|_| left > 0) {
            pairs.extend((*bytes == transfers[*write].bytes).then_some((*write, at)));
            let taken = left.min(*bytes);
            (left, *bytes) = (left - taken, *bytes - taken);
            unread.pop_front_if(|(_, bytes)| *bytes == 0);
        }
    }
    pairs
}

/// The transfers of each channel, by host.
fn channels(job: &Job<'_>, surveys: &[Survey]) -> IndexMap<(usize, Channel), Vec<Place>> {
    let processes = || job.input.tree.processes.iter().zip(surveys);
    // An end of a Unix socket may not know the other, if that has not been accepted yet, or is closed already.
    let mut peers = FxHashMap::default();
    for (process, file) in processes().flat_map(|(process, survey)| survey.files.iter().map(move |it| (process, it))) {
        if let File::Stream { is_tcp: false, own, peer: peer @ 1.. } = *file {
            peers.extend([((process.host, own), peer), ((process.host, peer), own)]);
        }
    }
    let mut all = IndexMap::<_, Vec<_>>::new();
    for (process, survey) in processes() {
        for (at, transfer) in survey.transfers.iter().enumerate() {
            let channel = match *survey.resolved(transfer.file) {
                File::Pipe(key) => Channel::Pipe(key),
                File::Stream { is_tcp, own, peer } => {
                    let peer = peers.get(&(process.host, own)).copied().filter(|_| !is_tcp).unwrap_or(peer);
                    let (from, to) = if transfer.is_write { (own, peer) } else { (peer, own) };
                    Channel::Stream { is_tcp, from, to }
                }
                _ => continue,
            };
            all.entry((process.host, channel)).or_default().push((process.index.0, at));
        }
    }
    all
}

impl Messages {
    pub fn of(job: &Job<'_>, surveys: &[Survey]) -> Self {
        let outcomes = surveys.iter().map(|survey| vec![Outcome::default(); survey.transfers.len()]).collect();
        let mut all = Self { members: Table::default(), outcomes };
        let has_gaps = |&(process, _): &Place| {
            let own = &job.input.tree.processes[process];
            let has_pauses =
                !job.input.tree.recording(own).switches.is_empty() || !job.overviews[process].switches.is_empty();
            has_pauses || surveys[process].has_gap || own.attach.is_some() || job.input.host(own).since() > 0
        };
        for (tag, places) in (0..).zip(channels(job, surveys).into_values()) {
            let transfers: Vec<_> = places.iter().map(|&(process, at)| surveys[process].transfers[at]).collect();
            let group = |at: usize| {
                let id = job.locations.of(ProcessIndex(places[at].0))?;
                job.locations.groups[id.0 as usize]
                    .threads
                    .binary_search(&(transfers[at].thread as usize))
                    .ok()
                    .and(Some(id))
            };
            let has_end =
                |is_write| (0..places.len()).any(|at| transfers[at].is_write == is_write && group(at).is_some());
            if !has_end(true) || !has_end(false) {
                continue;
            }
            places.iter().for_each(|&(process, at)| all.outcomes[process][at].is_internal = true);
            for (write, read) in pair(&transfers, places.iter().any(has_gaps)) {
                let Some((from, to)) = group(write).zip(group(read)).filter(|(from, to)| from != to) else { continue };
                let [from, to] = [from, to].map(|id| all.members.insert_full(id).0 as u32);
                for ((process, at), peer) in [(places[write], to), (places[read], from)] {
                    all.outcomes[process][at].messages.push(Message { peer, tag, bytes: transfers[write].bytes });
                }
            }
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A positive number is a write, and a negative one a read that asks for more.
    fn transfers(bytes: &[i64]) -> Vec<Transfer> {
        let transfer = |(nth, &bytes): (u64, &i64)| {
            let (start, is_write, bytes) = (10 * nth, bytes > 0, bytes.unsigned_abs());
            Transfer { thread: 0, file: 0, polled: start, start, end: start + 5, bytes, is_write, is_short: !is_write }
        };
        (0..).zip(bytes).map(transfer).collect()
    }

    #[test]
    fn a_message_goes_to_the_read_that_gets_its_first_byte() {
        assert_eq!(pair(&transfers(&[10, 4, -6, -8, 3, -3]), false), [(0, 2), (1, 3), (4, 5)]);
    }

    #[test]
    fn missing_writes_and_reads_do_not_shift_the_later_messages() {
        assert_eq!(pair(&transfers(&[-7, 5, -5]), true), [(1, 2)]);
        assert_eq!(pair(&transfers(&[9, 5, -5, 2, -2]), true), [(1, 2), (3, 4)]);
    }
}
