//! Finds where a library's objects keep a value, by analysing the query function that returns it, such as
//! `MPI_Comm_rank`.

use super::linking::destination;
use crate::{
    abi::{ARGUMENT_REGISTERS, RESULT_REGISTER},
    arch::{
        Cell, Contents, FlowControl, Instruction, Value, addresses_in, follow_values, instructions_from,
        instructions_in, is_direct, slot_of,
    },
    elf::Image,
};
use rustc_hash::FxHashSet;
use std::collections::BTreeSet;

const MAX_STEPS: usize = 20_000;
const MAX_CALL_DEPTH: u8 = 3;

/// One path through the function. Conditions are not evaluated: both sides of each branch are followed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Path {
    at: u64,
    depth: u8,
    known: Contents,
}

impl Path {
    /// Forgets the registers that a call clobbers. If the answer pointer is among its arguments, returns the path into
    /// the callee.
    fn call(&mut self, target: Option<u64>) -> Option<Self> {
        let cells = ARGUMENT_REGISTERS.into_iter().chain([RESULT_REGISTER]).map(Cell::Register);
        let known: Contents = cells.filter_map(|cell| self.known.remove_entry(&cell)).collect();
        let answers = known.values().any(|&value| value == Value::Answer);
        Some(Self { at: target.filter(|_| answers && self.depth < MAX_CALL_DEPTH)?, depth: self.depth + 1, known })
    }
}

/// Locates an int in an object: at `offset`, after following the pointer at offset `via` unless `via` is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Field {
    pub via: u16,
    pub offset: u16,
}

/// The int that `function(handle, &answer)` copies from an object. A direct field is preferred to one behind a pointer.
/// `None` if that leaves more than one.
pub fn field_returned_by(image: &Image<'_>, function: u64) -> Option<Field> {
    let ints = answers(image, function, 1, |_| true).into_iter().filter_map(|value| match value {
        Value::Int { via, offset } => Some(Field { via, offset }),
        _ => None,
    });
    let (direct, indirect): (Vec<_>, Vec<_>) = ints.partition(|field| field.via == 0);
    only(if direct.is_empty() { indirect } else { direct })
}

/// The offset, in some object, of the struct that a function copies to where its `argument` points.
pub fn struct_returned_by(image: &Image<'_>, function: u64, argument: usize) -> Option<u16> {
    let offset = |value| if let Value::Block(offset) = value { Some(offset) } else { None };
    only(
        answers(image, function, argument, |value| matches!(value, Value::Answer | Value::Block(_) | Value::Inside(_)))
            .into_iter()
            .filter_map(offset)
            .collect(),
    )
}

fn only<T>(mut all: Vec<T>) -> Option<T> {
    all.pop().filter(|_| all.is_empty())
}

/// Every value that a function may store where its `argument` points. Each kind of tracked value multiplies the number
/// of paths.
fn answers(image: &Image<'_>, function: u64, argument: usize, is_tracked: fn(&Value) -> bool) -> BTreeSet<Value> {
    let known = Contents::from([(Cell::Register(ARGUMENT_REGISTERS[argument]), Value::Answer)]);
    let mut pending = vec![Path { at: function, depth: 0, known }];
    let (mut seen, mut found) = (FxHashSet::default(), BTreeSet::new());
    while let Some(mut path) = pending.pop().filter(|_| seen.len() < MAX_STEPS) {
        let Some(instruction) = instructions_from(image, path.at).next() else { continue };
        if !path.known.values().any(|&value| value == Value::Answer) || !seen.insert(path.clone()) {
            continue;
        }
        if let Some(value) = follow_values(&instruction, &mut path.known) {
            found.insert(value);
            continue;
        }
        path.known.retain(|_, value| is_tracked(value));
        let flow = instruction.flow_control();
        let target = (flow != FlowControl::Next).then(|| destination(image, &instruction)).flatten();
        let falls_through = match flow {
            FlowControl::Call | FlowControl::IndirectCall => {
                pending.extend(path.call(target));
                // A call that does not return is the last instruction of its function.
                is_in_same_function(image, path.at, instruction.next_ip())
            }
            // A `switch`. Its cases start wherever the preceding instruction does not fall through.
            FlowControl::IndirectBranch if slot_of(&instruction).is_none() => {
                let ends = body(image, path.at).filter(|last| {
                    matches!(
                        last.flow_control(),
                        FlowControl::UnconditionalBranch | FlowControl::IndirectBranch | FlowControl::Return
                    )
                });
                pending.extend(
                    ends.map(|last| Path { at: last.next_ip(), ..path.clone() })
                        .filter(|case| is_in_same_function(image, path.at, case.at)),
                );
                false
            }
            _ => {
                pending.extend(target.map(|at| Path { at, ..path.clone() }));
                matches!(flow, FlowControl::Next | FlowControl::ConditionalBranch)
            }
        };
        pending.extend(falls_through.then(|| Path { at: instruction.next_ip(), ..path }));
    }
    found
}

fn is_in_same_function(image: &Image<'_>, one: u64, other: u64) -> bool {
    image.function_around(one).is_none_or(|part| part.contains(&other))
}

/// The instructions of the function that contains `address`.
fn body(image: &Image<'_>, address: u64) -> impl Iterator<Item = Instruction> {
    instructions_in(image, image.function_around(address).unwrap_or_default())
}

/// The addresses of the writable data that a function refers to, followed by those that its callees refer to.
pub fn data_used_by(image: &Image<'_>, function: u64) -> Vec<u64> {
    let body = |address| body(image, address);
    let calls = body(function).filter(|next| is_direct(next) && next.flow_control() != FlowControl::ConditionalBranch);
    let callees: BTreeSet<u64> =
        calls.filter_map(|call| image.function_around(destination(image, &call)?)).map(|part| part.start).collect();
    let code = body(function).chain(callees.into_iter().filter(|&callee| callee != function).flat_map(body));
    let named = code.filter(|next| next.flow_control() == FlowControl::Next).flat_map(|next| addresses_in(&next));
    let direct = named.flatten().filter(|&address| image.is_writable(address));
    direct
        .flat_map(|address| [Some(address), image.pointer_at(address)])
        .flatten()
        .filter(|&at| image.is_writable(at))
        .collect()
}
