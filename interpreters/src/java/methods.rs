//! The names and lines of Java methods.

use super::layout::Layout;
use crate::{
    memory::Reader,
    stack::{Frame, Function, MAX_TEXT},
};
use rustc_hash::FxHashMap;
use std::sync::Arc;

const MAX_CACHED: usize = 1 << 16;
const MAX_LINES: usize = 1 << 16;
const HAS_LINES: u64 = 1;
const PLATFORM: [&str; 5] = ["java.", "javax.", "jdk.", "sun.", "com.sun."];

pub struct Method {
    function: Arc<Function>,
    pub bytecodes: u64,
    length: u64,
    /// Indexes of bytecodes, each with the line that begins there.
    lines: Vec<(u64, u32)>,
}

impl Method {
    pub fn frame(&self, bytecode: Option<u64>) -> Frame {
        let begun =
            self.lines.iter().filter(|&&(start, _)| bytecode.is_some_and(|at| (start..self.length).contains(&at)));
        Frame { function: self.function.clone(), line: begun.max().map_or(0, |&(_, line)| line) }
    }
}

/// By the addresses of the method and of its constant part, since the JVM reuses the memory of unloaded classes.
#[derive(Default)]
pub struct Methods(FxHashMap<(u64, u64), Method>);

impl Methods {
    /// `None` if there is no method at the address.
    pub fn get(&mut self, layout: &Layout, reader: &mut Reader<'_>, method: u64) -> Option<&Method> {
        let key @ (_, constant) = (method, layout.word(reader, method, "Method::_constMethod")?);
        if !self.0.contains_key(&key) {
            (self.0.len() >= MAX_CACHED).then(|| self.0.clear());
            self.0.insert(key, read(layout, reader, constant)?);
        }
        self.0.get(&key)
    }
}

fn symbol(layout: &Layout, reader: &mut Reader<'_>, symbol: u64) -> Option<String> {
    let length = layout.short(reader, symbol, "Symbol::_length").filter(|length| (1..MAX_TEXT).contains(length))?;
    Some(String::from_utf8_lossy(reader.bytes(symbol.checked_add(layout.get("Symbol::_body")?)?, length)?).into())
}

fn read(layout: &Layout, reader: &mut Reader<'_>, constant: u64) -> Option<Method> {
    let pool = layout.word(reader, constant, "ConstMethod::_constants")?;
    let class = layout.word(reader, pool, "ConstantPool::_pool_holder")?;
    // This holds for nothing but a method.
    layout.word(reader, class, "InstanceKlass::_constants").filter(|&own| own == pool)?;
    let in_pool = |reader: &mut Reader<'_>, index: Option<u64>| {
        let address = reader.word(pool, layout.get("ConstantPool")? + 8 * index?)?;
        symbol(layout, reader, address)
    };
    let name_index = layout.short(reader, constant, "ConstMethod::_name_index");
    let file_index = (layout.short(reader, pool, "ConstantPool::_source_file_name_index"))
        .or_else(|| layout.short(reader, class, "InstanceKlass::_source_file_name_index"));
    let class = layout.word(reader, class, "Klass::_name").and_then(|name| symbol(layout, reader, name))?;
    let (name, file) =
        (format!("{}.{}", class.replace('/', "."), in_pool(reader, name_index)?), in_pool(reader, file_index));

    let (bytecodes, length) =
        (constant.checked_add(layout.get("ConstMethod")?)?, layout.short(reader, constant, "ConstMethod::_code_size")?);
    let has_lines = layout.short(reader, constant, "ConstMethod::_flags ConstMethod::_flags._flags")? & HAS_LINES != 0;
    let lines = if has_lines { lines(layout, reader, bytecodes.wrapping_add(length)) } else { vec![] };
    let (line, is_library) =
        (lines.first().map_or(0, |&(_, line)| line), PLATFORM.iter().any(|it| name.starts_with(it)));
    Some(Method { function: Arc::new(Function { name, file, line, is_library }), bytecodes, length, lines })
}

/// Each entry is the change from the one before: both parts in one byte, or two signed numbers after the byte 0xff.
fn lines(layout: &Layout, reader: &mut Reader<'_>, mut at: u64) -> Vec<(u64, u32)> {
    let (mut bytecode, mut line) = (0u32, 0u32);
    let next = || {
        let byte = *reader.bytes(at, 1)?.first().filter(|&&byte| byte != 0)?;
        at = at.wrapping_add(1);
        let mut signed = || layout.number(reader, &mut at).map(|number| number >> 1 ^ (number & 1).wrapping_neg());
        let steps = if byte == 0xff { (signed()?, signed()?) } else { ((byte >> 3).into(), (byte & 7).into()) };
        (bytecode, line) = (bytecode.wrapping_add(steps.0), line.wrapping_add(steps.1));
        Some((bytecode.into(), line))
    };
    std::iter::from_fn(next).take(MAX_LINES).collect()
}
