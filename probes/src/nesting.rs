//! Works out which regions a thread has open, from the stack addresses that the probes report.
//!
//! The probes keep no call stack of their own. A function has ended when its thread is seen at the function's stack
//! address or above it. That one rule covers returns, tail calls, exceptions and `longjmp`.

use crate::layout::{Frame, Mark, Place, SLOT_BYTES, Step};
use std::{cmp::Reverse, collections::VecDeque};

/// The kind of a stack. Frames on a later kind are deeper than all frames on an earlier one, whatever their addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stack {
    Goroutine,
    Own,
    Fiber,
    Signal,
}

/// A deeper frame compares greater.
type Depth = (Stack, Reverse<u64>);

const OUTERMOST: Depth = (Stack::Goroutine, Reverse(u64::MAX));
const ADDRESS: u64 = !(Place::SIGNAL_STACK | Place::HIDDEN | Place::EXPIRED);

/// How a region ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// A probe saw the end.
    Seen,
    /// An exception or `longjmp` left the region, at exactly this time.
    Unwound,
    /// The thread has switched to another fiber or goroutine, has exited, or has called exec.
    CutOff,
    /// No probe saw the end. The region had ended by this time, or was about to.
    Inferred,
    /// An annotated region that does not nest with the regions around it.
    Overlapped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Function {
        may_jump: bool,
        has_jumped: bool,
    },
    /// An annotated region. It has no stack address of its own, and takes that of the enclosing function. If it ends
    /// while regions inside it are open, it closes after them.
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

pub enum Past<T> {
    Opened(T),
    /// With its stack address.
    Step(Step::Type, u64),
}

/// One thread's stack of open regions. `T` is whatever the caller wants to keep for each.
pub struct Nesting<T> {
    open: Vec<Open<T>>,
    closed: VecDeque<(T, Ending)>,
    /// This many of the outermost regions cannot be closed.
    protected: usize,
    /// While the thread runs a fiber: the address at which it left its own stack.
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
    /// Takes the next region that has ended, innermost first.
    #[inline]
    pub fn next_closed(&mut self) -> Option<(T, Ending)> {
        self.closed.pop_front()
    }

    /// Keeps the currently open regions from being closed, until `close_inside` is called.
    pub fn protect(&mut self) {
        self.protected = self.open.len();
    }

    /// Closes all regions that were opened since `protect`, and lifts the protection.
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

    /// Whether the entry is only the innermost function's probed instruction running again after a fault.
    pub fn is_restart(&self, frame: &Frame, is_same: impl FnOnce(&T) -> bool) -> bool {
        let is_here = |open: &&Open<T>| {
            open.depth == self.depth(frame) && matches!(open.kind, Kind::Function { has_jumped: false, .. })
        };
        frame.has(Mark::RESTARTS) && self.open.last().filter(is_here).is_some_and(|open| is_same(&open.what))
    }

    /// Opens a function. The caller must have passed the same frame to `step` first.
    #[inline]
    pub fn enter(&mut self, frame: &Frame, what: T) {
        let kind = Kind::Function { may_jump: frame.has(Mark::JUMPS), has_jumped: false };
        self.open.push(Open { what, depth: self.depth(frame), kind });
    }

    /// Closes the regions that this step shows to have ended.
    #[inline]
    pub fn step(&mut self, step: Step::Type, frame: &Frame) {
        if frame.goroutine != 0 && std::mem::replace(&mut self.goroutine, frame.goroutine) != frame.goroutine {
            self.cut_off();
        }
        if self.suspended.is_some() && step == Step::RETURNED {
            // The thread may have returned from a fiber to its own stack by a path that has no probe.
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
            Step::RETURNED | Step::JUMPED_UNSEEN => {
                self.close(|open| open.depth > depth, Ending::Inferred);
                let ending = if step == Step::RETURNED { Ending::Seen } else { Ending::Inferred };
                self.close(|open| open.depth == depth, ending);
            }
            Step::JUMPED => {
                self.close(|open| open.depth > depth, Ending::Inferred);
                for open in self.open.iter_mut().rev().take_while(|open| open.depth == depth) {
                    // The earlier functions in this chain of tail calls are marked already.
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
                // A context resumes just above the return address of the call that suspended it.
                self.suspended.take_if(|place| place.wrapping_add(SLOT_BYTES.into()) == frame.place);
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

    /// Ends the innermost annotated region that matches. Returns whether there was one.
    pub fn end_region(&mut self, matches: impl Fn(&T) -> bool) -> bool {
        let is_target = |open: &Open<T>| open.kind == Kind::Region { has_ended: false } && matches(&open.what);
        let Some(at) = self.open.iter().rposition(is_target) else { return false };
        self.open[at].kind = Kind::Region { has_ended: true };
        if at + 1 == self.open.len() {
            self.close_innermost(Ending::Seen);
        }
        true
    }

    /// The open regions, from the innermost outwards.
    pub fn all(&self) -> impl Iterator<Item = &T> {
        self.open.iter().rev().map(|open| &open.what)
    }

    /// What leads to the present state, in order: each open region, and the steps other than entries.
    pub fn history(&self) -> Vec<Past<T>> {
        let (mut all, mut suspended) = (vec![], self.suspended.map(|place| Past::Step(Step::SUSPENDED, place)));
        for &Open { what, depth: (stack, Reverse(place)), kind } in &self.open {
            all.extend(suspended.take_if(|_| stack >= Stack::Fiber));
            all.extend((kind != Kind::Region { has_ended: true }).then_some(Past::Opened(what)));
            if let Kind::Function { has_jumped: true, .. } = kind {
                all.push(Past::Step(
                    Step::JUMPED,
                    if stack == Stack::Signal { place | Place::SIGNAL_STACK } else { place },
                ));
            }
        }
        all.into_iter().chain(suspended).collect()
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

#[cfg(test)]
mod tests {
    use super::*;

    fn at(place: u64) -> Frame {
        Frame { place, subject: 0, goroutine: 0 }
    }

    fn with_open(functions: &[(&'static str, u64)]) -> Nesting<&'static str> {
        let mut nesting = Nesting::default();
        for &(name, place) in functions {
            nesting.step(Step::ENTERED, &at(place));
            nesting.enter(&at(place), name);
        }
        nesting
    }

    fn closed(nesting: &mut Nesting<&'static str>) -> Vec<(&'static str, Ending)> {
        std::iter::from_fn(|| nesting.next_closed()).collect()
    }

    #[test]
    fn a_return_also_closes_deeper_functions() {
        let mut nesting = with_open(&[("main", 900), ("solve", 800), ("step", 700)]);
        nesting.step(Step::RETURNED, &at(800));
        assert_eq!(closed(&mut nesting), [("step", Ending::Inferred), ("solve", Ending::Seen)]);
        assert_eq!(nesting.innermost(), Some(&"main"));
    }

    #[test]
    fn an_exception_closes_the_functions_below_its_handler() {
        let mut nesting = with_open(&[("main", 900), ("solve", 800), ("step", 700)]);
        nesting.step(Step::UNWOUND, &at(850));
        assert_eq!(closed(&mut nesting), [("step", Ending::Unwound), ("solve", Ending::Unwound)]);
    }

    #[test]
    fn a_signal_stack_is_deeper_whatever_its_address() {
        let mut nesting = with_open(&[("main", 900), ("handler", 5000 | Place::SIGNAL_STACK)]);
        assert_eq!(closed(&mut nesting), []);
        assert!(nesting.all().eq(&["handler", "main"]));
    }

    #[test]
    fn a_region_that_ends_too_early_closes_after_the_one_inside_it() {
        let mut nesting = with_open(&[]);
        nesting.begin_region("outer");
        nesting.begin_region("inner");
        assert!(nesting.end_region(|&name| name == "outer") && nesting.end_region(|&name| name == "inner"));
        assert_eq!(closed(&mut nesting), [("inner", Ending::Seen), ("outer", Ending::Overlapped)]);
    }
}
