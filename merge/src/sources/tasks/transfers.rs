//! Matches the transfers of data between processes, and finds the tasks that have written what each receive brings.
//!
//! The runtime puts its own protocol on top of MPI, so its transfers are matched by its own tags, not as MPI messages.

use super::{
    graph::{ProcessTasks, Send, Transfer},
    handles::Handles,
};
use crate::{job::Job, mpi::resolve::CommIndex, tree::Process};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;

/// A process's index, and the index of one of its receives.
pub type Receive = (usize, usize);

/// Transfers with the same channel are received in the order in which they were sent.
#[derive(PartialEq, Eq, Hash)]
struct Channel {
    comm: CommIndex,
    sender: usize,
    receiver: usize,
    tag: u64,
}

/// The tasks that have written a receive's data.
#[derive(Default)]
pub struct Writers {
    /// Each is a process's index, and a task's number in that process.
    pub tasks: Vec<(usize, u64)>,
    /// The data came through a receive whose send is unknown.
    pub is_incomplete: bool,
}

/// The communicator of a transfer, and the index of the peer's process.
fn peer_of(job: &Job<'_>, process: &Process, handles: &Handles, transfer: &Transfer) -> Option<(CommIndex, usize)> {
    // After a gap in the recording, the position of a transfer in its channel is unknown.
    let is_counted = process.attach.is_none()
        && job.input.host(process).since() == 0
        && transfer.time < job.surveys[process.index.0].objects.known_until;
    let local = handles.comm(transfer.comm, transfer.time).filter(|_| is_counted)?;
    let membership = job.comms.membership((process.index, local))?;
    let member = job.comms.get(membership.comm).peers(membership.side).get(transfer.peer as usize)?;
    Some((membership.comm, job.worlds.process(*member)?.0))
}

/// The send of each receive that has one, with the index of its process.
fn match_sends<'a>(job: &Job<'_>, all: &'a [ProcessTasks]) -> FxHashMap<Receive, (usize, &'a Send)> {
    let (mut sends, mut receives) = (FxHashMap::<Channel, VecDeque<&Send>>::default(), vec![]);
    for (process, own) in job.input.tree.processes.iter().zip(all) {
        if own.sends.is_empty() && own.receives.is_empty() {
            continue;
        }
        let (index, handles) = (process.index.0, Handles::read(job, process));
        for send in &own.sends {
            if let Some((comm, receiver)) = peer_of(job, process, &handles, &send.transfer) {
                let channel = Channel { comm, sender: index, receiver, tag: send.transfer.tag };
                sends.entry(channel).or_default().push_back(send);
            }
        }
        for (nth, receive) in own.receives.iter().enumerate() {
            if let Some((comm, sender)) = peer_of(job, process, &handles, receive) {
                receives.push(((index, nth), Channel { comm, sender, receiver: index, tag: receive.tag }));
            }
        }
    }
    let matched =
        |(receive, channel): (_, Channel)| Some((receive, (channel.sender, sends.get_mut(&channel)?.pop_front()?)));
    receives.into_iter().filter_map(matched).collect()
}

/// The writers of every receive.
pub fn find_writers(job: &Job<'_>, all: &[ProcessTasks]) -> FxHashMap<Receive, Writers> {
    let sends = match_sends(job, all);
    let of_process = |(process, own): (usize, &ProcessTasks)| (0..own.receives.len()).map(move |nth| (process, nth));
    let mut receives: Vec<Receive> = all.iter().enumerate().flat_map(of_process).collect();
    // In this order, data that is passed on and on soon leads to a receive that is done.
    receives.sort_unstable_by_key(|&(_, nth)| nth);
    let mut done = FxHashMap::<Receive, Writers>::default();
    for receive in receives {
        let (mut writers, mut pending, mut seen) = (Writers::default(), vec![receive], FxHashSet::default());
        while let Some(next) = pending.pop() {
            match (done.get(&next), sends.get(&next)) {
                _ if !seen.insert(next) => {}
                (Some(earlier), _) => {
                    writers.tasks.extend(&earlier.tasks);
                    writers.is_incomplete |= earlier.is_incomplete;
                }
                (None, Some(&(sender, send))) => {
                    writers.tasks.extend(send.writers.iter().map(|&number| (sender, number)));
                    pending.extend(send.receives.iter().map(|&nth| (sender, nth)));
                }
                (None, None) => writers.is_incomplete = true,
            }
        }
        writers.tasks.sort_unstable();
        writers.tasks.dedup();
        done.insert(receive, writers);
    }
    done
}
