//! The rings that carry records out of the kernel. The recorder reads them itself.

use anyhow::{Context, Result};
use aya::maps::{ArrayOfMaps, MapData};
use aya_obj::generated::bpf_map_type::BPF_MAP_TYPE_RINGBUF;

pub type Slots = ArrayOfMaps<MapData, MapData>;

/// Threads are dealt out over these, so that they do not all contend for one ring's lock.
pub fn create(slots: &mut Slots, count: u32, bytes: u32) -> Result<Vec<MapData>> {
    let create = |slot| -> Result<MapData> {
        let definition = aya_obj::Map::new_from_params(BPF_MAP_TYPE_RINGBUF as u32, 0, 0, bytes, 0);
        let ring = MapData::create(definition, "calls", None)?;
        slots.set(slot, &ring, 0)?;
        Ok(ring)
    };
    (0..count).map(create).collect::<Result<_>>().context("there is no memory for the buffers; lower --buffer-size")
}

pub fn are_freed(ids: &[u32]) -> bool {
    ids.iter().all(|&id| MapData::from_id(id).is_err())
}
