//! The layouts of MPICH's object pools, and of the list of a communicator's members.

use crate::process::Memory;
use rtrace_spool::Comm;
use zerocopy::FromBytes;

/// The forms of a rank map in the `ch4` device, for processes of one world.
const DIRECT: u32 = 1;
const OFFSET: u32 = 3;
const STRIDE: u32 = 5;
const BLOCKS: u32 = 7;
const TABLE: u32 = 8;
const OWN_TABLE: u32 = 9;
const MAP_BYTES: u64 = 40;
const GROUP_KIND: u32 = 2;

/// A pool of objects. This mirrors `read_pool` in the probes.
pub struct Pool {
    /// A free object has the address of the next in its second word.
    pub first_free: u64,
    pub blocks: u64,
    pub block_count: u32,
    pub kind: u32,
    pub object_bytes: u64,
    pub direct: u64,
}

impl Pool {
    pub fn read(memory: &Memory, address: u64) -> Option<Self> {
        let (blocks, [block_count, fields @ ..]): (u64, [u32; 6]) =
            (memory.read(address, 16)?, memory.read(address, 24)?);
        let (kind, object_bytes, direct_at) = match fields {
            // The first pattern is MPICH 3. The other two are 4.0 and later versions.
            [kind @ 1..=15, object_bytes, 0, ..] => (kind, object_bytes, 40),
            [.., kind, object_bytes, 0] | [.., kind, object_bytes] => (kind, object_bytes, 48),
        };
        Some(Self {
            first_free: memory.read(address, 0)?,
            blocks,
            block_count,
            kind,
            object_bytes: object_bytes.into(),
            direct: memory.read(address, direct_at)?,
        })
    }
}

impl Pool {
    /// The address of the object that has this handle, if it is in this pool.
    pub fn object(&self, memory: &Memory, handle: u32) -> Option<u64> {
        let index = u64::from(handle & 0xf_ffff);
        let (start, nth) = match handle >> 30 {
            2 => (self.direct, index),
            3 if index >> 12 < self.block_count.into() => (memory.read(self.blocks, 8 * (index >> 12))?, index & 0xfff),
            _ => return None,
        };
        start.checked_add(nth * self.object_bytes).filter(|&object| memory.read(object, 0) == Some(handle))
    }
}

pub enum Layout {
    /// Up to version 4: the offset of the map from the communicator's ranks to world ranks.
    Map(u64),
    /// From version 5: the offset of the pointer to the local group. The pointer to the remote group follows it.
    Groups(u64),
}

impl Layout {
    /// Finds the layout in the objects of `MPI_COMM_WORLD` and `MPI_COMM_SELF`.
    pub fn find([world_object, own_object]: &[Vec<u8>; 2], world: &Comm, memory: &Memory) -> Option<Self> {
        let words = |object: &[u8], at: usize| Some(<[u32; 4]>::read_from_prefix(object.get(at..)?).ok()?.0);
        let offsets = || (0..world_object.len()).step_by(8);
        let is_map = |&at: &usize| {
            words(world_object, at) == Some([DIRECT, 0, world.size, 0])
                && words(own_object, at) == Some([OFFSET, 0, 1, world.rank])
        };
        let has_group = |object: &[u8], at: usize, size: u32| {
            let group = <[u64; 2]>::read_from_prefix(&object[at.min(object.len())..]).ok().map(|(groups, _)| groups);
            let header =
                group.filter(|[_, remote]| *remote == 0).and_then(|[local, _]| memory.read::<[u32; 3]>(local, 0));
            header.is_some_and(|[handle, _, members]| handle >> 26 & 15 == GROUP_KIND && members == size)
        };
        let is_group = |&at: &usize| has_group(world_object, at, world.size) && has_group(own_object, at, 1);
        offsets()
            .find(is_map)
            .map(|at| Self::Map(at as u64))
            .or_else(|| offsets().find(is_group).map(|at| Self::Groups(at as u64)))
    }

    /// One more than the world rank of the communicator's rank 0, or 0 if that is unknown. `None` for an
    /// intercommunicator, whose map describes the remote group.
    pub fn leader(&self, object: u64, comm: &Comm, own_world_rank: u32, memory: &Memory) -> Option<u64> {
        let at = match *self {
            Self::Map(at) => at,
            Self::Groups(at) => return memory.read::<u64>(object, at + 8).filter(|&remote| remote == 0),
        };
        first_in_map(object.checked_add(at)?, Some((comm.rank, own_world_rank)), memory)
    }

    /// What `leader` gives for the two groups of an intercommunicator. The local group's map follows the remote one's.
    pub fn leaders(&self, object: u64, comm: &Comm, own_world_rank: u32, memory: &Memory) -> Option<[u64; 2]> {
        let &Self::Map(at) = self else { return None };
        let local = first_in_map(object.checked_add(at + MAP_BYTES)?, Some((comm.rank, own_world_rank)), memory)?;
        Some([local, first_in_map(object + at, None, memory)?])
    }
}

/// One more than the world rank of rank 0. The map must take the first of `known` to the second.
fn first_in_map(map: u64, known: Option<(u32, u32)>, memory: &Memory) -> Option<u64> {
    let [form, table, _, offset, stride, block]: [u32; 6] = memory.read(map, 0)?;
    // Each regular form has an even twin, for processes of the world with the number `table`.
    let member = |rank: u32| match if form < TABLE && table == 0 { form | 1 } else { form } {
        DIRECT => Some(rank),
        OFFSET => offset.checked_add(rank),
        STRIDE => offset.checked_add(rank.checked_mul(stride)?),
        BLOCKS => offset.checked_add(rank.checked_div(block)?.checked_mul(stride)?)?.checked_add(rank % block),
        TABLE | OWN_TABLE => memory.read(memory.read(map, 32)?, 4 * u64::from(rank)),
        _ => None,
    };
    known.is_none_or(|(rank, world_rank)| member(rank) == Some(world_rank)).then_some(u64::from(member(0)?) + 1)
}
