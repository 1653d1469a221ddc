//! Open MPI's requests, and the queues of its point-to-point layer `ob1`.
//!
//! Each of its objects starts with a pointer to its class, which has a name and a size. The fields that are read here
//! lie at fixed distances from an object's start or end.

use super::{MAX_ITEMS, Pending, Queues, Request, list_items, matching};
use crate::process::Memory;
use rtrace_hang::{Direction, Match, Message, Operation};
use rtrace_spool::{Comm, World};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::{ffi::CStr, hash::BuildHasher};

const CLASS_PARENT: u64 = 8;
const CLASS_BYTES: u64 = 56;
const MAX_CLASS_DEPTH: usize = 12;
/// In an `opal_list_t`, and in each of its items.
const LIST_HEAD: u64 = 16;
const LIST_NEXT: u64 = 16;
const LIST_BYTES: u64 = 64;
/// No free list, and no communicator, is longer than this.
const SEARCHED_WORDS: usize = 64;
/// Room for a chunk's header, and for two requests.
const CHUNK_WORDS: usize = 1024;

const REQUEST_KIND: u64 = 56;
const REQUEST_COMPLETE: u64 = 88;
const REQUEST_STATE: u64 = 96;
const KIND_POINT_TO_POINT: u32 = 0;
const STATE_ACTIVE: u32 = 2;
/// Values of `req_type` in a request of `ob1`.
const SEND: u32 = 1;
const MATCHED_POLL: u32 = 5;
const ANY_TAG: i32 = -1;

/// The header of an unexpected message, and the kinds whose senders wait for the receiver.
const FRAGMENT_HEADER: u64 = 56;
const RENDEZVOUS_KINDS: [u8; 2] = [0x42, 0x43];

fn has_name(memory: &Memory, class: u64, wanted: &CStr) -> bool {
    let wanted = wanted.to_bytes_with_nul();
    memory.read(class, 0).and_then(|name| memory.bytes(name, wanted.len())).is_some_and(|name| name == wanted)
}

/// The size of the class's ancestor that has this name.
fn bytes_of(memory: &Memory, class: u64, name: &CStr) -> Option<u64> {
    let mut ancestors =
        std::iter::successors(Some(class), |&class| memory.read(class, CLASS_PARENT)).take(MAX_CLASS_DEPTH);
    memory
        .read(ancestors.find(|&class| has_name(memory, class, name))?, CLASS_BYTES)
        .filter(|bytes| (32..4096).contains(bytes))
}

fn is_pending(memory: &Memory, request: u64) -> Option<bool> {
    Some(
        memory.read::<u32>(request, REQUEST_STATE)? == STATE_ACTIVE
            && memory.read::<u64>(request, REQUEST_COMPLETE)? != 1,
    )
}

/// `None` if the handle is no request.
pub fn request(memory: &Memory, handle: u64) -> Option<Request> {
    bytes_of(memory, memory.read(handle, 0)?, c"ompi_request_t")?;
    Some(match is_pending(memory, handle)? {
        false => Request::Complete,
        // UCX's receives are all in its own queue, until their data is flowing.
        true if memory.read(handle, REQUEST_KIND) == Some(KIND_POINT_TO_POINT) => {
            Request::Pending(vec![handle], Some(Direction::Send))
        }
        true => Request::Pending(vec![handle], None),
    })
}

/// The requests that a free list has ever made, whether they are free or not.
struct FreeList {
    class: u64,
    chunks: u64,
}

pub struct Ob1 {
    lists: Vec<FreeList>,
    /// The layer's own fields follow those of an `ompi_request_t`, and end with those of an `mca_pml_base_request_t`.
    own_start: u64,
    own_end: u64,
}

struct Fields {
    kind: u32,
    comm: u64,
    peer: i32,
    tag: i32,
    sequence: u64,
}

impl Ob1 {
    /// `None` if the process uses another layer.
    pub fn find(memory: &Memory, lists: &[u64]) -> Option<Self> {
        let free_list = |&list: &u64| {
            let words: [u64; SEARCHED_WORDS] = memory.read(list, 0)?;
            let class = *words.iter().find(|&&word| bytes_of(memory, word, c"mca_pml_base_request_t").is_some())?;
            let nth = words.iter().position(|&word| has_name(memory, word, c"opal_list_t"))?;
            Some(FreeList { class, chunks: list + 8 * nth as u64 + LIST_HEAD })
        };
        let lists: Vec<_> = lists.iter().map(free_list).collect::<Option<_>>()?;
        let [own_start, own_end] =
            [c"ompi_request_t", c"mca_pml_base_request_t"].map(|name| bytes_of(memory, lists.first()?.class, name));
        Some(Self { own_start: own_start?, own_end: own_end?, lists })
    }

    fn requests(&self, memory: &Memory) -> impl Iterator<Item = u64> {
        let of_list = move |&FreeList { class, chunks }| {
            list_items(memory, chunks, LIST_NEXT).flat_map(move |chunk| {
                let bytes = memory.bytes_up_to(chunk, 8 * CHUNK_WORDS);
                let words = (chunk..).step_by(8).zip(bytes.as_chunks().0);
                let starts: Vec<_> = words.filter(|(_, word)| u64::from_ne_bytes(**word) == class).take(2).collect();
                let [first, second] = [0, 1].map(|nth| starts.get(nth).map(|&(address, _)| address));
                let next = move |&request: &u64| Some(request + second? - first?);
                std::iter::successors(first, next).take_while(move |&request| memory.read(request, 0) == Some(class))
            })
        };
        self.lists.iter().flat_map(of_list).take(MAX_ITEMS)
    }

    fn fields(&self, memory: &Memory, request: u64) -> Option<Fields> {
        let [_, kind, comm]: [u64; 3] = memory.read(request, self.own_start)?;
        let [peer_and_tag, _, sequence]: [u64; 3] = memory.read(request, self.own_end - 24)?;
        Some(Fields { kind: kind as u32, comm, peer: peer_and_tag as i32, tag: (peer_and_tag >> 32) as i32, sequence })
    }

    /// Each use of a request gives it a new sequence number. A poll that has found nothing is no activity.
    pub fn activity(&self, memory: &Memory) -> u64 {
        let used = self.requests(memory).filter_map(|request| self.fields(memory, request));
        let hashes =
            used.filter(|it| it.kind != MATCHED_POLL).map(|it| FxBuildHasher.hash_one((it.comm, it.peer, it.sequence)));
        hashes.fold(0, u64::wrapping_add)
    }

    pub fn read(&self, memory: &Memory, world: &World) -> Queues {
        let comms = || [&world.world].into_iter().chain(&world.others);
        let contexts: FxHashMap<_, _> = comms().map(|comm| (comm.handle, comm.context)).collect();
        let pending = |request: u64| {
            let Fields { kind, comm, peer, tag, .. } = self.fields(memory, request)?;
            let direction = if kind == SEND { Direction::Send } else { Direction::Receive };
            let (context, is_internal) = (contexts.get(&comm).copied(), tag < ANY_TAG);
            let tag = if is_internal { Match::Only(tag.unsigned_abs()) } else { matching(tag) };
            let operation = Operation { direction, context, peer: matching(peer), tag, is_internal };
            Some(Pending { operation, memory: request..request + 1 })
        };
        let active = self.requests(memory).filter(|&request| is_pending(memory, request) == Some(true));
        let unexpected: Option<Vec<_>> = comms().map(|comm| unexpected(memory, comm)).collect();
        Queues { pending: active.filter_map(pending).collect(), unexpected: unexpected.map(|all| all.concat()) }
    }
}

/// The layer's object for a communicator ends with a table of its peers, and each of those with its list.
fn unexpected(memory: &Memory, comm: &Comm) -> Option<Vec<Message>> {
    let end_of = |object: u64, name| object.checked_add(bytes_of(memory, memory.read(object, 0)?, name)?);
    let words: [u64; SEARCHED_WORDS] = memory.read(comm.handle, 0)?;
    let end = words.iter().find_map(|&object| end_of(object, c"mca_pml_ob1_comm_t"))?;
    let [table, count]: [u64; 2] = memory.read(end - 24, 0)?;
    let peers = memory.bytes(table, 8 * comm.size as usize).filter(|_| count == u64::from(comm.size))?;
    let mut messages = vec![];
    for peer in peers.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).filter(|&peer| peer != 0) {
        let list = end_of(peer, c"mca_pml_ob1_comm_proc_t")? - LIST_BYTES;
        for fragment in list_items(memory, list + LIST_HEAD, LIST_NEXT) {
            let [kind, source, tag]: [i32; 3] = memory.read(fragment, FRAGMENT_HEADER)?;
            if let (Ok(source), Ok(tag)) = (source.try_into(), tag.try_into()) {
                let sender_waits = RENDEZVOUS_KINDS.contains(&(kind as u8));
                messages.push(Message { context: comm.context, source, tag, sender_waits });
            }
        }
    }
    Some(messages)
}
