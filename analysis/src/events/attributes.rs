//! The attributes of an event that the analysis uses.

use crate::trace::Definitions;
use rtrace_otf2::read;

type Field = fn(&mut Attributes) -> &mut Option<u64>;

/// A text attribute has the id of its string.
#[derive(Default)]
pub struct Attributes {
    pub caller: Option<u64>,
    pub lost_events: Option<u64>,
    pub end_unseen: Option<u64>,
    pub begin_unseen: Option<u64>,
    pub task_id: Option<u64>,
    pub submit_order: Option<u64>,
    pub since_submission: Option<u64>,
    pub message_kind: Option<u64>,
    pub message_role: Option<u64>,
    pub poll_time: Option<u64>,
    pub context: Option<u64>,
}

/// The commonest come first.
const FIELDS: [(&str, Field); 11] = [
    ("Caller", |all| &mut all.caller),
    ("CallingContext", |all| &mut all.context),
    ("LostEvents", |all| &mut all.lost_events),
    ("EndUnseen", |all| &mut all.end_unseen),
    ("BeginUnseen", |all| &mut all.begin_unseen),
    ("TaskId", |all| &mut all.task_id),
    ("SubmitOrder", |all| &mut all.submit_order),
    ("SinceSubmission", |all| &mut all.since_submission),
    ("MessageKind", |all| &mut all.message_kind),
    ("MessageRole", |all| &mut all.message_role),
    ("PollTime", |all| &mut all.poll_time),
];

/// The id that an archive has for each of `FIELDS`.
#[derive(Clone, Copy)]
pub struct AttributeIds([Option<u32>; FIELDS.len()]);

impl AttributeIds {
    pub fn new(definitions: &Definitions) -> Self {
        Self(FIELDS.map(|(name, _)| definitions.attributes.get(name).copied()))
    }

    #[inline(always)]
    pub fn read(&self, attributes: read::Attributes<'_>) -> Attributes {
        let mut all = Attributes::default();
        attributes.for_each(|id, value| {
            if let Some(at) = self.0.iter().position(|&known| known == Some(id.0)) {
                *FIELDS[at].1(&mut all) = Some(value);
            }
        });
        all
    }
}
