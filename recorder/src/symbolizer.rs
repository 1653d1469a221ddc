//! Looks up the source locations of called functions and of MPI call sites, on a thread of its own.

use crate::{select::has_fortran, spool::SpoolWriter};
use rtrace_binary::{
    Names,
    elf::{Binary, DebugFiles, FunctionSymbol, Image, Lines},
};
use rtrace_spool::Metadata;
use rustc_hash::{FxHashMap, FxHashSet};
use std::{
    cell::OnceCell,
    collections::BTreeSet,
    fs::File,
    ops::Range,
    sync::mpsc::{Receiver, Sender, channel},
    time::{Duration, Instant},
};

/// Lookups are batched for this long, because each batch parses the debug information again. On a full node that time
/// is taken from the job.
const ROUND: Duration = Duration::from_millis(500);

pub enum Message {
    /// Assigns a module id to a file.
    Module { id: u32, file: File },
    /// Some process has mapped the module's code at `range`.
    Mapped { module: u32, range: Range<u64>, bias: u64 },
    /// Gives a function's link-time address. It is looked up only after `Called`.
    Function { id: u32, module: u32, address: u64 },
    /// The function has been called.
    Called(u32),
    /// Some process has called MPI with this return address.
    Caller(u64),
}

/// A handle for sending messages to the symbolizer's thread.
#[derive(Clone)]
pub struct Symbolizer(Sender<Message>);

impl Symbolizer {
    /// Returns the handle, and the function that the thread must run. That function returns when all handles are
    /// dropped.
    pub fn new<'a>(debug_files: &'a DebugFiles, spool: &'a SpoolWriter) -> (Self, impl FnOnce() + Send + 'a) {
        let (sender, receiver) = channel();
        (Self(sender), move || Worker::default().run(&receiver, debug_files, spool))
    }

    /// If the thread has died, the archive only lacks source locations.
    pub fn send(&self, message: Message) {
        _ = self.0.send(message);
    }
}

struct Module {
    binary: Binary,
    has_looked_for_debug_file: bool,
    has_fortran: OnceCell<bool>,
    /// The return addresses that have been looked up, or are pending.
    named: FxHashSet<u64>,
    /// Pending lookups: return addresses, and functions by id and address.
    callers: Vec<u64>,
    functions: Vec<(u32, u64)>,
}

#[derive(Default)]
struct Worker {
    modules: FxHashMap<u32, Module>,
    mappings: FxHashSet<(u32, Range<u64>, u64)>,
    functions: FxHashMap<u32, (u32, u64)>,
    callers: BTreeSet<u64>,
}

impl Worker {
    fn run(&mut self, messages: &Receiver<Message>, debug_files: &DebugFiles, spool: &SpoolWriter) {
        while let Ok(first) = messages.recv() {
            let start = Instant::now();
            let rest = std::iter::from_fn(|| messages.recv_timeout(ROUND.checked_sub(start.elapsed())?).ok());
            std::iter::once(first).chain(rest).for_each(|message| self.note(message));
            self.modules.iter_mut().for_each(|(&id, module)| module.look_up(id, debug_files, spool));
        }
    }

    /// Only the merge knows which process a return address came from, so the address is looked up in every file that
    /// any process has had mapped there.
    fn note(&mut self, message: Message) {
        let mut add = |module: u32, address: u64| {
            if let Some(module) = self.modules.get_mut(&module) {
                module.callers.extend(module.named.insert(address).then_some(address));
            }
        };
        match message {
            Message::Caller(address) => {
                let mappings = self.mappings.iter().filter(|(_, range, _)| range.contains(&address));
                mappings.for_each(|&(module, _, bias)| add(module, address.wrapping_sub(bias)));
                self.callers.insert(address);
            }
            Message::Mapped { module, range, bias } => {
                let known = self.callers.range(range.start..).take_while(|&&address| address < range.end);
                known.for_each(|address| add(module, address.wrapping_sub(bias)));
                self.mappings.insert((module, range, bias));
            }
            Message::Module { id, file } => {
                let (has_looked_for_debug_file, has_fortran, named, callers, functions) = Default::default();
                let module =
                    |binary| (id, Module { binary, has_looked_for_debug_file, has_fortran, named, callers, functions });
                self.modules.extend(Binary::open(file).ok().map(module));
            }
            Message::Function { id, module, address } => _ = self.functions.insert(id, (module, address)),
            Message::Called(id) => {
                let Some((module, address)) = self.functions.remove(&id) else { return };
                self.modules.get_mut(&module).into_iter().for_each(|module| module.functions.push((id, address)));
            }
        }
    }
}

impl Module {
    fn look_up(&mut self, module: u32, debug_files: &DebugFiles, spool: &SpoolWriter) {
        if self.callers.is_empty() && self.functions.is_empty() || !self.binary.is_unchanged() {
            return;
        }
        if !std::mem::replace(&mut self.has_looked_for_debug_file, true) {
            self.binary.add_debug_file(debug_files);
        }
        let (callers, functions) = (std::mem::take(&mut self.callers), std::mem::take(&mut self.functions));
        self.binary.with_lines(|lines| {
            for (function, address) in functions {
                if let Some(source) = lines.and_then(|lines| lines.definition(address)).map(stored) {
                    spool.write_metadata(&Metadata::Defined { function, source });
                }
            }
            self.call_sites(module, &callers, lines).iter().for_each(|site| spool.write_metadata(site));
        });
    }

    /// If a call has no source line, its name gets an offset, which tells apart two calls in one function.
    fn call_sites(&self, module: u32, callers: &[u64], lines: Option<&Lines<'_>>) -> Vec<Metadata> {
        self.binary.with_symbols(|symbols| {
            let calls: Vec<u64> = callers.iter().map(|address| address.saturating_sub(1)).collect();
            let site = |(&address, around): (&u64, Option<FunctionSymbol<'_>>)| {
                let call = address.saturating_sub(1);
                let source = lines.and_then(|lines| lines.source_at(call)).map(stored);
                let inlined = lines.and_then(|lines| lines.inlined_at(call));
                let name = inlined.as_deref().or(around.map(|symbol| symbol.name));
                let function = match (name.map(|name| self.shown(name, symbols)), around) {
                    (Some(name), _) if source.is_some() => name,
                    (Some(name), Some(symbol)) => format!("{name}+{:#x}", address - symbol.address),
                    _ => format!("{}+{address:#x}", self.binary.name()),
                };
                Metadata::CallSite { module, address, function, source }
            };
            callers.iter().zip(symbols.functions_at(&calls)).map(site).collect()
        })
    }

    /// Demangles a symbol. Detecting Fortran takes a pass over all symbols, so it is done only if the result differs.
    fn shown(&self, symbol: &str, symbols: &Image<'_>) -> String {
        let [plain, fortran] = [false, true].map(|has_fortran| Names::of(symbol, has_fortran).shown);
        let look = || self.binary.with(|image| has_fortran(image, symbols));
        if plain != fortran && *self.has_fortran.get_or_init(look) { fortran } else { plain }
    }
}

fn stored(source: rtrace_binary::elf::Source) -> rtrace_spool::Source {
    rtrace_spool::Source { file: source.file, line: source.line }
}
