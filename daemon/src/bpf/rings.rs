//! The rings that carry records out of the kernel.

use anyhow::{Context, Result};
use aya::maps::{ArrayOfMaps, Map, MapData, RingBuf};
use aya_obj::generated::bpf_map_type::BPF_MAP_TYPE_RINGBUF;

pub type Ring = RingBuf<MapData>;

pub struct Rings {
    pub tree: Ring,
    /// Threads are dealt out over these, so that they do not all contend for one ring's lock.
    pub calls: Vec<Ring>,
    /// A program that is loaded later refers to it by this descriptor.
    _slots: ArrayOfMaps<MapData, Ring>,
}

impl Rings {
    pub(super) fn create(tree: Ring, mut slots: ArrayOfMaps<MapData, Ring>, count: u32, bytes: u32) -> Result<Self> {
        let create = |slot| -> Result<Ring> {
            let definition = aya_obj::Map::new_from_params(BPF_MAP_TYPE_RINGBUF as u32, 0, 0, bytes, 0);
            let ring = Map::RingBuf(MapData::create(definition, "calls", None)?).try_into()?;
            slots.set(slot, &ring, 0)?;
            Ok(ring)
        };
        let calls = (0..count).map(create).collect::<Result<_>>();
        Ok(Self {
            tree,
            calls: calls.context("there is no memory for the buffers; lower --buffer-size")?,
            _slots: slots,
        })
    }
}
