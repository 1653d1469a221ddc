//! Names generics and methods by their slots, since R runs an S4 method with the call of its generic, and an inherited
//! method as `.nextMethod` or `callSuper`.

use super::objects::{BUILTIN, CLOSURE, Node, PAIR, SPECIAL, SYMBOL, element, string};
use crate::memory::Reader;

const MAX_SLOTS: usize = 12;
const MAX_CLASSES: u64 = 4;

pub enum Dispatch {
    /// The function is neither an S4 generic nor a method.
    None,
    /// An S4 generic or method.
    Named(String),
    /// The generic of a function such as `+` or `unlist`. R calls it only when it finds no method in its cache.
    BuiltIn,
    /// A method of a reference class.
    Method { scope: String, name: String },
}

pub fn dispatch_of(reader: &mut Reader<'_>, closure: Node) -> Option<Dispatch> {
    if !closure.is_s4 {
        return Some(Dispatch::None);
    }
    let slots = Slots::read(reader, closure)?;
    let texts = ["generic", "defined", "name", "refClassName"].map(|slot| element(reader, slots.get(slot)?, 0));
    Some(match (texts, slots.get("default")) {
        ([Some(generic), Some(_), ..], _) => {
            let signature = slots.get("defined")?;
            let classes: Vec<_> = (0..MAX_CLASSES).map_while(|nth| element(reader, signature, nth)).collect();
            Dispatch::Named(format!("{generic},{}-method", classes.join(",")))
        }
        ([Some(_), ..], Some(default)) if is_built_in(reader, default)? => Dispatch::BuiltIn,
        ([Some(generic), ..], Some(_)) => Dispatch::Named(generic),
        ([.., Some(name), Some(scope)], _) => Dispatch::Method { scope, name },
        _ => Dispatch::None,
    })
}

fn is_built_in(reader: &mut Reader<'_>, method: u64) -> Option<bool> {
    let method = Node::read(reader, method)?;
    Some(match method.kind {
        CLOSURE => Slots::read(reader, method)?.get("internal").is_some(),
        kind => matches!(kind, SPECIAL | BUILTIN),
    })
}

struct Slots(Vec<(String, u64)>);

impl Slots {
    fn read(reader: &mut Reader<'_>, object: Node) -> Option<Self> {
        let (mut slots, mut cell) = (vec![], Node::read(reader, object.attributes)?);
        while cell.kind == PAIR && slots.len() < MAX_SLOTS {
            let tag = Node::expect(reader, cell.third, SYMBOL)?;
            slots.push((string(reader, tag.first)?, cell.first));
            cell = Node::read(reader, cell.second)?;
        }
        Some(Self(slots))
    }

    fn get(&self, name: &str) -> Option<u64> {
        self.0.iter().find(|(own, _)| own == name).map(|&(_, value)| value)
    }
}
