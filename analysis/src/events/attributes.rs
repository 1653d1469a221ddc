//! The attributes of an event that the analysis uses.

use crate::trace::Definitions;
use rtrace_otf2::read;

/// In the order of `NAMES`.
#[derive(Clone, Copy)]
pub enum Attribute {
    Caller,
    CallingContext,
    LostEvents,
    EndUnseen,
    BeginUnseen,
    TaskId,
    SubmitOrder,
    SinceSubmission,
    MessageKind,
    MessageRole,
    PollTime,
    Iteration,
    File,
    Lock,
    Holder,
}

/// The commonest come first.
const NAMES: [&str; 15] = [
    "Caller",
    "CallingContext",
    "LostEvents",
    "EndUnseen",
    "BeginUnseen",
    "TaskId",
    "SubmitOrder",
    "SinceSubmission",
    "MessageKind",
    "MessageRole",
    "PollTime",
    "Iteration",
    "File",
    "Lock",
    "Holder",
];

/// The values of the latest event that was read into it. A text attribute has the id of its string.
#[derive(Clone)]
pub struct Attributes {
    ids: [Option<u32>; NAMES.len()],
    values: [u64; NAMES.len()],
    /// A bit for each value that the event has.
    present: u16,
}

impl Attributes {
    pub(super) fn new(definitions: &Definitions) -> Self {
        Self { ids: NAMES.map(|name| definitions.attributes.get(name).copied()), values: [0; _], present: 0 }
    }

    #[inline(always)]
    pub(super) fn read(&mut self, attributes: read::Attributes<'_>) -> &Self {
        self.present = 0;
        attributes.for_each(|id, value| {
            if let Some(at) = self.ids.iter().position(|&known| known == Some(id.0)) {
                (self.values[at], self.present) = (value, self.present | 1 << at);
            }
        });
        self
    }

    #[inline(always)]
    pub fn get(&self, attribute: Attribute) -> Option<u64> {
        (self.present & 1 << attribute as u16 != 0).then_some(self.values[attribute as usize])
    }
}
