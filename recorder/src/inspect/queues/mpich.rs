//! MPICH's requests. Their peers and tags are known only to the network layer.

use super::Request;
use crate::{attach::Pool, process::Memory};
use rtrace_hang::Direction;

const REQUEST: u32 = 11;
const KIND: u64 = 8;
/// The pointer to the number of events that the request still needs.
const COUNTER: u64 = 16;
const SENDS: [u32; 2] = [1, 3];
const RECEIVES: [u32; 2] = [2, 4];
const PERSISTENT: [u32; 2] = [3, 4];
/// Smaller handles of the standard ABI are predefined.
const FIRST_POINTER: u64 = 0x1000;

pub struct Requests(Option<Pool>);

/// Such a handle is neither null, nor the one that stands for all requests that were complete at once.
fn has_object(handle: u32) -> bool {
    handle >> 30 >= 2 && handle >> 26 & 15 == REQUEST
}

impl Requests {
    pub fn find(mut pools: impl Iterator<Item = Pool>) -> Self {
        Self(pools.find(|pool| pool.kind == REQUEST && (64..16384).contains(&pool.object_bytes)))
    }

    /// `None` if the request cannot be found.
    pub fn request(&self, memory: &Memory, handle: u64, is_standard: bool) -> Option<Request> {
        let is_request = |object: &u64| memory.read(*object, 0).is_some_and(has_object);
        let is_builtin = (handle as u32) >> 30 < 2 && (handle as u32) >> 26 & 15 == REQUEST;
        if is_standard && handle < FIRST_POINTER || !is_standard && is_builtin {
            return Some(Request::Complete);
        }
        let pool = self.0.as_ref()?;
        let object = if is_standard { Some(handle).filter(is_request) } else { pool.object(memory, handle as u32) }?;
        if memory.read::<u32>(memory.read(object, COUNTER)?, 0)? == 0 {
            return Some(Request::Complete);
        }
        let words = |object: u64| {
            let bytes = memory.bytes_up_to(object, pool.object_bytes as usize);
            bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect::<Vec<_>>()
        };
        let (kind, own) = (memory.read::<u32>(object, KIND)?, words(object));
        // A persistent request points to the one that its last start has made.
        let started = own.iter().copied().find(is_request).filter(|_| PERSISTENT.contains(&kind));
        let direction =
            [(SENDS, Direction::Send), (RECEIVES, Direction::Receive)].into_iter().find(|it| it.0.contains(&kind));
        Some(Request::Pending(started.map_or(own, words), direction.map(|(_, direction)| direction)))
    }
}
