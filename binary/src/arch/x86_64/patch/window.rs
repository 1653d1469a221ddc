//! The instructions that one jump replaces.

use crate::arch::hooks::Hook;
use std::ops::Range;

/// The length of a jump that reaches 2 GB, and of one that reaches 128 bytes.
pub(super) const JUMP_BYTES: u64 = 5;
pub(super) const SHORT_JUMP_BYTES: u64 = 2;
pub(super) const JUMP: u8 = 0xe9;
pub(super) const SHORT_JUMP: u8 = 0xeb;
pub(super) const CALL: u8 = 0xe8;
/// A prefix without effect, which makes a call as long as its window.
pub(super) const PREFIX: u8 = 0x2e;
pub(super) const MAX_CALL_BYTES: u64 = 15;

#[derive(Clone, Debug)]
pub(super) struct Window {
    pub code: Range<u64>,
    /// A window of less than `JUMP_BYTES` has a short jump to this address, where unused bytes take the long jump.
    pub relay: Option<u64>,
    pub ends_in_call: bool,
    /// In the order in which they run.
    pub hooks: Vec<Hook>,
    /// The process has this window already, so threads may be in its trampoline, and its bounds must stay.
    pub is_in_place: bool,
    pub is_changed: bool,
}

impl Window {
    pub fn new(code: Range<u64>, relay: Option<u64>) -> Self {
        Self { code, relay, ends_in_call: false, hooks: vec![], is_in_place: false, is_changed: true }
    }

    /// The bytes that the window's own jump leaves unused.
    pub fn spare(&self) -> Range<u64> {
        if self.ends_in_call {
            return self.code.end..self.code.end;
        }
        self.code.start + if self.relay.is_some() { SHORT_JUMP_BYTES } else { JUMP_BYTES }..self.code.end
    }

    pub fn relay_bytes(&self) -> Option<Range<u64>> {
        self.relay.map(|relay| relay..relay + JUMP_BYTES)
    }
}

/// Where one of a `Patch`'s writes leads, if it is a long jump.
pub fn jump_target(address: u64, bytes: &[u8]) -> Option<u64> {
    let [JUMP, distance @ ..] = <[u8; JUMP_BYTES as usize]>::try_from(bytes).ok()? else { return None };
    Some((address + JUMP_BYTES).wrapping_add_signed(i32::from_le_bytes(distance).into()))
}

pub(super) fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start < other.end && other.start < one.end
}
