//! Labels a process's messages by the rules of `--message-kind`.

use crate::{
    call::{Call, CallTable},
    mpi::replay::{Comm, QueueKey, Send},
    output::{Attribute, Registry},
};
use rtrace_otf2::{self as otf2, Events};
use rtrace_probes::layout::{ORIGIN_SHIFT, PEEKED, PEEKED_ORIGIN, Peek};
use rtrace_spool::{MessageKind, Metadata};
use rustc_hash::FxHashMap;

pub fn rules(metadata: &[Metadata]) -> &[MessageKind] {
    metadata
        .iter()
        .find_map(|entry| if let Metadata::MessageKinds { kinds } = entry { Some(&kinds[..]) } else { None })
        .unwrap_or_default()
}

pub struct Kinds<'a> {
    calls: &'a CallTable,
    rules: &'a [MessageKind],
    /// Indexed by `LocalComm`.
    comms: &'a [Comm],
    last_tags: FxHashMap<QueueKey, u32>,
}

impl<'a> Kinds<'a> {
    pub fn new(calls: &'a CallTable, rules: &'a [MessageKind], comms: &'a [Comm]) -> Self {
        Self { calls, rules, comms, last_tags: FxHashMap::default() }
    }

    /// The first rule that the send matches. Call it for every send, in order, since a rule can depend on the last tag.
    #[inline]
    pub fn of(&mut self, call: &Call, send: &Send) -> Option<&'a MessageKind> {
        if self.rules.is_empty() {
            return None;
        }
        let (last_tag, peeked) = (self.last_tags.insert(send.queue, send.tag), self.peeked(call).unwrap_or(0));
        let byte = (peeked & PEEKED != 0).then_some(peeked as u8);
        let is_own = peeked & PEEKED_ORIGIN != 0
            && self.comms[send.queue.comm.0]
                .shape
                .is_some_and(|shape| shape.rank as u16 == (peeked >> ORIGIN_SHIFT) as u16);
        self.rules.iter().find(|rule| {
            (rule.tags.is_empty() || rule.tags.contains(&send.tag))
                && rule.byte.is_none_or(|(_, value)| byte == Some(value))
                && rule.size.is_none_or(|size| send.bytes == Some(size))
                && (rule.origin.is_none() || is_own)
                && rule.chunks.is_none_or(|tag| last_tag != Some(tag))
        })
    }

    /// The bytes of the message that the probe has read, which it stores above the tag.
    fn peeked(&self, call: &Call) -> Option<u32> {
        let (signature, _) = self.calls.get(call.id).meaning.as_ref()?;
        Some((call.arguments.get(usize::from(Peek::new(signature, 0)?.tag))? >> u32::BITS) as u32)
    }
}

/// Adds the kind to the attributes of the next event.
pub fn label(events: &mut Events<'_>, registry: &Registry, kind: &MessageKind) -> otf2::Result {
    events.text_attribute(Attribute::MessageKind.into(), registry.string(&kind.name))?;
    kind.role
        .as_ref()
        .map_or(Ok(()), |role| events.text_attribute(Attribute::MessageRole.into(), registry.string(role)))
}
