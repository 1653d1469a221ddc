//! Which regions a thread has open, from the places on its stack that the probes report.
//!
//! The probes keep no stack of their own. A region ends when its thread is seen at its place or above it, which holds
//! for returns, tail calls, exceptions and `longjmp` alike.

use crate::layout::{Frame, Mark, Place, Step};
use std::{cmp::Reverse, collections::VecDeque};

/// Each of these lies on top of those before it, whatever their addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stack {
    Goroutine,
    Own,
    Fiber,
    Signal,
}

/// Deeper is greater.
type Depth = (Stack, Reverse<u64>);

const OUTERMOST: Depth = (Stack::Goroutine, Reverse(u64::MAX));
const ADDRESS: u64 = !(Place::SIGNAL_STACK | Place::HIDDEN);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Seen,
    /// An exception or `longjmp` left it, at this very time.
    Unwound,
    /// Its fiber or goroutine has given way to another, or its thread or program is no more.
    CutOff,
    /// It was over by this time, or is about to be.
    Inferred,
    /// It is an annotated region that does not nest with its neighbours.
    Overlapped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Function {
        may_jump: bool,
        has_jumped: bool,
    },
    /// It has no place of its own, and lies in the function below it. Its end waits for what was opened inside it.
    Region {
        has_ended: bool,
    },
}

#[derive(Clone, Copy)]
struct Open<T> {
    what: T,
    depth: Depth,
    kind: Kind,
}

pub struct Nesting<T> {
    open: Vec<Open<T>>,
    closed: VecDeque<(T, Ending)>,
    protected: usize,
    /// Where the thread left its own stack, while it runs a fiber.
    suspended: Option<u64>,
    goroutine: u64,
}

impl<T> Default for Nesting<T> {
    fn default() -> Self {
        Self { open: vec![], closed: VecDeque::new(), protected: 0, suspended: None, goroutine: 0 }
    }
}

impl Frame {
    pub fn function(&self) -> u32 {
        self.subject as u32
    }

    pub fn has(&self, mark: Mark::Type) -> bool {
        (self.subject >> 32) as Mark::Type & mark != 0
    }
}

impl<T: Copy> Nesting<T> {
    /// The regions that have ended, innermost first.
    #[inline]
    pub fn next_closed(&mut self) -> Option<(T, Ending)> {
        self.closed.pop_front()
    }

    /// Nothing closes the regions that are open now, until `close_inside`.
    pub fn protect(&mut self) {
        self.protected = self.open.len();
    }

    pub fn close_inside(&mut self, ending: Ending) {
        self.close(|_| true, ending);
        self.protected = 0;
    }

    #[inline]
    pub fn innermost(&self) -> Option<&T> {
        self.open.last().map(|open| &open.what)
    }

    /// The goroutine whose functions are open.
    pub fn goroutine(&self) -> Option<u64> {
        Some(self.goroutine).filter(|&goroutine| goroutine != 0 && !self.open.is_empty())
    }

    /// Whether the entry is that of the innermost function over again, after a fault.
    pub fn is_restart(&self, frame: &Frame, is_same: impl FnOnce(&T) -> bool) -> bool {
        let is_here = |open: &&Open<T>| {
            open.depth == self.depth(frame) && matches!(open.kind, Kind::Function { has_jumped: false, .. })
        };
        frame.has(Mark::RESTARTS) && self.open.last().filter(is_here).is_some_and(|open| is_same(&open.what))
    }

    /// Opens the function for which `step` has just been told of an entry.
    #[inline]
    pub fn enter(&mut self, frame: &Frame, what: T) {
        let kind = Kind::Function { may_jump: frame.has(Mark::JUMPS), has_jumped: false };
        self.open.push(Open { what, depth: self.depth(frame), kind });
    }

    /// Closes what the step shows to be over.
    #[inline]
    pub fn step(&mut self, step: Step::Type, frame: &Frame) {
        if frame.goroutine != 0 && std::mem::replace(&mut self.goroutine, frame.goroutine) != frame.goroutine {
            self.cut_off();
        }
        if self.suspended.is_some() && step == Step::RETURNED {
            // A fiber may also come back by a way that has no probe.
            let own = (Stack::Own, Reverse(frame.place));
            self.suspended.take_if(|_| self.open.iter().any(|open| open.depth == own));
        }
        let depth = self.depth(frame);
        match step {
            Step::ENTERED => {
                self.close(|open| open.depth > depth, Ending::Inferred);
                let is_caller = |open: &&Open<T>| matches!(open.kind, Kind::Function { .. });
                let caller = self.open.iter().rev().take_while(|open| open.depth == depth).find(is_caller);
                if caller.is_some_and(|open| matches!(open.kind, Kind::Function { may_jump: false, .. })) {
                    self.close(|open| open.depth == depth, Ending::Inferred);
                }
            }
            Step::RETURNED | Step::VANISHED => {
                self.close(|open| open.depth > depth, Ending::Inferred);
                let ending = if step == Step::RETURNED { Ending::Seen } else { Ending::Inferred };
                self.close(|open| open.depth == depth, ending);
            }
            Step::JUMPED => {
                self.close(|open| open.depth > depth, Ending::Inferred);
                for open in self.open.iter_mut().rev().take_while(|open| open.depth == depth) {
                    // Those before it in the chain are marked already.
                    if let Kind::Function { has_jumped, .. } = &mut open.kind
                        && std::mem::replace(has_jumped, true)
                    {
                        break;
                    }
                }
            }
            Step::CONTINUED => {
                let is_awaited = |open: &&Open<T>| matches!(open.kind, Kind::Function { has_jumped: true, .. });
                let awaited = self.open.iter().rev().take_while(|open| open.depth > depth).filter(is_awaited).last();
                if let Some(awaited) = awaited.map(|open| open.depth) {
                    self.close(|open| open.depth > awaited, Ending::Inferred);
                    self.close(|open| open.depth == awaited, Ending::Seen);
                }
                self.close(|open| open.depth > depth, Ending::Inferred);
            }
            Step::SUSPENDED => _ = self.suspended.get_or_insert(frame.place),
            Step::RESUMED if self.suspended.is_some() => {
                self.close(|open| open.depth.0 >= Stack::Fiber, Ending::CutOff);
                // The context goes on just above the return address of the call that suspended it.
                self.suspended.take_if(|place| place.wrapping_add(8) == frame.place);
            }
            Step::UNWOUND | Step::RESUMED => self.close(|open| open.depth > depth, Ending::Unwound),
            Step::REPLACED => {
                self.cut_off();
                self.suspended = None;
            }
            _ => {}
        }
    }

    pub fn begin_region(&mut self, what: T) {
        let depth = self.open.last().map_or(OUTERMOST, |open| open.depth);
        let depth = if self.suspended.is_some() { depth.max((Stack::Fiber, Reverse(u64::MAX))) } else { depth };
        self.open.push(Open { what, depth, kind: Kind::Region { has_ended: false } });
    }

    /// Returns whether such a region was open.
    pub fn end_region(&mut self, is_it: impl Fn(&T) -> bool) -> bool {
        let is_meant = |open: &Open<T>| open.kind == Kind::Region { has_ended: false } && is_it(&open.what);
        let Some(at) = self.open.iter().rposition(is_meant) else { return false };
        self.open[at].kind = Kind::Region { has_ended: true };
        if at + 1 == self.open.len() {
            self.close_innermost(Ending::Seen);
        }
        true
    }

    /// From the innermost outwards.
    pub fn all(&self) -> impl Iterator<Item = &T> {
        self.open.iter().rev().map(|open| &open.what)
    }

    pub fn close_innermost(&mut self, ending: Ending) {
        let is_free = self.open.len() > self.protected;
        self.closed.extend(self.open.pop_if(|_| is_free).map(|open| (open.what, ending)));
        self.close(|_| false, ending);
    }

    pub fn cut_off(&mut self) {
        self.close(|_| true, Ending::CutOff);
    }

    #[inline]
    fn close(&mut self, is_over: impl Fn(&Open<T>) -> bool, ending: Ending) {
        while self.open.len() > self.protected
            && let Some(open) = self.open.pop_if(|open| is_over(open) || open.kind == Kind::Region { has_ended: true })
        {
            let ending = match open.kind {
                Kind::Region { has_ended } if has_ended || ending == Ending::Seen => Ending::Overlapped,
                _ => ending,
            };
            self.closed.push_back((open.what, ending));
        }
    }

    #[inline]
    fn depth(&self, frame: &Frame) -> Depth {
        let stack = match frame {
            Frame { goroutine: 1.., .. } => Stack::Goroutine,
            _ if frame.place & Place::SIGNAL_STACK != 0 => Stack::Signal,
            _ if self.suspended.is_some() => Stack::Fiber,
            _ => Stack::Own,
        };
        (stack, Reverse(frame.place & ADDRESS))
    }
}
