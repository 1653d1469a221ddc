//! Unwinds a thread's stack, finds the MPI call in it, and names its frames.

use crate::{
    process::Memory,
    sampling::{AddressSpace, Frame, Module, Modules, Snapshot, Target, Unwinder, scopes},
};
use nix::unistd::Pid;
use parking_lot::Mutex;
use rtrace_binary::{
    code::called_before,
    elf::{Binary, DebugFiles, Image, Scope},
};
use rtrace_interpreters::{self as interpreters, Interpreter};
use rtrace_probes::calls::{call_name, is_trivial};
use rtrace_spool::Owner;
use rustc_hash::FxHashMap;
use std::{rc::Rc, sync::Arc};

/// One process's code, and the interpreters in it.
pub struct Code {
    pub space: AddressSpace,
    interpreters: FxHashMap<u32, Interpreter>,
}

impl Code {
    pub fn new(pid: Pid) -> Self {
        Self { space: AddressSpace::new(pid), interpreters: FxHashMap::default() }
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct CallSite {
    pub name: Rc<str>,
    /// `None` if the stack cannot be followed out of the call.
    pub return_address: Option<u64>,
}

#[derive(Clone, Default)]
pub struct Stack {
    /// The outermost MPI call. The frames inside it are left out.
    pub call: Option<CallSite>,
    /// Innermost first: files, and link-time addresses in them. The script's frames lie around these.
    code: Vec<(Arc<Module>, u64)>,
    pub script: Vec<interpreters::Frame>,
}

impl Stack {
    /// Whether the thread runs any code of the program, and not only of libraries.
    pub fn has_program(&self) -> bool {
        !self.script.is_empty() || self.code.iter().any(|(module, _)| module.owner == Owner::Program)
    }

    /// Whether the thread runs any code that is not a runtime's.
    pub fn has_own_code(&self) -> bool {
        !self.script.is_empty() || self.code.iter().any(|(module, _)| module.owner != Owner::Runtime)
    }

    /// A thread that is in OpenMP's runtime itself waits there for others.
    pub fn is_in_openmp(&self) -> bool {
        let mut inner = self.code.iter().take_while(|(module, _)| module.owner == Owner::Runtime);
        inner.any(|(module, _)| module.is_openmp())
    }
}

pub struct StackReader<'a> {
    unwinder: Unwinder<'a>,
    /// By file and address: the MPI call that the code belongs to, and the one that it has just made.
    calls: FxHashMap<(u32, u64), [Option<Rc<str>>; 2]>,
    names: FxHashMap<(u32, u64), Vec<rtrace_hang::Frame>>,
    /// The files again, with their debug files.
    binaries: FxHashMap<u32, Option<Binary>>,
}

impl<'a> StackReader<'a> {
    pub fn new(modules: &'a Mutex<Modules>) -> Self {
        let (calls, names, binaries) = Default::default();
        Self { unwinder: Unwinder::new(modules, None), calls, names, binaries }
    }

    pub fn read(
        &mut self,
        code: &mut Code,
        memory: &Memory,
        thread: interpreters::Thread,
        snapshot: &Snapshot<'_>,
    ) -> Stack {
        let mut target = Target { tid: thread.tid, space: &mut code.space, memory, ends_at_interpreter: true };
        let (mut walk, mut script) = (self.unwinder.walk(&mut target, snapshot), vec![]);
        if let Some(Frame::Code { module, bias, .. }) = walk.frames.last()
            && let Ok(Some(layout)) = &module.interpreter
        {
            let interpreter =
                code.interpreters.entry(module.id).or_insert_with(|| Interpreter::new(layout.clone(), *bias));
            script = interpreter.stack(memory, thread).unwrap_or_default();
            target.ends_at_interpreter = false;
            walk.frames.pop();
            walk = if script.is_empty() { self.unwinder.walk(&mut target, snapshot) } else { walk };
        }
        script.append(&mut walk.java);
        let in_file = |frame| {
            if let Frame::Code { module, bias, address, .. } = frame { Some((module, bias, address)) } else { None }
        };
        let frames: Vec<_> =
            walk.frames.into_iter().filter_map(in_file).filter(|(module, ..)| !module.is_tracer).collect();
        // The index of the frame that has made the call, which is past the end if that is unknown.
        let found = frames.iter().enumerate().rev().find_map(|(nth, (module, _, address))| {
            let [own, made] = self.calls_at(module, *address);
            own.map(|name| (nth + 1, name)).or(made.filter(|_| nth > 0).map(|name| (nth, name)))
        });
        let (caller, name) = found.filter(|(_, name)| !is_trivial(name)).unzip();
        let return_address =
            caller.and_then(|nth| frames.get(nth)).map(|(_, bias, address)| address.wrapping_add(bias + 1));
        let outside = frames.into_iter().skip(caller.unwrap_or(0)).map(|(module, _, address)| (module, address));
        // A language's binding of MPI says no more than the call's name.
        let code = outside.skip_while(|(module, _)| {
            caller.is_some() && (module.owner == Owner::Runtime || !script.is_empty() && module.owner == Owner::Library)
        });
        Stack { code: code.collect(), call: name.map(|name| CallSite { name, return_address }), script }
    }

    fn calls_at(&mut self, module: &Module, address: u64) -> [Option<Rc<str>>; 2] {
        let own = |image: &Image<'_>| {
            let start = image.function_around(address)?.start;
            image.definitions().filter(|it| it.address == start).find_map(|it| call_name(it.name)).map(Rc::from)
        };
        let made = |image: &Image<'_>| call_name(called_before(image, address + 1)?).map(Rc::from);
        self.calls.entry((module.id, address)).or_insert_with(|| [module.with(own), module.with(made)]).clone()
    }

    /// Looks up the names in all these stacks at once, since each file's debug information is parsed anew for that.
    pub fn prepare_names<'s>(&mut self, stacks: impl Iterator<Item = &'s Stack>, with_lines: bool) {
        let mut wanted = FxHashMap::<_, (&Module, Vec<u64>)>::default();
        for (module, address) in
            stacks.flat_map(|stack| &stack.code).filter(|it| !self.names.contains_key(&(it.0.id, it.1)))
        {
            wanted.entry(module.id).or_insert((module, vec![])).1.push(*address);
        }
        for (module, mut addresses) in wanted.into_values() {
            addresses.sort_unstable();
            addresses.dedup();
            let open = || module.reopen().map(|mut binary| (binary.add_debug_file(&DebugFiles::default()), binary).1);
            let Some(binary) = self.binaries.entry(module.id).or_insert_with(open) else { continue };
            let is_runtime = module.owner == Owner::Runtime;
            let found = match with_lines && !is_runtime {
                true => binary.with_lines(|lines| scopes(binary, &addresses, lines)),
                false => scopes(binary, &addresses, None),
            };
            let frame = |Scope { symbol, position, .. }| {
                let (file, line) = position.filter(|it| it.line > 0).map(|it| (it.file, it.line)).unzip();
                rtrace_hang::Frame { function: symbol.unwrap_or_else(|| "[inlined]".into()), file, line, is_runtime }
            };
            let named = addresses
                .iter()
                .zip(found)
                .map(|(&address, scopes)| ((module.id, address), scopes.into_iter().map(frame).collect()));
            self.names.extend(named);
        }
    }

    /// Outermost first, and without the code that starts a thread. It needs `prepare_names`.
    pub fn frames(&self, stack: &Stack) -> Vec<rtrace_hang::Frame> {
        let of_script = stack.script.iter().rev().map(|interpreters::Frame { function, line }| rtrace_hang::Frame {
            function: function.name.clone(),
            file: function.file.clone(),
            line: Some(*line).filter(|&line| line > 0),
            is_runtime: false,
        });
        let of_code = stack.code.iter().rev().filter_map(|(module, address)| self.names.get(&(module.id, *address)));
        let mut frames: Vec<_> = of_script.chain(of_code.flatten().cloned()).collect();
        let starts_main = frames.iter().take(3).position(|frame| frame.function.starts_with("__libc_start"));
        let own = frames.iter().skip(starts_main.unwrap_or(0)).position(|frame| !frame.is_runtime);
        frames.drain(..own.map_or(0, |nth| nth + starts_main.unwrap_or(0)));
        // Of the runtime's frames at the inner end, only the one that the program has called says anything.
        frames.truncate(frames.iter().rposition(|frame| !frame.is_runtime).map_or(usize::MAX, |own| own + 2));
        let call = stack.call.as_ref().map(|call| call.name.to_string());
        frames.extend(call.map(|function| rtrace_hang::Frame { function, file: None, line: None, is_runtime: true }));
        frames
    }
}
