//! Enter and Leave, and the operations that OpenMP's regions stand for.

use super::{
    attributes::Attribute,
    in_progress::{Link, Part, Slot},
    reader::Reader,
    sink::{Note, Sink},
};
use crate::trace::{Barrier, Call, CallPath, NONE, Operation, Parallel, Region, RegionKind, Role, Visit, What};
use rtrace_otf2::{RegionRef, read::Attributes};
use std::sync::Arc;

pub const KNOWN_PATHS: usize = 16;

/// A call path with the region's OTF2 id, the path's number, and the region with its number.
pub type KnownPath<'a> = (CallPath, u32, u32, &'a Region);

/// An open region.
#[derive(Clone)]
pub struct Frame {
    pub start: i64,
    pub path: u32,
    pub region: u32,
    pub communicates: bool,
    pub role: Role,
    /// Where its operations begin in `Reader::links`.
    first_link: u32,
    /// The operation of a barrier, of a GPU's call or work, or of a parallel region that has had no barrier yet. Else
    /// `NONE`.
    pub slot: Slot,
    /// `None` as long as it has sent or received no message.
    pub has_large_message: Option<bool>,
    /// If it is a poll, it was successful.
    pub has_record: bool,
    /// For a fold of polls, the nanoseconds inside its calls.
    poll_time: Option<u64>,
    pub polls: Option<Arc<Vec<Visit>>>,
}

impl Reader<'_> {
    #[inline(always)]
    pub(super) fn enter(&mut self, sink: &mut impl Sink, RegionRef(id): RegionRef, attributes: Attributes<'_>) {
        let site = self.attributes.read(attributes).get(Attribute::Caller).map_or(NONE, |site| site as u32);
        let key = CallPath { parent: self.open_path(), region: id, site };
        let known = &mut self.paths[(key.parent.wrapping_mul(5) ^ id.wrapping_mul(3) ^ site) as usize % KNOWN_PATHS];
        let (_, path, number, region) = match *known {
            Some(known) if known.0 == key => known,
            _ => {
                let number = self.definitions.region_number(RegionRef(id));
                let path = sink.path(CallPath { region: number, ..key });
                *known.insert((key, path, number, &self.definitions.regions[number as usize]))
            }
        };
        sink.enter(self.now, path, region, &self.attributes);
        self.begin_or_end_task_in_barrier(region.role, true);
        let (first_link, poll_time) = (self.links.len() as u32, self.attributes.get(Attribute::PollTime));
        let slot = match region.role {
            Role::Parallel | Role::TeamBarrier => self.post_openmp(number, region.role),
            Role::Gpu(call) => self.post_gpu_call(call),
            _ => NONE,
        };
        self.frames.push(Frame {
            start: self.now,
            path,
            region: number,
            communicates: region.kind.communicates(),
            role: region.role,
            first_link,
            slot,
            has_large_message: None,
            has_record: false,
            poll_time,
            polls: None,
        });
        if let Some(name) = self.attributes.get(Attribute::File) {
            self.name_file(name as u32, region);
        }
    }

    #[inline(always)]
    pub(super) fn leave(&mut self, sink: &mut impl Sink) {
        let Some(frame) = self.frames.pop() else { return };
        let region = &self.definitions.regions[frame.region as usize];
        let visit = Visit { start: frame.start, end: self.now, path: frame.path };
        sink.leave(visit, self.open_path(), region);
        if self.files.has_call() {
            self.end_file_calls(sink, visit);
        }
        if frame.communicates {
            self.polls.leave_mpi_call(visit, region.role, frame.has_record, frame.poll_time);
        } else if region.kind != RegionKind::Overhead {
            self.polls.leave_function();
        }
        self.begin_or_end_task_in_barrier(region.role, false);
        if frame.role == Role::Parallel && frame.slot != NONE {
            self.abandon(sink, frame.slot);
        }
        if self.links.len() > frame.first_link as usize {
            self.end_call(sink, frame, visit);
        }
    }

    #[inline(always)]
    fn end_call(&mut self, sink: &mut impl Sink, frame: Frame, visit: Visit) {
        let (first, is_small) = (frame.first_link as usize, frame.has_large_message == Some(false));
        if is_small {
            sink.note(self.now, Note::SmallCall(visit.span()));
        } else if let (None, &Link::Part(slot, Part::Posts)) = (frame.has_large_message, &self.links[first]) {
            self.in_progress.get(slot).into_iter().for_each(|entry| entry.owns_posting = true);
        }
        let call = Call { is_small, polls: frame.polls, ..visit.into() };
        for nth in first..self.links.len() {
            match self.links[nth] {
                Link::Part(slot, part) => self.fill(sink, slot, part, &call),
                Link::Whole(what, number, first_event) => {
                    let (location, posted, completed) = (self.location, call.clone(), call.clone());
                    sink.operation(Operation { location, number, posted, completed, what }, self.events - first_event);
                }
            }
        }
        self.links.truncate(first);
    }

    #[cold]
    fn post_openmp(&mut self, region: u32, role: Role) -> Slot {
        let outer = self.frames.iter_mut().rfind(|frame| frame.role == Role::Parallel);
        let (what, part) = if role == Role::Parallel {
            (What::Parallel(Parallel { construct: region, is_outermost: outer.is_none() }), Part::Posts)
        } else {
            let construct = outer.as_ref().map_or(NONE, |frame| frame.region);
            let unfinished = outer.map(|frame| std::mem::replace(&mut frame.slot, NONE)).filter(|&slot| slot != NONE);
            self.links.extend(unfinished.map(|slot| Link::Part(slot, Part::Completes)));
            (What::Barrier(Barrier { construct, idle_since: self.now, longest_pause: (0, 0) }), Part::Both)
        };
        let slot = self.post(what);
        self.links.push(Link::Part(slot, part));
        slot
    }

    /// A region with `role` begins or ends in the innermost open one.
    #[inline(always)]
    fn begin_or_end_task_in_barrier(&mut self, role: Role, begins: bool) {
        if let Some(&Frame { role: Role::TeamBarrier, slot, .. }) = self.frames.last()
            && !matches!(role, Role::Preempted | Role::Blocked)
            && let Some(What::Barrier(barrier)) = self.in_progress.get(slot).map(|entry| &mut entry.operation.what)
        {
            let (start, end) = barrier.longest_pause;
            if begins && self.now - barrier.idle_since > end - start {
                barrier.longest_pause = (barrier.idle_since, self.now);
            }
            barrier.idle_since = self.now;
        }
    }
}
