//! Sends, receives and the results of matching them, in the flat form that scratch lists store.

use crate::clock::Clock;
use crate::mpi::replay::{Delivery, Envelope, LocalComm, Pattern, Receive, Send};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const WILDCARD: u32 = u32::MAX;

/// A send.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Sent {
    pub time: u64,
    bytes: u64,
    pub tag: u32,
    is_cancelled: u16,
    is_hidden: u16,
}

impl Sent {
    pub const CANCELLED: Self = Self { time: 0, bytes: 0, tag: 0, is_cancelled: 1, is_hidden: 0 };

    pub fn new(send: &Send, time: u64, is_hidden: bool) -> Self {
        Self {
            time,
            bytes: send.bytes.unwrap_or(u64::MAX),
            tag: send.tag,
            is_cancelled: 0,
            is_hidden: is_hidden.into(),
        }
    }

    pub fn bytes(&self) -> Option<u64> {
        Some(self.bytes).filter(|&bytes| bytes != u64::MAX)
    }

    pub fn is_hidden(&self) -> bool {
        self.is_hidden != 0
    }

    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled != 0
    }
}

/// A receive, and how it ended.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Posted {
    ended: u64,
    bytes: u64,
    comm: u32,
    pattern: [u32; 2],
    source: u32,
    tag: u32,
    delivery: u16,
    is_hidden: u16,
}

impl Posted {
    pub fn new(receive: &Receive, end: Option<(u64, Delivery)>) -> Self {
        let (delivery, Envelope { source, tag, bytes }) = match end.map(|(_, delivery)| delivery) {
            None => (0, Envelope::default()),
            Some(Delivery::Known(envelope)) => (1, envelope),
            Some(Delivery::Hinted(envelope)) => (2, envelope),
            Some(Delivery::Unreported) => (3, Envelope::default()),
            Some(Delivery::Cancelled) => (4, Envelope::default()),
            Some(Delivery::Failed) => (5, Envelope::default()),
            Some(Delivery::Doubtful) => (6, Envelope::default()),
        };
        let pattern = [receive.pattern.source, receive.pattern.tag].map(|part| part.unwrap_or(WILDCARD));
        Self {
            ended: end.map_or(0, |(time, _)| time),
            bytes,
            comm: receive.comm.0 as u32,
            pattern,
            source,
            tag,
            delivery,
            is_hidden: 0,
        }
    }

    /// Converts the end time to the common clock.
    pub fn by(self, clock: &Clock) -> Self {
        Self { ended: clock.global(self.ended), ..self }
    }

    pub fn hidden_if(self, is_hidden: bool) -> Self {
        Self { is_hidden: is_hidden.into(), ..self }
    }

    /// A hidden receive consumes its message, but neither it nor the send gets a record.
    pub fn is_hidden(&self) -> bool {
        self.is_hidden != 0
    }

    pub fn comm(&self) -> LocalComm {
        LocalComm(self.comm as usize)
    }

    pub fn pattern(&self) -> Pattern {
        let [source, tag] = self.pattern.map(|part| Some(part).filter(|&part| part != WILDCARD));
        Pattern { source, tag }
    }

    /// When and how the receive ended, if it did.
    pub fn end(&self) -> Option<(u64, Delivery)> {
        let envelope = Envelope { source: self.source, tag: self.tag, bytes: self.bytes };
        let delivery = match self.delivery {
            1 => Delivery::Known(envelope),
            2 => Delivery::Hinted(envelope),
            3 => Delivery::Unreported,
            4 => Delivery::Cancelled,
            5 => Delivery::Failed,
            6 => Delivery::Doubtful,
            _ => return None,
        };
        Some((self.ended, delivery))
    }
}

/// The result of matching a receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Matched(Envelope),
    Cancelled,
    /// The send was not recorded.
    Unmatched,
    /// More than one send matches.
    Ambiguous,
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct StoredVerdict {
    /// With the source `WILDCARD`, the tag says which of the other verdicts this is.
    source: u32,
    tag: u32,
    bytes: u64,
}

impl From<Verdict> for StoredVerdict {
    fn from(verdict: Verdict) -> Self {
        let other = |tag| Self { source: WILDCARD, tag, bytes: 0 };
        match verdict {
            Verdict::Matched(Envelope { source, tag, bytes }) => Self { source, tag, bytes },
            Verdict::Cancelled => other(0),
            Verdict::Ambiguous => other(1),
            Verdict::Unmatched => other(2),
        }
    }
}

impl From<StoredVerdict> for Verdict {
    fn from(StoredVerdict { source, tag, bytes }: StoredVerdict) -> Self {
        match (source, tag) {
            (WILDCARD, 0) => Self::Cancelled,
            (WILDCARD, 1) => Self::Ambiguous,
            (WILDCARD, _) => Self::Unmatched,
            _ => Self::Matched(Envelope { source, tag, bytes }),
        }
    }
}
