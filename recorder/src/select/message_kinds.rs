//! The rules of `--message-kind`.

use rtrace_spool::MessageKind;
use std::str::FromStr;

const ROLES: [&str; 3] = ["steal", "grant", "refusal"];
const FORM: &str = "it must be hdph, or NAME:tag=N or NAME:byteOFFSET=N with an offset below 256; more conditions, \
                    chunks=TAG and role=steal, grant or refusal may follow, after commas";
/// In HdpH, a message's last chunk has tag 1 and the earlier chunks have tag 2.
const HDPH: [&str; 4] = [
    "FISH:tag=1,tag=2,chunks=2,byte9=0,role=steal",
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
            ("chunks", tag) => kind.chunks = Some(tag.parse().ok()?),
            ("role", role) => kind.role = Some(ROLES.contains(&role).then_some(role)?.into()),
            (key, value) if kind.byte.is_none() => {
                kind.byte = Some((key.strip_prefix("byte")?.parse().ok()?, value.parse().ok()?))
            }
            _ => return None,
        }
    }
    (kind.byte.is_some() || !kind.tags.is_empty()).then_some(kind)
}
