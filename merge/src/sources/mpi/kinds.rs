//! Labels a process's messages by the rules of `--message-kind`.

use crate::{
    call::{Call, CallTable},
    mpi::replay::{QueueKey, Send},
    output::{Attribute, Registry},
};
use rtrace_otf2::{self as otf2, Events};
use rtrace_probes::layout::{PEEKED, Peek};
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
    last_tags: FxHashMap<QueueKey, u32>,
}

impl<'a> Kinds<'a> {
    pub fn new(calls: &'a CallTable, rules: &'a [MessageKind]) -> Self {
        Self { calls, rules, last_tags: FxHashMap::default() }
    }

    /// The first rule that the send matches. Call it for every send, in order, since a rule can depend on the last tag.
    #[inline]
    pub fn of(&mut self, call: &Call, send: &Send) -> Option<&'a MessageKind> {
        if self.rules.is_empty() {
            return None;
        }
        let (last_tag, byte) = (self.last_tags.insert(send.queue, send.tag), self.byte(call));
        self.rules.iter().find(|rule| {
            (rule.tags.is_empty() || rule.tags.contains(&send.tag))
                && rule.byte.is_none_or(|(_, value)| byte == Some(value))
                && rule.chunks.is_none_or(|tag| last_tag != Some(tag))
        })
    }

    /// The byte of the message that the probe has read, which it stores above the tag.
    fn byte(&self, call: &Call) -> Option<u8> {
        let (signature, _) = self.calls.get(call.id).meaning.as_ref()?;
        let peeked = (call.arguments.get(usize::from(Peek::new(signature, 0)?.tag))? >> u32::BITS) as u32;
        (peeked & PEEKED != 0).then_some(peeked as u8)
    }
}

/// Adds the kind to the attributes of the next event.
pub fn label(events: &mut Events<'_>, registry: &Registry, kind: &MessageKind) -> otf2::Result {
    events.text_attribute(Attribute::MessageKind.into(), registry.string(&kind.name))?;
    kind.role
        .as_ref()
        .map_or(Ok(()), |role| events.text_attribute(Attribute::MessageRole.into(), registry.string(role)))
}
