//! The ring buffers that carry records out of the kernel. The recorder reads them itself.

#![allow(unsafe_code)]

use anyhow::{Context, Result};
use aya::maps::{ArrayOfMaps, MapData};
use aya_obj::generated::bpf_map_type::BPF_MAP_TYPE_RINGBUF;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use std::os::fd::AsFd;

/// The array through which the probes find the ring buffers.
pub type Slots = ArrayOfMaps<MapData, MapData>;

/// Threads are spread over several ring buffers, so that they do not all contend for one lock.
pub fn create(slots: &mut Slots, count: u32, bytes: u32) -> Result<Vec<MapData>> {
    let create = |slot| -> Result<MapData> {
        let definition = aya_obj::Map::new_from_params(BPF_MAP_TYPE_RINGBUF as u32, 0, 0, bytes, 0);
        let ring = MapData::create(definition, "calls", None)?;
        slots.set(slot, &ring, 0)?;
        Ok(ring)
    };
    (0..count).map(create).collect::<Result<_>>().context("there is no memory for the buffers; lower --buffer-size")
}

/// Whether the kernel has freed all the maps with these ids.
pub fn are_freed(ids: &[u32]) -> bool {
    ids.iter().all(|&id| MapData::from_id(id).is_err())
}

/// How many bytes have been read from a ring so far, and how many written to it.
pub fn positions(ring: &MapData) -> Result<[u64; 2]> {
    let page = rustix::param::page_size();
    // SAFETY: the mapping is new, and each of its first two pages starts with a position. The kernel provides both.
    let read = |offset: usize| unsafe {
        let start =
            mmap(std::ptr::null_mut(), page, ProtFlags::READ, MapFlags::SHARED, ring.fd().as_fd(), offset as u64)?;
        let position = start.cast::<u64>().read_volatile();
        munmap(start, page).map(|()| position)
    };
    Ok([read(0)?, read(page)?])
}
