//! Names a call. An R function has no name of its own, only the one by which it was called or passed on.

use super::{
    contexts::Context,
    objects::{BYTECODE, CALL, ENVIRONMENT, Node, PAIR, PROMISE, STRINGS, SYMBOL, string},
};
use crate::memory::Reader;

const MAX_CALLERS: usize = 16;
const MAX_ENCLOSURES: usize = 16;
const MAX_ARGUMENTS: usize = 6;

#[derive(Clone, Copy)]
pub struct Environments {
    pub global: u64,
    /// The namespace of `base`.
    pub base: u64,
}

/// Whether a name is one by which `lapply` and similar functions call whatever function they are given.
pub fn is_placeholder(name: &str) -> bool {
    matches!(name, "FUN" | "fun" | ".f")
}

/// The name in an expression of the form `name`, `package::name` or `list$name`; otherwise empty.
pub fn name_in(reader: &mut Reader<'_>, expression: u64) -> Option<String> {
    let mut node = Node::read(reader, expression)?;
    if node.kind == BYTECODE {
        let source = Node::read(reader, node.second)?.third;
        node = Node::read(reader, source)?;
    }
    if node.kind == CALL {
        let head = Node::read(reader, node.first)?;
        if head.kind != SYMBOL || !matches!(string(reader, head.first)?.as_str(), "$" | "::" | ":::") {
            return Some(String::new());
        }
        let left = Node::expect(reader, node.second, PAIR)?;
        let right = Node::expect(reader, left.second, PAIR)?;
        node = Node::read(reader, right.first)?;
    }
    if node.kind == SYMBOL { string(reader, node.first) } else { Some(String::new()) }
}

/// The name under which a caller passed the closure on, or `otherwise`.
pub fn name_in_callers(
    reader: &mut Reader<'_>,
    closure: u64,
    callers: &[Context],
    otherwise: String,
) -> Option<String> {
    for caller in callers.iter().take(MAX_CALLERS) {
        let Some(expression) = argument_for(reader, closure, caller.arguments) else { continue };
        let name = name_in(reader, expression)?;
        if !is_placeholder(&name) {
            return Some(name);
        }
    }
    Some(otherwise)
}

/// The expression among a call's arguments that evaluated to the closure.
fn argument_for(reader: &mut Reader<'_>, closure: u64, mut arguments: u64) -> Option<u64> {
    for _ in 0..MAX_ARGUMENTS {
        let cell = Node::expect(reader, arguments, PAIR)?;
        if let Some(promise) = Node::expect(reader, cell.first, PROMISE).filter(|promise| promise.first == closure) {
            return Some(promise.second);
        }
        arguments = cell.second;
    }
    None
}

/// The package that an environment belongs to; empty if none. A package's namespace is enclosed by its imports, which
/// have the package's name and are enclosed by the namespace of `base`.
pub fn package_of(reader: &mut Reader<'_>, mut environment: u64, known: Environments) -> Option<String> {
    for _ in 0..MAX_ENCLOSURES {
        if environment == known.base {
            return Some("base".into());
        }
        if environment == known.global {
            break;
        }
        let node = Node::read(reader, environment)?;
        // The enclosure of the empty environment is nil.
        if node.kind != ENVIRONMENT {
            break;
        }
        if node.second == known.base {
            // Without such a name, the environment is the frame of a function of `base`.
            return Some(imports_name(reader, node).unwrap_or_else(|| "base".into()));
        }
        environment = node.second;
    }
    Some(String::new())
}

fn imports_name(reader: &mut Reader<'_>, environment: Node) -> Option<String> {
    let attribute = Node::expect(reader, environment.attributes, PAIR)?;
    let names = Node::expect(reader, attribute.first, STRINGS)?;
    string(reader, names.third)?.strip_prefix("imports:").map(String::from)
}
