//! Turns a snapshot into the number of a stack, with the frames of Python, R and Java in place of their runtimes'.

use super::{
    address_space::AddressSpace,
    perf::Needs,
    shared::Shared,
    snapshot::Snapshot,
    stacks::{Label, StackTable},
    unwinder::{Frame, Target, Unwinder, Walk},
};
use crate::{clock::now, process::Memory};
use nix::unistd::Pid;
use rtrace_interpreters::{self as interpreters, Interpreter};
use rtrace_spool::{Owner, Position, SampledFrame, SampledFunction};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// An interpreter's stack is read from live memory. After this many nanoseconds, it no longer goes with the snapshot.
const MAX_DELAY: u64 = 1_000_000;

/// The memory of one process, until it starts another program.
pub struct ProcessImage {
    pub space: AddressSpace,
    pub memory: Memory,
    /// By module.
    interpreters: FxHashMap<u32, Interpreter>,
}

impl ProcessImage {
    pub fn new(pid: Pid) -> Self {
        Self { space: AddressSpace::new(pid), memory: Memory::of(pid), interpreters: FxHashMap::default() }
    }
}

#[derive(Clone, Copy)]
pub struct ThreadIds {
    pub tid: u32,
    /// The id in the thread's own PID namespace.
    pub own: u32,
    pub is_first: bool,
}

/// What a thread has done since a snapshot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Since {
    Unchanged,
    /// It was running, and still is.
    Running,
    /// It has blocked, or has woken up.
    Changed,
}

pub struct Stack {
    pub number: u32,
    /// When the thread had this stack.
    pub time: u64,
    pub needs: Needs,
    /// The innermost function of a script is its language's `sleep`, which R and Java implement by waiting with a time limit.
    pub is_sleep: bool,
}

pub struct StackReader<'a> {
    pub shared: &'a Shared<'a>,
    unwinder: Unwinder<'a>,
    /// The number of each module's file, and the numbers of each script function and of its file.
    files: FxHashMap<u32, u32>,
    functions: FxHashMap<Arc<interpreters::Function>, (u32, Option<u32>)>,
}

impl<'a> StackReader<'a> {
    pub fn new(shared: &'a Shared<'a>) -> Self {
        let unwinder = Unwinder::new(&shared.modules, shared.saved_returns.as_ref());
        Self { shared, unwinder, files: FxHashMap::default(), functions: FxHashMap::default() }
    }

    pub fn label(&self, label: Label) -> u32 {
        let stacks = &mut self.shared.stacks.lock();
        let frame = stacks.label(label);
        stacks.push(None, frame)
    }

    pub fn read(
        &mut self,
        image: &mut ProcessImage,
        ids: ThreadIds,
        snapshot: &Snapshot<'_>,
        since: impl FnOnce() -> Since,
    ) -> Stack {
        let ProcessImage { space, memory, interpreters } = image;
        let mut target = Target { tid: ids.tid, space, memory, ends_at_interpreter: true };
        let (mut walk, mut time, mut script) = (self.unwinder.walk(&mut target, snapshot), snapshot.time, vec![]);
        if let Some(Frame::Code { module, .. }) = walk.frames.first() {
            module.count_hit();
        }
        let mut needs = Needs::new(walk.stack_bytes, walk.was_late);
        if let Some(Frame::Code { module, bias, .. }) = walk.frames.last()
            && let Ok(Some(layout)) = &module.interpreter
        {
            needs.promptness = true;
            let interpreter = interpreters.entry(module.id).or_insert_with(|| Interpreter::new(layout.clone(), *bias));
            let thread = interpreters::Thread { tid: ids.own, is_first: ids.is_first };
            let is_late = now() > snapshot.time + MAX_DELAY;
            // A read fails if a function returns meanwhile. Giving up at once would hide short functions.
            script = (0..3).find_map(|_| interpreter.stack(target.memory, thread)).unwrap_or_default();
            let since = if is_late { since() } else { Since::Unchanged };
            if script.is_empty() || since == Since::Changed {
                (script, target.ends_at_interpreter) = (vec![], false);
                walk = self.unwinder.walk(&mut target, snapshot);
            } else if since == Since::Running {
                // The script's stack is a valid sample by itself, of the present.
                (walk.frames, time) = (vec![], now());
            } else {
                walk.frames.pop();
            }
        }
        script.append(&mut walk.java);
        let is_sleep = script.first().is_some_and(rtrace_interpreters::Frame::is_sleep);
        Stack { number: self.number(&walk, &script), time, needs, is_sleep }
    }

    fn number(&mut self, walk: &Walk, script: &[interpreters::Frame]) -> u32 {
        let shared = self.shared;
        let stacks = &mut *shared.stacks.lock();
        let mut stack = None;
        let mut push = |stacks: &mut StackTable, frame| stack = Some(stacks.push(stack, frame));
        if !walk.is_complete || walk.frames.is_empty() && script.is_empty() {
            let frame = stacks.label(Label::UnknownCallers);
            push(stacks, frame);
        }
        // As in compiled code, a function that calls itself appears once.
        for calls in script.chunk_by(|inner, outer| inner.function == outer.function).rev() {
            let frame = self.script_frame(stacks, &calls[0]);
            push(stacks, frame);
        }
        for (depth, frame) in walk.frames.iter().enumerate().rev() {
            let frame = match frame {
                Frame::Code { module, .. } if module.is_tracer && depth > 0 => continue,
                Frame::Code { module, address, .. } if !module.is_tracer => {
                    let file = self.files.entry(module.id).or_insert_with(|| stacks.module(module.id, &module.path));
                    SampledFrame::Code(*file, *address)
                }
                Frame::Code { .. } | Frame::Probe => stacks.label(Label::Tracer),
                Frame::Anonymous => stacks.label(Label::Anonymous),
            };
            push(stacks, frame);
        }
        stack.unwrap_or_default()
    }

    fn script_frame(&mut self, stacks: &mut StackTable, frame: &interpreters::Frame) -> SampledFrame {
        let interpreters::Function { name, file, line, is_library } = &*frame.function;
        let (function, file) = *self.functions.entry(frame.function.clone()).or_insert_with(|| {
            let file = file.as_deref().map(|file| stacks.file(file));
            let owner = if *is_library { Owner::Library } else { Owner::Script };
            let source = file.zip(Some(*line).filter(|&line| line > 0));
            (stacks.function(SampledFunction { name: name.clone(), file, source, owner, is_inlined: false }), file)
        });
        SampledFrame::Named(Position(function, file.zip(Some(frame.line).filter(|&line| line > 0))))
    }
}

impl interpreters::Memory for Memory {
    fn read(&self, address: u64, to: &mut [u8]) -> bool {
        self.read_into(address, to)
    }
}
