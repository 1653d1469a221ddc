//! Reads a rank's pending requests and unexpected messages from the memory of its MPI library.
//!
//! The libraries have no debug information, and the rank goes on running. So each object is checked before it is
//! believed, and each list has a limit.

mod mpich;
mod open_mpi;
mod ucx;

use crate::{attach::LoadedFile, process::Memory};
use nix::unistd::Pid;
use rtrace_hang::{Direction, Match, Message, Operation};
use rtrace_probes::abi::Abi;
use rtrace_spool::World;
use std::ops::Range;

pub use ucx::Places;

/// The most items that are read from one list.
const MAX_ITEMS: usize = 1 << 16;

pub struct Pending {
    pub operation: Operation,
    /// A request's handle, or a pointer in its object, leads into this memory.
    pub memory: Range<u64>,
}

#[derive(Default)]
pub struct Queues {
    pub pending: Vec<Pending>,
    /// `None` if the library's list is unknown.
    pub unexpected: Option<Vec<Message>>,
}

pub enum Request {
    Complete,
    /// The addresses that the request leads to, and its direction if it is known to be a send or a receive.
    Pending(Vec<u64>, Option<Direction>),
    Unknown,
}

pub struct QueueReader {
    pub abi: Abi,
    ob1: Option<open_mpi::Ob1>,
    ucx: Option<ucx::TagMatch>,
    mpich: mpich::Requests,
}

impl QueueReader {
    /// `library` is the MPI library among the `loaded` files.
    pub fn new(
        pid: Pid,
        memory: &Memory,
        library: &LoadedFile,
        loaded: &[LoadedFile],
        places: &mut Places,
    ) -> Option<Self> {
        let mpi = library.parsed.mpi.as_ref()?;
        let abi = mpi.abi?;
        let ob1 = (abi == Abi::OpenMpi).then(|| open_mpi::Ob1::find(memory, &mpi.request_lists(memory, library.bias)));
        let ucx = ob1.as_ref().is_none_or(Option::is_none).then(|| ucx::TagMatch::find(pid, memory, loaded, places));
        let mpich = mpich::Requests::find(mpi.pools(memory, library.bias));
        Some(Self { abi, ob1: ob1.flatten(), ucx: ucx.flatten(), mpich })
    }

    /// A number that changes whenever the rank posts a receive that has to wait.
    pub fn activity(&self, memory: &Memory) -> Option<u64> {
        self.ob1.as_ref().map(|ob1| ob1.activity(memory)).or_else(|| self.ucx.as_ref()?.activity(memory))
    }

    /// Whether `activity` also changes when the rank receives a message that has arrived already.
    pub fn counts_all_receives(&self) -> bool {
        self.ob1.is_some()
    }

    pub fn read(&self, memory: &Memory, world: &World) -> Queues {
        let ucx = || self.ucx.as_ref().map(|ucx| ucx.read(memory, self.abi));
        self.ob1.as_ref().map(|ob1| ob1.read(memory, world)).or_else(ucx).unwrap_or_default()
    }

    pub fn request(&self, memory: &Memory, handle: u64) -> Request {
        match self.abi {
            Abi::OpenMpi => open_mpi::request(memory, handle),
            abi => self.mpich.request(memory, handle, abi == Abi::Standard),
        }
        .unwrap_or(Request::Unknown)
    }
}

/// A peer or a tag, in which any negative number is the wildcard.
fn matching(value: i32) -> Match {
    value.try_into().map_or(Match::Any, Match::Only)
}

/// The items of a circular list after its `head`. Each has the pointer to the next at the offset `next`.
fn list_items(memory: &Memory, head: u64, next: u64) -> impl Iterator<Item = u64> {
    let after = move |&item: &u64| memory.read(item, next).filter(|&following| following != head);
    std::iter::successors(Some(head), after).skip(1).take(MAX_ITEMS)
}
