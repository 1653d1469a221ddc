//! UCX's queues of posted receives and unexpected messages. Open MPI and MPICH each pack a message's communicator,
//! source and tag into one of UCX's 64-bit tags.

use super::{MAX_ITEMS, Pending, Queues, list_items};
use crate::{
    attach::LoadedFile,
    process::{Mapping, Memory},
};
use nix::unistd::Pid;
use rtrace_hang::{Direction, Match, Message, Operation};
use rtrace_probes::{
    abi::Abi,
    layout::{PAGE_BYTES, USER_ADDRESS_END},
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::path::PathBuf;
use zerocopy::FromBytes;

const BUCKETS: usize = 1021;
/// How far into a worker its `ucp_tag_match_t` is searched for.
const WORKER_BYTES: usize = 4096;
/// The pointer that UCX gives out for a request lies within this distance after the request's link in its queue.
const REQUEST_BYTES: usize = 320;
/// In a `ucp_recv_desc_t`, counted from its link in the list of all unexpected messages.
const DESCRIPTOR_FLAGS: u64 = 24;
const DESCRIPTOR_TAG: u64 = 32;
/// The message is synchronous, or only asks for a rendezvous.
const SENDER_WAITS: u16 = 1 << 3 | 1 << 6;

#[derive(Clone, Copy, FromBytes, zerocopy::IntoBytes)]
#[repr(C)]
struct Queue {
    first: u64,
    /// The last item, or the queue itself if it is empty.
    last: u64,
    counts: u64,
}

/// The start of a `ucp_tag_match_t`.
#[derive(FromBytes, zerocopy::IntoBytes)]
#[repr(C)]
struct Head {
    wildcards: Queue,
    buckets: u64,
    /// The number of receives that have been put in a queue.
    posted: u64,
    count: u64,
    unexpected: [u64; 2],
    unexpected_buckets: u64,
}

/// For each file that has been searched, the link-time address of its pointer to the worker.
#[derive(Default)]
pub struct Places(FxHashMap<PathBuf, Option<u64>>);

/// The address of the worker's `ucp_tag_match_t`.
pub struct TagMatch(u64);

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word))
}

impl TagMatch {
    /// No symbol names the worker, so the data of MPI's files is searched for a pointer to one.
    pub fn find(pid: Pid, memory: &Memory, loaded: &[LoadedFile], places: &mut Places) -> Option<Self> {
        let uses_ucx = |file: &&LoadedFile| {
            let is_mpi = file.parsed.mpi.is_some() || file.parsed.binary.name().starts_with("mca_pml_ucx");
            is_mpi && file.parsed.binary.with(|image| image.imports().any(|name| name == "ucp_worker_create"))
        };
        loaded.iter().filter(uses_ucx).find_map(|file| {
            let place = places.0.entry(file.mapping.path.clone()).or_default();
            let at = |linked: u64| Self::in_worker(memory, memory.read(file.bias, linked)?);
            place.and_then(at).or_else(|| {
                *place = Self::search(pid, memory, file);
                at((*place)?)
            })
        })
    }

    fn search(pid: Pid, memory: &Memory, file: &LoadedFile) -> Option<u64> {
        let (mappings, mut seen) = (Mapping::writable(pid), FxHashSet::default());
        let is_data =
            |address: u64| file.parsed.binary.with(|image| image.is_writable(address.wrapping_sub(file.bias)));
        let is_on_heap =
            |word: u64| word.is_multiple_of(8) && mappings.iter().any(|it| it.inode == 0 && it.range.contains(&word));
        let pages = mappings.iter().filter(|it| is_data(it.range.start) || it.path == file.mapping.path);
        let pages =
            pages.flat_map(|it| it.range.clone().step_by(WORKER_BYTES).take_while(|&at| it.inode != 0 || is_data(at)));
        pages.into_iter().find_map(|page| {
            let bytes = memory.bytes_up_to(page, WORKER_BYTES);
            let mut pointers =
                (page..).step_by(8).zip(words(&bytes)).filter(|&(_, word)| word != 0 && seen.insert(word));
            let is_worker = |word| is_on_heap(word) && !is_data(word) && Self::in_worker(memory, word).is_some();
            pointers.find(|&(_, word)| is_worker(word)).map(|(at, _)| at.wrapping_sub(file.bias))
        })
    }

    /// Most of the buckets of both hash tables are empty, and then point to themselves.
    fn in_worker(memory: &Memory, worker: u64) -> Option<Self> {
        const CHECKED: u64 = 16;
        let bytes = memory.bytes_up_to(worker, WORKER_BYTES);
        let is_table = |start: u64, size: u64| {
            let is_empty = |nth: &u64| memory.read(start, nth * size + 8) == Some(start.wrapping_add(nth * size));
            (0..CHECKED).filter(is_empty).count() as u64 > CHECKED / 2
        };
        let is_head = |&offset: &usize| {
            Head::read_from_prefix(&bytes[offset..]).is_ok_and(|(head, _)| {
                let pointers = [
                    head.wildcards.last,
                    head.buckets,
                    head.unexpected[0],
                    head.unexpected[1],
                    head.unexpected_buckets,
                ];
                pointers.iter().all(|pointer| (PAGE_BYTES.into()..USER_ADDRESS_END).contains(pointer))
                    && head.count >> 24 == 0
                    && is_table(head.buckets, size_of::<Queue>() as u64)
                    && is_table(head.unexpected_buckets, 16)
            })
        };
        (0..bytes.len()).step_by(8).find(is_head).map(|offset| Self(worker + offset as u64))
    }

    pub fn activity(&self, memory: &Memory) -> Option<u64> {
        memory.read::<Head>(self.0, 0).map(|head| head.posted)
    }

    pub fn read(&self, memory: &Memory, abi: Abi) -> Queues {
        let Some(head) = memory.read::<Head>(self.0, 0) else { return Queues::default() };
        let buckets: [Queue; BUCKETS] = memory.read(head.buckets, 0).unwrap_or([head.wildcards; BUCKETS]);
        let buckets = (head.buckets..).step_by(size_of::<Queue>()).zip(buckets);
        let requests = [(self.0, head.wildcards)].into_iter().chain(buckets).flat_map(|(address, queue)| {
            let next = move |&item: &u64| memory.read(item, 0).filter(|_| item != queue.last);
            std::iter::successors(Some(queue.first).filter(|_| queue.last != address), next)
        });
        let pending = |request: u64| {
            let fields: Vec<_> = words(&memory.bytes(request, REQUEST_BYTES)?).collect();
            // The place of the tag, its mask and the receive's number differs between releases.
            let operation = fields
                .array_windows()
                .find_map(|&[tag, mask, number]| receive(abi, tag, mask).filter(|_| number < head.posted))?;
            Some(Pending { operation, memory: request..request + REQUEST_BYTES as u64 })
        };
        let message = |link: u64| {
            let Operation { context, peer, tag, is_internal, .. } = unpack(abi, memory.read(link, DESCRIPTOR_TAG)?);
            let sender_waits = memory.read::<u16>(link, DESCRIPTOR_FLAGS)? & SENDER_WAITS != 0;
            Some(Message { context: context?, source: peer.value()?, tag: tag.value()?, sender_waits })
                .filter(|_| !is_internal)
        };
        let links = list_items(memory, self.0 + std::mem::offset_of!(Head, unexpected) as u64, 8);
        Queues {
            pending: requests.take(MAX_ITEMS).filter_map(pending).collect(),
            unexpected: Some(links.filter_map(message).collect()),
        }
    }
}

/// The bits of a UCX tag that have the context, the source and the tag.
fn fields(abi: Abi) -> [u64; 3] {
    match abi {
        Abi::OpenMpi => [0xf_ffff, 0xf_ffff << 20, 0x7f_ffff << 40],
        // The highest bits of the tag mark errors and protocols.
        Abi::Mpich | Abi::Standard => [0xffff << 48, 0xffff << 32, 0xfff_ffff],
    }
}

fn unpack(abi: Abi, packed: u64) -> Operation {
    let [context, source, tag] = fields(abi).map(|field| ((packed & field) >> field.trailing_zeros()) as u32);
    // In MPICH, a context's lowest bits stand for collectives, and for parts of the communicator.
    let (context, is_internal, has_own_ranks) = match abi {
        Abi::OpenMpi => (context, packed >> 63 != 0, false),
        Abi::Mpich | Abi::Standard => (context & !15, context & 15 != 0, context & 15 > 1),
    };
    let peer = if has_own_ranks { Match::Unknown } else { Match::Only(source) };
    Operation { direction: Direction::Receive, context: Some(context), peer, tag: Match::Only(tag), is_internal }
}

/// `None` if the library uses no such mask.
fn receive(abi: Abi, packed: u64, mask: u64) -> Option<Operation> {
    let [context, source, tag] = fields(abi);
    let (exact, choose) = (unpack(abi, packed), |field: u64, exact: Match| match mask & field {
        0 => Some(Match::Any),
        bits => (bits == field).then_some(exact),
    });
    let is_mask = mask & context == context && mask >> 63 != 0 && packed != mask;
    Some(Operation { peer: choose(source, exact.peer)?, tag: choose(tag, exact.tag)?, ..exact }).filter(|_| is_mask)
}
