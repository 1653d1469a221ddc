//! Parts of a trace refer to each other by `u32` indices, which keeps the lists small.

/// The index that refers to nothing. `slice.get(NONE as usize)` is `None`, which the code relies on.
pub const NONE: u32 = u32::MAX;
