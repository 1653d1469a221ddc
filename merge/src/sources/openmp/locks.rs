//! The locks of one process: critical sections, and the locks that the program sets itself.

use super::classes::{ACQUIRE, BLOCK};
use crate::{
    call::Moment,
    output::{LockAttributes, Observer, Releases, Timeline, Visit},
};
use anyhow::Result;
use indexmap::IndexMap;
use rtrace_otf2::{Paradigm, RegionRef};
use rtrace_probes::nesting::Ending;
use rustc_hash::FxBuildHasher;
use std::cell::RefCell;

#[derive(Default)]
struct Lock {
    /// How often it has been acquired.
    order: u32,
    /// The location that holds it, and how often that has set it.
    holder: Option<(usize, u32)>,
    releases: Releases,
}

/// A call that takes a lock.
#[derive(Clone, Copy)]
pub struct Request {
    pub lock: u64,
    pub since: u64,
    /// The region of the section that follows, if the lock is a section's.
    pub block: Option<RegionRef>,
}

pub struct Locks {
    /// By address. A lock's index is its number in the archive.
    all: RefCell<IndexMap<u64, Lock, FxBuildHasher>>,
    /// The latest of each location.
    requests: RefCell<Vec<Option<Request>>>,
    attributes: Option<LockAttributes>,
}

impl Locks {
    pub fn new(locations: usize, attributes: Option<LockAttributes>) -> Self {
        Self { all: RefCell::default(), requests: RefCell::new(vec![None; locations]), attributes }
    }

    /// Returns the visit for the call. One of the runtime's calls may be built on another, which then has no region.
    pub fn request(&self, timeline: &Timeline<'_>, request: Request, region: Option<RegionRef>) -> Option<Visit> {
        (!timeline.innermost_is(&ACQUIRE)).then(|| {
            self.requests.borrow_mut()[timeline.location.nth] = Some(request);
            Visit::new(&ACQUIRE, 0, region)
        })
    }

    /// A lock that `omp_test_lock` has taken has no records, but its holder is still the cause of the waits for it.
    pub fn release(&self, timeline: &mut Timeline<'_>, address: u64, time: u64) -> Result<()> {
        let (nth, all) = (timeline.location.nth, &mut *self.all.borrow_mut());
        let Some((number, _, lock)) = all.get_full_mut(&address) else { return Ok(()) };
        match &mut lock.holder {
            Some((holder, depth @ 2..)) if *holder == nth => *depth -= 1,
            holder => {
                if holder.take_if(|(holder, _)| *holder == nth).is_some() {
                    timeline.location.at(time)?.release_lock(time, Paradigm::OPEN_MP, number as u32, lock.order)?;
                }
                lock.releases.add(time, nth);
            }
        }
        Ok(())
    }

    pub fn end_block(&self, timeline: &mut Timeline<'_>, moment: Moment<'_>) -> Result<()> {
        let Some(address) = timeline.nesting.all().find(|visit| visit.is(&BLOCK)).map(|visit| visit.key) else {
            return Ok(());
        };
        self.release(timeline, address, moment.time)?;
        timeline.nesting.end_region(|visit| visit.is(&BLOCK));
        timeline.write_closed(moment)
    }
}

impl Observer for Locks {
    fn ended(&self, timeline: &mut Timeline<'_>, visit: &Visit, ending: Ending, time: u64) -> Result<()> {
        let (nth, all) = (timeline.location.nth, &mut *self.all.borrow_mut());
        let Some(request) = self.requests.borrow()[nth].filter(|_| visit.is(&ACQUIRE) && ending == Ending::Seen) else {
            return Ok(());
        };
        let entry = all.entry(request.lock);
        let (number, lock) = (entry.index() as u32, entry.or_default());
        if let Some((_, depth)) = lock.holder.as_mut().filter(|(holder, _)| *holder == nth && request.block.is_none()) {
            *depth += 1;
            return Ok(());
        }
        (lock.order, lock.holder) = (lock.order.wrapping_add(1), Some((nth, 1)));
        timeline.location.at(time)?.acquire_lock(time, Paradigm::OPEN_MP, number, lock.order)?;
        if let Some((attributes, holder)) = self.attributes.zip(lock.releases.holder_since(request.since)) {
            timeline.leave_attributes.extend(attributes.of(request.lock, Some(holder)));
        }
        Ok(())
    }

    fn ended_last(&self, timeline: &mut Timeline<'_>, visit: &Visit, ending: Ending, moment: Moment<'_>) -> Result<()> {
        let request =
            self.requests.borrow()[timeline.location.nth].filter(|_| visit.is(&ACQUIRE) && ending == Ending::Seen);
        match request {
            Some(Request { lock, block: block @ Some(_), .. }) => {
                timeline.begin_region(Visit::new(&BLOCK, lock, block), moment)
            }
            _ => Ok(()),
        }
    }
}
