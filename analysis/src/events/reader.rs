//! Reads a location's events piece by piece. A copy of the reader can look ahead.

use super::{
    attributes::{Attribute, Attributes},
    files::Files,
    in_progress::{Entry, InProgress, Link, Part, Slot},
    mpi::Request,
    polls::Polls,
    regions::{Frame, KNOWN_PATHS, KnownPath},
    sink::{Note, Sink},
};
use crate::trace::{Call, Definitions, Envelope, NONE, Sample, Span, What};
use anyhow::Result;
use rtrace_otf2::{
    CommRef,
    read::{self, Cursor, Event, EventFile},
};
use rustc_hash::FxHashMap;
use std::ops::ControlFlow;

#[derive(Clone)]
pub struct Reader<'a> {
    pub(super) definitions: &'a Definitions,
    file: &'a EventFile,
    cursor: Cursor,
    pub(super) location: u32,
    pub(super) process: u32,
    pub(super) is_stream: bool,
    pub(super) attributes: Attributes,
    /// The times of the first event and of the latest one.
    first: Option<i64>,
    pub(super) now: i64,
    pub(super) events: u64,
    /// The open regions, outermost first.
    pub(super) frames: Vec<Frame>,
    /// The operations of the open regions, which get their calls when those return.
    pub(super) links: Vec<Link>,
    pub(super) in_progress: InProgress,
    pub(super) requests: FxHashMap<Request, Slot>,
    pub(super) polls: Polls,
    pub(super) files: Files,
    /// A cache of `Sink::path`, and two of `Definitions::peers`.
    pub(super) paths: [Option<KnownPath<'a>>; KNOWN_PATHS],
    pub(super) peers: FxHashMap<CommRef, Option<&'a [u32]>>,
    pub(super) last_peers: (Option<CommRef>, Option<&'a [u32]>),
}

impl<'a> Reader<'a> {
    pub fn new(definitions: &'a Definitions, location: u32, file: &'a EventFile) -> Self {
        let (cursor, frames, links, in_progress, requests, polls, files, peers) = Default::default();
        Self {
            definitions,
            file,
            cursor,
            location,
            process: definitions.locations[location as usize].process,
            is_stream: definitions.locations[location as usize].device.is_some(),
            attributes: Attributes::new(definitions),
            first: None,
            now: i64::MIN,
            events: 0,
            frames,
            links,
            in_progress,
            requests,
            polls,
            files,
            paths: [None; _],
            peers,
            last_peers: (None, None),
        }
    }

    /// The times of the first event and of the latest one that was read.
    pub fn span(&self) -> Option<Span> {
        self.first.map(|first| (first, self.now))
    }

    /// The number of operations that have been posted.
    pub fn posted(&self) -> u64 {
        self.in_progress.posted
    }

    pub fn is_at_end(&self) -> bool {
        self.cursor.is_at_end
    }

    /// Reads until `sink` takes no more. After the last event, it ends all regions and operations.
    pub fn read(&mut self, sink: &mut impl Sink) -> Result<()> {
        let (file, mut cursor) = (self.file, self.cursor);
        file.read(
            &mut cursor,
            #[inline(always)]
            |ticks, event, attributes| {
                let now = self.now.max(self.definitions.nanoseconds(ticks));
                if !sink.takes_event(now) {
                    return ControlFlow::Break(());
                }
                (self.now, self.events) = (now, self.events + 1);
                self.first.get_or_insert(now);
                self.add(sink, event, attributes);
                ControlFlow::Continue(())
            },
        )?;
        self.cursor = cursor;
        if cursor.is_at_end {
            while !self.frames.is_empty() {
                self.leave(sink);
                sink.note(self.now, Note::Inferred);
            }
            std::mem::take(&mut self.requests).into_values().for_each(|slot| self.abandon(sink, slot));
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn open_path(&self) -> u32 {
        self.frames.last().map_or(NONE, |frame| frame.path)
    }

    #[inline(always)]
    fn add(&mut self, sink: &mut impl Sink, event: Event<'_>, attributes: read::Attributes<'_>) {
        let definitions = self.definitions;
        match event {
            // Only this copy needs an address, so the common case keeps its fields in registers.
            copy if self.is_stream && self.stream_event(sink, copy, attributes) => {}
            Event::Enter(region) => self.enter(sink, region, attributes),
            Event::Leave(_) => {
                let has_attributes = !attributes.is_empty();
                if self.frames.is_empty()
                    || has_attributes && self.attributes.read(attributes).get(Attribute::EndUnseen).is_some()
                {
                    sink.note(self.now, Note::Inferred);
                } else if has_attributes {
                    self.end_lock_wait(sink);
                }
                self.leave(sink);
            }
            Event::Send(envelope, request) => self.send(sink, &envelope, request, attributes),
            Event::Receive(envelope, request) => self.receive(sink, &envelope, request),
            Event::Metric(metric, values) => {
                for (&counter, value) in definitions.metrics.get(&metric.0).into_iter().flatten().zip(values.iter()) {
                    sink.value(
                        self.now,
                        counter,
                        value * definitions.counters[counter as usize].scale,
                        self.open_path(),
                    );
                }
            }
            Event::Number(parameter, length) if let Some(&kind) = definitions.sample_kinds.get(&parameter.0) => {
                let id = self.attributes.read(attributes).get(Attribute::CallingContext);
                if let Some(&context) = id.and_then(|id| definitions.context_numbers.get(&(id as u32))) {
                    let length = length.min(u32::MAX.into()).cast_signed();
                    self.polls.sample(if self.frames.last().is_some_and(|frame| frame.communicates) {
                        0
                    } else {
                        length
                    });
                    let sample = Sample { time: self.now, length, context, path: self.open_path(), kind };
                    sink.sample(sample);
                    self.sample_lock_wait(sink, sample);
                }
            }
            Event::Number(parameter, id) if Some(parameter.0) == definitions.predecessor => {
                sink.note(self.now, Note::Predecessor(id));
            }
            Event::Number(parameter, id) if Some(parameter.0) == definitions.launch_site => self.set_launch_site(id),
            Event::Flush(until) => sink.note(self.now, Note::Flush((definitions.nanoseconds(until) - self.now).max(0))),
            event => self.other_mpi_record(sink, event),
        }
    }

    /// Begins an operation, whose calls must then be given to `fill`.
    #[inline]
    pub(super) fn post(&mut self, what: What) -> Slot {
        self.in_progress.add(self.location, what, self.events)
    }

    /// Begins an operation that the innermost open region both posts and completes.
    pub(super) fn post_in_open_call(&mut self, what: What) -> Slot {
        let slot = self.post(what);
        self.links.push(Link::Part(slot, Part::Both));
        slot
    }

    #[inline(never)]
    pub(super) fn fill(&mut self, sink: &mut impl Sink, slot: Slot, part: Part, call: &Call) {
        let Some(Entry { mut operation, first_event, owns_posting, .. }) = self.in_progress.fill(slot, part, call)
        else {
            return;
        };
        if owns_posting && matches!(operation.what, What::Receive(Envelope { bytes: ..=Envelope::SMALL_BYTES, .. })) {
            operation.posted.is_small = true;
            sink.note(self.now, Note::SmallCall((operation.posted.start, operation.posted.end)));
        }
        sink.operation(operation, self.events - first_event);
    }

    /// Ends an operation that no call completes.
    pub(super) fn abandon(&mut self, sink: &mut impl Sink, slot: Slot) {
        self.fill(sink, slot, Part::Completes, &Call::NONE);
    }
}
