//! Follows a thread's Java frames, from where its native frames end.

use super::{code::Blob, layout::Layout, methods::Methods};
use crate::{
    arch::hotspot::{
        BYTECODE_POINTER, CALL_WRAPPER, CALLER_STACK_POINTER, ENTRY_WORDS, LINK_WORDS, METHOD, RETURN_ADDRESS,
        words_in_epilogue,
    },
    memory::{Blocks, Memory, Reader},
    stack::{Frame, MAX_DEPTH},
};
use rtrace_binary::elf::Image;
use std::ops::Range;

/// How far above the stack pointer an interpreted frame is searched for, if the frame pointer is unknown.
const SEARCH_WORDS: u64 = 128;

#[derive(Clone, Copy)]
pub struct Registers {
    pub instruction: u64,
    pub stack: u64,
    pub frame: Option<u64>,
    /// The link register, if the processor has one and the thread is not in a call.
    pub link: Option<u64>,
    /// The thread is in a call. Otherwise it may be anywhere, such as in a prologue.
    pub is_return_address: bool,
}

#[derive(Default)]
pub struct JavaStack {
    /// Innermost first. Native frames between them are left out.
    pub frames: Vec<Frame>,
    pub is_complete: bool,
    /// The highest stack pointer that was reached.
    pub end: u64,
}

/// The JVM of one process, with its caches.
pub struct Jvm {
    layout: Layout,
    methods: Methods,
    blocks: Blocks,
}

impl Jvm {
    /// `None` unless the file is HotSpot's library. `bias` is its run-time address minus its link-time address.
    pub fn new(image: &Image<'_>, bias: u64, memory: &impl Memory) -> Option<Self> {
        let mut blocks = Blocks::default();
        let layout = Layout::read(image, bias, &mut Reader::new(memory, &mut blocks))?;
        Some(Self { layout, methods: Methods::default(), blocks })
    }

    /// `words` reads the stack as it was when the thread had these registers. `None` if they are not in the JVM's code.
    pub fn stack(
        &mut self,
        memory: &impl Memory,
        registers: Registers,
        words: &mut dyn FnMut(u64) -> Option<u64>,
    ) -> Option<JavaStack> {
        let (layout, mut reader) = (&self.layout, Reader::new(memory, &mut self.blocks));
        let [low, high, queue, entry] = [
            "CodeCache::_low_bound",
            "CodeCache::_high_bound",
            "AbstractInterpreter::_code",
            "StubRoutines::_call_stub_return_address",
        ]
        .map(|field| layout.word(&mut reader, 0, field));
        let code = Some(low?..high?).filter(|code| code.contains(&registers.instruction))?;
        let start = layout.word(&mut reader, queue?, "StubQueue::_stub_buffer")?;
        let interpreter = start..start.saturating_add(layout.int(&mut reader, queue?, "StubQueue::_buffer_limit")?);
        let (methods, stack) = (&mut self.methods, JavaStack::default());
        let mut walk = Walk { layout, methods, reader, words, code, interpreter, entry: entry?, stack };
        walk.stack.is_complete = walk.follow(registers).is_some();
        Some(walk.stack)
    }
}

struct Walk<'a, 'w> {
    layout: &'a Layout,
    methods: &'a mut Methods,
    reader: Reader<'a>,
    words: &'w mut dyn FnMut(u64) -> Option<u64>,
    code: Range<u64>,
    interpreter: Range<u64>,
    /// Where a method that C has called returns to.
    entry: u64,
    stack: JavaStack,
}

impl Walk<'_, '_> {
    fn slot(&mut self, frame: u64, slot: i64) -> Option<u64> {
        (self.words)(frame.checked_add_signed(8 * slot)?)
    }

    /// Returns `None` if it cannot reach the thread's first frame.
    fn follow(&mut self, mut at: Registers) -> Option<()> {
        for _ in 0..MAX_DEPTH {
            self.stack.end = at.stack;
            let caller = match at.instruction {
                address if address == self.entry => match self.through_c(at)? {
                    Some(caller) => caller,
                    None => return Some(()),
                },
                address if self.interpreter.contains(&address) => self.interpreted(at)?,
                _ => self.compiled(at)?,
            };
            at = Some(caller).filter(|caller| {
                (caller.stack > at.stack || at.link.is_some()) && self.code.contains(&caller.instruction)
            })?;
        }
        None
    }

    /// The Java frame that has called the C code that has called Java, if there is one.
    fn through_c(&mut self, at: Registers) -> Option<Option<Registers>> {
        let anchor = self.slot(at.frame?, CALL_WRAPPER)?.checked_add(self.layout.get("JavaCallWrapper::_anchor")?)?;
        let [stack, frame, instruction] =
            ["JavaFrameAnchor::_last_Java_sp", "JavaFrameAnchor::_last_Java_fp", "JavaFrameAnchor::_last_Java_pc"]
                .map(|field| (self.words)(anchor.checked_add(self.layout.get(field)?)?));
        let Some(stack) = Some(stack?).filter(|&stack| stack != 0) else { return Some(None) };
        let instruction = instruction.filter(|&address| address != 0).or_else(|| self.slot(stack, -1))?;
        Some(Some(Registers { instruction, stack, frame, link: None, is_return_address: true }))
    }

    fn interpreted(&mut self, at: Registers) -> Option<Registers> {
        match at.frame {
            Some(frame) => self.interpreted_at(frame),
            None => (0..SEARCH_WORDS).find_map(|nth| self.interpreted_at(at.stack.checked_add(8 * nth)?)),
        }
    }

    fn interpreted_at(&mut self, frame: u64) -> Option<Registers> {
        let instruction = self.slot(frame, RETURN_ADDRESS).filter(|address| self.code.contains(address))?;
        let (method, pointer, own) =
            (self.slot(frame, METHOD)?, self.slot(frame, BYTECODE_POINTER)?, self.slot(frame, 0));
        let stack = if self.interpreter.contains(&instruction) {
            // A frame may lie in the unused end of an interpreted caller's, and so above that caller's stack pointer.
            own.filter(|&own| own > frame).and(frame.checked_add(8 * LINK_WORDS))?
        } else {
            self.slot(frame, CALLER_STACK_POINTER).filter(|&stack| stack > frame)?
        };
        let method = self.methods.get(self.layout, &mut self.reader, method)?;
        self.stack.frames.push(method.frame(pointer.checked_sub(method.bytecodes)));
        Some(Registers { instruction, stack, frame: own, link: None, is_return_address: true })
    }

    /// The JVM says what was inlined only at calls, so the innermost frame is that of the compiled method as a whole.
    fn compiled(&mut self, at: Registers) -> Option<Registers> {
        let blob = Blob::at(self.layout, &mut self.reader, at.instruction)?;
        let scopes = blob.method.map(|method| {
            let inlined = at.is_return_address.then(|| blob.scopes(self.layout, &mut self.reader, at.instruction));
            inlined.flatten().unwrap_or(vec![(method, None)])
        });
        for (method, bytecode) in scopes.unwrap_or_default() {
            self.stack.frames.push(self.methods.get(self.layout, &mut self.reader, method)?.frame(bytecode));
        }
        let by_frame_pointer = at.frame.and_then(|frame| Some(frame.checked_sub(at.stack)? / 8 + LINK_WORDS));
        let sizes = match blob.frame_words {
            0 if at.is_return_address => [by_frame_pointer, None, None],
            0 => [Some(ENTRY_WORDS), by_frame_pointer, None],
            words if at.is_return_address => [Some(words), None, None],
            words if at.instruction < blob.code.saturating_add(blob.prologue_bytes) => {
                [ENTRY_WORDS, LINK_WORDS, words].map(Some)
            }
            words => {
                let (before, code) = self.reader.bytes(at.instruction - 8, 16)?.split_at(8);
                [Some(words_in_epilogue(before, code).unwrap_or(words)), None, None]
            }
        };
        sizes.into_iter().flatten().find_map(|words| {
            let stack = at.stack.checked_add(words.checked_mul(8)?)?;
            let instruction =
                if words == 0 { at.link } else { self.slot(stack, -1) }.filter(|it| self.code.contains(it))?;
            let frame = if words < LINK_WORDS { at.frame } else { self.slot(stack, -2) };
            Some(Registers { instruction, stack, frame, link: None, is_return_address: true })
        })
    }
}
