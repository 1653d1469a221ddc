//! Names a process's messages by the user's rules.

use super::{Job, names::Attribute, refs::Refs};
use crate::{
    call::{Call, Catalogue},
    replay::{Lane, Send},
    tree::ProcessIndex,
};
use rtrace_otf2::{self as otf2, Events};
use rtrace_probes::layout::{PEEKED, Peek};
use rtrace_spool::{MessageKind, Metadata};
use rustc_hash::FxHashMap;

pub fn rules(metadata: &[Metadata]) -> &[MessageKind] {
    metadata
        .iter()
        .find_map(|metadata| if let Metadata::MessageKinds { kinds } = metadata { Some(&kinds[..]) } else { None })
        .unwrap_or_default()
}

pub struct Kinds<'a> {
    calls: &'a Catalogue,
    rules: &'a [MessageKind],
    last_tags: FxHashMap<Lane, u32>,
}

impl<'a> Kinds<'a> {
    pub fn new(job: &'a Job<'a>, process: ProcessIndex) -> Self {
        Self {
            calls: &job.source.host(job.source.tree.process(process)).calls,
            rules: job.message_kinds,
            last_tags: FxHashMap::default(),
        }
    }

    /// It must be asked about each send, in order.
    #[inline]
    pub fn of(&mut self, call: &Call, send: &Send) -> Option<&'a MessageKind> {
        if self.rules.is_empty() {
            return None;
        }
        let (last_tag, byte) = (self.last_tags.insert(send.lane, send.tag), self.byte(call));
        self.rules.iter().find(|rule| {
            (rule.tags.is_empty() || rule.tags.contains(&send.tag))
                && rule.byte.is_none_or(|(_, value)| byte == Some(value))
                && rule.chunks.is_none_or(|tag| last_tag != Some(tag))
        })
    }

    fn byte(&self, call: &Call) -> Option<u8> {
        let (signature, _) = self.calls.get(call.id).meaning.as_ref()?;
        let peeked = (call.arguments.get(usize::from(Peek::new(signature, 0)?.tag))? >> u32::BITS) as u32;
        (peeked & PEEKED != 0).then_some(peeked as u8)
    }
}

/// For the next event.
pub fn label(events: &mut Events<'_>, refs: &Refs, kind: &MessageKind) -> otf2::Result {
    events.text_attribute(Attribute::MessageKind.into(), refs.string(&kind.name))?;
    kind.role.as_ref().map_or(Ok(()), |role| events.text_attribute(Attribute::MessageRole.into(), refs.string(role)))
}
