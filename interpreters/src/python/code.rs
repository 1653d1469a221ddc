//! Reads code objects, and remembers them by address.

use super::{
    lines::Lines,
    objects::{MAX_BYTES, OB_SIZE, OB_TYPE, Types},
    offsets::Offsets,
};
use crate::{
    memory::Reader,
    stack::{Frame, Function},
};
use rustc_hash::FxHashMap;
use std::sync::Arc;

const INSTRUCTION_BYTES: u64 = 2;
/// CO_GENERATOR, CO_COROUTINE and CO_ASYNC_GENERATOR.
const RESUMABLE: u32 = 0x20 | 0x80 | 0x200;
const MAX_CACHED_BYTES: usize = 8 << 20;

/// The fields of a code object that never change. If they differ, the address has been reused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Header {
    name: u64,
    filename: u64,
    linetable: u64,
    first_line: u32,
    /// The length of the instructions; up to 3.10, the address of their bytes object.
    instructions: u64,
    /// Unique to each code object of an interpreter.
    version: Option<u32>,
    /// The instructions before this byte offset set the frame up.
    pub start: u64,
    pub is_generator: bool,
}

impl Header {
    pub fn read(reader: &mut Reader<'_>, offsets: &Offsets, types: &Types, address: u64) -> Option<Self> {
        let (at, code) = (&offsets.code, reader.fields(address, offsets.code.size())?);
        (code.word(OB_TYPE)? == types.code).then_some(())?;
        Some(Self {
            name: code.word(at.name)?,
            filename: code.word(at.filename)?,
            linetable: code.word(at.linetable)?,
            first_line: code.int(at.firstlineno)?,
            instructions: code.word(if offsets.minor < 11 { at.instructions } else { OB_SIZE })?,
            version: at.version.and_then(|at| code.int(at)),
            start: u64::from(at.firsttraceable.and_then(|at| code.int(at)).unwrap_or(0)) * INSTRUCTION_BYTES,
            is_generator: code.int(at.flags)? & RESUMABLE != 0,
        })
    }
}

pub struct Code {
    header: Header,
    /// The name without the module.
    name: String,
    function: Arc<Function>,
    lines: Lines,
    length: u64,
    /// The sorted byte offsets of the instructions that return or raise.
    exits: Vec<u32>,
}

impl Code {
    fn read(reader: &mut Reader<'_>, offsets: &Offsets, types: &Types, key: Key, header: Header) -> Option<Self> {
        let (name, file) = (types.string(reader, header.name)?, types.string(reader, header.filename)?);
        let module = types.module_name(reader, key.globals)?;
        let lines = Lines::decode(offsets.minor, types.bytes(reader, header.linetable)?, header.first_line)?;
        let instructions = if offsets.minor < 11 {
            types.bytes(reader, header.instructions)?
        } else {
            let length = header.instructions.checked_mul(INSTRUCTION_BYTES).filter(|&length| length <= MAX_BYTES)?;
            reader.bytes(key.code.checked_add(offsets.code.instructions)?, length)?
        };
        let opcodes = (0..).zip(instructions).step_by(INSTRUCTION_BYTES as usize);
        let exits = opcodes.filter(|(_, opcode)| offsets.exits.contains(opcode)).map(|(at, _)| at).collect();
        let function = Arc::new(Function {
            name: match module.as_str() {
                "" | "__main__" | "__mp_main__" => name.clone(),
                _ => format!("{module}.{name}"),
            },
            is_library: is_library(&file),
            file: Some(file),
            line: header.first_line,
        });
        Some(Self { header, name, function, lines, length: instructions.len() as u64, exits })
    }

    /// Without a version, a new code object may have all the addresses of a freed one, so the texts are compared too.
    /// That is spared for a library's functions, which live as long as their module.
    fn is_still(&self, reader: &mut Reader<'_>, types: &Types, header: Header) -> bool {
        let is_lasting = header.version.is_some() || self.function.is_library && self.name != "<module>";
        let mut has_same_texts = || {
            types.string(reader, header.name).as_ref() == Some(&self.name)
                && types.string(reader, header.filename) == self.function.file
        };
        self.header == header && (is_lasting || has_same_texts())
    }

    /// The frame that is at this byte offset, and whether it is at its end. `None` if the offset is not in this code.
    pub fn frame_at(&self, offset: u64) -> Option<(Frame, bool)> {
        (offset < self.length && offset.is_multiple_of(INSTRUCTION_BYTES)).then_some(())?;
        let offset = u32::try_from(offset).ok()?;
        let frame = Frame { function: self.function.clone(), line: self.lines.at(offset) };
        Some((frame, self.exits.binary_search(&offset).is_ok()))
    }

    fn size(&self) -> usize {
        let texts = 2 * self.function.name.len() + self.function.file.as_ref().map_or(0, String::len);
        size_of::<Self>() + size_of::<Function>() + texts + 8 * self.lines.runs() + 4 * self.exits.len()
    }
}

fn is_library(file: &str) -> bool {
    let is_standard = |parent: &str, folder: &str| {
        matches!(parent, "lib" | "lib64")
            && folder
                .strip_prefix("python3")
                .is_some_and(|rest| rest.starts_with(|c: char| c == '.' || c.is_ascii_digit()))
    };
    let mut pairs = file.split('/').zip(file.split('/').skip(1));
    file.starts_with("<frozen ")
        || pairs.any(|(parent, next)| matches!(parent, "site-packages" | "dist-packages") || is_standard(parent, next))
}

/// The globals belong to the key because they give the module's name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    pub code: u64,
    pub globals: u64,
}

#[derive(Default)]
pub struct Codes {
    known: FxHashMap<Key, Code>,
    bytes: usize,
}

impl Codes {
    pub fn get(
        &mut self,
        reader: &mut Reader<'_>,
        offsets: &Offsets,
        types: &Types,
        key: Key,
        header: Header,
    ) -> Option<&Code> {
        if !self.known.get(&key).is_some_and(|code| code.is_still(reader, types, header)) {
            let code = Code::read(reader, offsets, types, key, header)?;
            if self.bytes > MAX_CACHED_BYTES {
                *self = Self::default();
            }
            self.bytes += code.size();
            self.known.insert(key, code);
        }
        self.known.get(&key)
    }
}

#[cfg(test)]
mod tests {
    use super::is_library;

    #[test]
    fn libraries_are_known_by_their_folders() {
        let libraries = [
            "/usr/lib64/python3.6/os.py",
            "/v/site-packages/a/b.py",
            "/usr/lib/python3/dist-packages/c.py",
            "<frozen runpy>",
        ];
        assert!(libraries.into_iter().all(is_library));
        assert!(
            !["solve.py", "<string>", "/home/u/lib/python3_tools/a.py", "/python3.11/a.py"].into_iter().any(is_library)
        );
    }
}
