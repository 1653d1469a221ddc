//! Turns R's contexts into frames.

use super::{
    contexts::{Context, read_calls},
    internals::Treatment,
    layout::Layout,
    methods::{Dispatch, dispatch_of},
    names::{Environments, is_placeholder, name_in, name_in_callers, package_of},
    objects::{BUILTIN, CALL, CLOSURE, NIL, Node, SPECIAL, SYMBOL},
};
use crate::{
    memory::Reader,
    stack::{Frame, Function, Thread},
};
use rustc_hash::FxHashMap;
use std::sync::Arc;

const MAX_CACHED_CALLS: usize = 4096;

/// R never frees a symbol, so the name of a known key cannot change even if the other addresses are reused.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    symbol: u64,
    call: u64,
    function: u64,
}

/// `None` for the context of a primitive, such as the one inside `eval`.
type Callee = Option<(Arc<Function>, Treatment)>;

pub struct R {
    layout: Layout,
    bias: u64,
    /// The address of `R_GlobalContext`, and the environments, once R has made them.
    located: Option<(u64, Environments)>,
    known: FxHashMap<Key, Callee>,
}

impl R {
    pub fn new(layout: Layout, bias: u64) -> Self {
        Self { layout, bias, located: None, known: FxHashMap::default() }
    }

    pub fn stack(&mut self, reader: &mut Reader<'_>, thread: Thread) -> Option<Vec<Frame>> {
        let mut frames = vec![];
        if !thread.is_first {
            return Some(frames);
        }
        let (variable, environments) = self.located.or_else(|| self.locate(reader))?;
        if environments.global == 0 || environments.base == 0 {
            return Some(frames);
        }
        self.located = Some((variable, environments));
        let calls = read_calls(reader, variable, environments.global)?;
        for (nth, context) in calls.iter().enumerate().rev() {
            let Some((function, treatment)) = self.callee(reader, context, &calls[nth + 1..], environments)? else {
                continue;
            };
            if matches!(treatment, Treatment::Shown | Treatment::Collapsed) {
                frames.push(Frame { function, line: 0 });
            }
            if matches!(treatment, Treatment::Collapsed | Treatment::Hidden) {
                break;
            }
        }
        frames.reverse();
        Some(frames)
    }

    fn locate(&self, reader: &mut Reader<'_>) -> Option<(u64, Environments)> {
        let Layout { context, global, base } = self.layout;
        let [context, global, base] = [context, global, base].map(|variable| variable.address(reader, self.bias));
        Some((context?, Environments { global: reader.word(global?, 0)?, base: reader.word(base?, 0)? }))
    }

    fn callee(
        &mut self,
        reader: &mut Reader<'_>,
        context: &Context,
        callers: &[Context],
        environments: Environments,
    ) -> Option<Callee> {
        let call = Node::read(reader, context.call)?;
        let key = Key { symbol: call.first, call: context.call, function: context.function };
        if let Some(callee) = self.known.get(&key) {
            return Some(callee.clone());
        }
        let closure = Node::read(reader, context.function)?;
        if matches!(closure.kind, NIL | SPECIAL | BUILTIN) {
            self.remember(key, None);
            return Some(None);
        }
        (closure.kind == CLOSURE && call.kind == CALL).then_some(())?;
        let package = package_of(reader, closure.third, environments)?;
        // These are not cached: methods share a call, and a new one may have the address of one that R has freed.
        match dispatch_of(reader, closure)? {
            Dispatch::None => {}
            Dispatch::BuiltIn => return Some(None),
            Dispatch::Named(name) => return Some(Some(describe(&package, &name, &package))),
            Dispatch::Method { scope, name } => return Some(Some(describe(&scope, &name, &package))),
        }
        let mut name = name_in(reader, call.first)?;
        let is_passed_on = name.is_empty() || is_placeholder(&name);
        if is_passed_on {
            name = name_in_callers(reader, context.function, callers, name)?;
        }
        let callee = Some(describe(&package, &name, &package));
        if !is_passed_on && Node::read(reader, call.first)?.kind == SYMBOL {
            self.remember(key, callee.clone());
        }
        Some(callee)
    }

    fn remember(&mut self, key: Key, callee: Callee) {
        if self.known.len() >= MAX_CACHED_CALLS {
            self.known.clear();
        }
        self.known.insert(key, callee);
    }
}

fn describe(scope: &str, name: &str, package: &str) -> (Arc<Function>, Treatment) {
    let name = if name.is_empty() { "(anonymous)" } else { name };
    let name = if scope.is_empty() { name.into() } else { format!("{scope}::{name}") };
    let treatment = Treatment::of(&name);
    (Arc::new(Function { name, file: None, line: 0, is_library: !package.is_empty() }), treatment)
}
