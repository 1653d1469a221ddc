//! Typed access to the probes' maps.

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::{Map, MapError},
};
use zerocopy::{FromBytes, IntoBytes};

/// Lets aya copy the generated structs in and out of maps.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Plain<T>(pub T);

#[allow(unsafe_code)]
// SAFETY: the bounds say that `T` has no padding, and that any bytes are a valid `T`.
unsafe impl<T: Copy + FromBytes + IntoBytes + 'static> aya::Pod for Plain<T> {}

pub fn take_map<T: TryFrom<Map, Error = MapError>>(object: &mut Ebpf, name: &'static str) -> Result<T> {
    Ok(object.take_map(name).context(name)?.try_into()?)
}
