//! The rules of `--message-kind`.

use rtrace_spool::MessageKind;
use std::str::FromStr;

const ROLES: [&str; 3] = ["steal", "grant", "refusal"];
const FORM: &str = "it must be hdph, or NAME:tag=N or NAME:byteOFFSET=N with an offset below 256; more conditions, \
                    size=BYTES, chunks=TAG and role=steal, grant or refusal may follow, after commas; \
                    origin=OFFSET needs a byte in the same rule, and an offset from 1 to 255";
/// In HdpH, a message's last chunk has tag 1 and the earlier chunks have tag 2. The lists of nodes that it sends at its
/// start differ from a FISH only in size. A FISH holds the rank of its fisher, and other ranks may forward it.
const HDPH: [&str; 5] = [
    "FISH:tag=1,chunks=2,byte9=0,size=42,origin=16,role=steal",
    "FORWARD:tag=1,chunks=2,byte9=0,size=42",
    "NOWORK:tag=1,tag=2,chunks=2,byte9=1,role=refusal",
    "SCHEDULE:tag=1,tag=2,chunks=2,byte9=2,role=grant",
    "PUSH:tag=1,tag=2,chunks=2,byte9=3",
];

/// One rule, or all rules of a preset.
#[derive(Clone, Debug)]
pub struct MessageKinds(pub Vec<MessageKind>);

impl FromStr for MessageKinds {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let rules = if text.eq_ignore_ascii_case("hdph") { &HDPH[..] } else { &[text] };
        rules.iter().map(|rule| parse(rule)).collect::<Option<_>>().map(Self).ok_or(FORM)
    }
}

fn parse(rule: &str) -> Option<MessageKind> {
    let (name, conditions) = rule.rsplit_once(':').filter(|(name, _)| !name.is_empty())?;
    let mut kind = MessageKind { name: name.into(), ..MessageKind::default() };
    for condition in conditions.split(',') {
        match condition.split_once('=').map(|(key, value)| (key.trim(), value.trim()))? {
            ("tag", tag) => kind.tags.push(tag.parse().ok()?),
            ("size", bytes) => kind.size = Some(bytes.parse().ok()?),
            ("origin", offset) => kind.origin = Some(offset.parse().ok().filter(|&offset| offset > 0)?),
            ("chunks", tag) => kind.chunks = Some(tag.parse().ok()?),
            ("role", role) => kind.role = Some(ROLES.contains(&role).then_some(role)?.into()),
            (key, value) if kind.byte.is_none() => {
                kind.byte = Some((key.strip_prefix("byte")?.parse().ok()?, value.parse().ok()?))
            }
            _ => return None,
        }
    }
    (kind.byte.is_some() || !kind.tags.is_empty() && kind.origin.is_none()).then_some(kind)
}
