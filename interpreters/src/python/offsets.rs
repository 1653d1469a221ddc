//! Where each version of CPython keeps what is read, in bytes, on a 64-bit processor. The names are from its headers.

use crate::memory::Fields;

/// `None` stands for a field that a version lacks.
#[derive(Clone, Copy)]
pub struct Offsets {
    /// The 11 of 3.11.
    pub minor: u8,
    pub interpreters_head: u64,
    pub next_interpreter: u64,
    pub threads_head: u64,
    pub thread: ThreadState,
    pub frame: Frame,
    pub code: Code,
    /// The opcodes with which a frame ends: RETURN_VALUE, RAISE_VARARGS, and RERAISE and RETURN_CONST if they exist.
    pub exits: &'static [u8],
}

#[derive(Clone, Copy)]
pub struct ThreadState {
    pub next: u64,
    pub thread_id: u64,
    pub native_thread_id: Option<u64>,
    /// The pointer to the innermost frame, or to the `_PyCFrame` that has it.
    pub frame: u64,
    /// Where a `_PyCFrame` has the innermost frame.
    pub in_cframe: Option<u64>,
    /// The pointer to a placeholder that lies under all frames.
    pub base_frame: Option<u64>,
    pub datastack_chunk: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Frame {
    pub previous: u64,
    pub code: u64,
    pub globals: u64,
    /// An index up to 3.10, and then a pointer.
    pub instruction: u64,
    pub owner: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Code {
    pub filename: u64,
    /// The qualified name, which exists from 3.11 on, or else the plain one.
    pub name: u64,
    pub flags: u64,
    pub firstlineno: u64,
    pub linetable: u64,
    /// A pointer to a bytes object up to 3.10, and then the instructions themselves.
    pub instructions: u64,
    pub firsttraceable: Option<u64>,
    pub version: Option<u64>,
}

impl Frame {
    pub fn size(&self) -> u64 {
        let words_end = self.previous.max(self.code).max(self.globals).max(self.instruction) + 8;
        words_end.max(self.owner.map_or(0, |owner| owner + 1))
    }
}

impl Code {
    pub fn size(&self) -> u64 {
        (self.filename.max(self.name).max(self.linetable) + 8).max(self.instructions)
    }
}

/// It has no `_PyRuntime`: the head of the interpreters is a variable of its own.
const V6: Offsets = Offsets {
    minor: 6,
    interpreters_head: 0,
    next_interpreter: 0,
    threads_head: 8,
    thread: ThreadState {
        next: 8,
        thread_id: 152,
        native_thread_id: None,
        frame: 24,
        in_cframe: None,
        base_frame: None,
        datastack_chunk: None,
    },
    frame: Frame { previous: 24, code: 32, globals: 48, instruction: 120, owner: None },
    code: Code {
        filename: 96,
        name: 104,
        flags: 32,
        firstlineno: 36,
        linetable: 112,
        instructions: 40,
        firsttraceable: None,
        version: None,
    },
    exits: &[83, 130],
};
const V7: Offsets = Offsets {
    minor: 7,
    interpreters_head: 24,
    thread: ThreadState { thread_id: 176, ..V6.thread },
    frame: Frame { instruction: 104, ..V6.frame },
    ..V6
};
const V8: Offsets = Offsets {
    minor: 8,
    interpreters_head: 32,
    code: Code { filename: 104, name: 112, flags: 36, firstlineno: 40, linetable: 120, instructions: 48, ..V7.code },
    ..V7
};
const V9: Offsets = Offsets { minor: 9, exits: &[83, 130, 48], ..V8 };
const V10: Offsets = Offsets { minor: 10, frame: Frame { instruction: 96, ..V9.frame }, exits: &[83, 130, 119], ..V9 };
const V11: Offsets = Offsets {
    minor: 11,
    interpreters_head: 40,
    threads_head: 16,
    thread: ThreadState {
        next: 8,
        thread_id: 152,
        native_thread_id: Some(160),
        frame: 56,
        in_cframe: Some(8),
        base_frame: None,
        datastack_chunk: Some(296),
    },
    frame: Frame { previous: 48, code: 32, globals: 8, instruction: 56, owner: Some(69) },
    code: Code {
        filename: 112,
        name: 128,
        flags: 48,
        firstlineno: 72,
        linetable: 136,
        instructions: 184,
        firsttraceable: Some(168),
        version: None,
    },
    ..V10
};
const V12: Offsets = Offsets {
    minor: 12,
    threads_head: 72,
    thread: ThreadState {
        next: 8,
        thread_id: 136,
        native_thread_id: Some(144),
        frame: 56,
        in_cframe: Some(0),
        base_frame: None,
        datastack_chunk: Some(232),
    },
    frame: Frame { previous: 8, code: 0, globals: 24, instruction: 56, owner: Some(70) },
    code: Code { firstlineno: 68, instructions: 192, firsttraceable: Some(176), version: Some(92), ..V11.code },
    exits: &[83, 130, 119, 121],
    ..V11
};

impl Offsets {
    /// `runtime` is the initial value of `_PyRuntime`. From 3.13 on it begins with `_Py_DebugOffsets`.
    pub fn of(minor: u8, runtime: Option<Fields<'_>>) -> Option<Self> {
        match minor {
            13 => Self::published(minor, runtime?, [19, 28, 34], &[36, 101, 102, 103]),
            14 => Self::published(minor, runtime?, [22, 31, 39], &[35, 104, 105]),
            15 => Self::published(minor, runtime?, [22, 39, 47], &[33, 103, 104]),
            _ => [V6, V7, V8, V9, V10, V11, V12].into_iter().find(|offsets| offsets.minor == minor),
        }
    }

    /// `_Py_DebugOffsets` is an array of words, with a group for each struct. The groups move between minor versions,
    /// and the offsets in them even between patch releases.
    fn published(minor: u8, table: Fields<'_>, [thread, frame, code]: [u64; 3], exits: &'static [u8]) -> Option<Self> {
        let entry = |index: u64| table.word(8 * index).filter(|&offset| offset < 1 << 20);
        table.0.starts_with(b"xdebugpy").then_some(())?;
        let instructions = entry(code + 9)?;
        let (base_frame, ids) = if minor < 15 { (None, thread + 5) } else { (Some(entry(thread + 5)?), thread + 8) };
        Some(Self {
            minor,
            interpreters_head: entry(5)?,
            next_interpreter: entry(8)?,
            threads_head: entry(9)?,
            thread: ThreadState {
                next: entry(thread + 2)?,
                frame: entry(thread + 4)?,
                in_cframe: None,
                base_frame,
                thread_id: entry(ids)?,
                native_thread_id: Some(entry(ids + 1)?),
                datastack_chunk: Some(entry(ids + 2)?),
            },
            frame: Frame {
                previous: entry(frame + 1)?,
                code: entry(frame + 2)?,
                instruction: entry(frame + 3)?,
                owner: Some(entry(frame + 5)?),
                globals: V12.frame.globals,
            },
            code: Code {
                filename: entry(code + 1)?,
                name: entry(code + 3)?,
                linetable: entry(code + 4)?,
                flags: V12.code.flags,
                firstlineno: entry(code + 5)?,
                instructions,
                firsttraceable: Some(instructions.checked_sub(16)?),
                version: V12.code.version,
            },
            exits,
        })
    }
}
