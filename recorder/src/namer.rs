//! Looks up the sources of the functions that are called, and of the calls to MPI, on a thread of its own.

use crate::{
    journal::Journal,
    select::{Names, has_fortran},
};
use rtrace_binary::elf::{Binary, DebugFiles, Image, Lines};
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

/// Debug information is parsed afresh for each round. On a full node, the time that this takes is the job's.
const ROUND: Duration = Duration::from_millis(500);

pub enum News {
    Module {
        id: u32,
        file: File,
    },
    Mapped {
        module: u32,
        range: Range<u64>,
        bias: u64,
    },
    Function {
        id: u32,
        module: u32,
        address: u64,
    },
    /// The function has been called.
    Called(u32),
    /// Some process has called MPI with this return address.
    Caller(u64),
}

#[derive(Clone)]
pub struct Newsdesk(Sender<News>);

impl Newsdesk {
    /// Without the namer the archive lacks sources, and nothing else.
    pub fn tell(&self, news: News) {
        _ = self.0.send(news);
    }
}

struct Module {
    binary: Binary,
    has_looked_for_debug_file: bool,
    has_fortran: OnceCell<bool>,
    named: FxHashSet<u64>,
    /// What is still to be looked up: return addresses, and functions by id and address.
    callers: Vec<u64>,
    functions: Vec<(u32, u64)>,
}

#[derive(Default)]
struct Namer {
    modules: FxHashMap<u32, Module>,
    mappings: FxHashSet<(u32, Range<u64>, u64)>,
    functions: FxHashMap<u32, (u32, u64)>,
    callers: BTreeSet<u64>,
}

/// The work ends when the last `Newsdesk` is dropped.
pub fn namer<'a>(debug_files: &'a DebugFiles, journal: &'a Journal) -> (Newsdesk, impl FnOnce() + Send + 'a) {
    let (sender, receiver) = channel();
    (Newsdesk(sender), move || Namer::default().run(&receiver, debug_files, journal))
}

impl Namer {
    fn run(&mut self, news: &Receiver<News>, debug_files: &DebugFiles, journal: &Journal) {
        while let Ok(first) = news.recv() {
            let start = Instant::now();
            let rest = std::iter::from_fn(|| news.recv_timeout(ROUND.checked_sub(start.elapsed())?).ok());
            std::iter::once(first).chain(rest).for_each(|news| self.note(news));
            self.modules.iter_mut().for_each(|(&id, module)| module.look_up(id, debug_files, journal));
        }
    }

    /// Which process a caller is of is left to the merge, so an address is looked up in each file that ever lay there.
    fn note(&mut self, news: News) {
        let mut add = |module: u32, address: u64| {
            if let Some(module) = self.modules.get_mut(&module) {
                module.callers.extend(module.named.insert(address).then_some(address));
            }
        };
        match news {
            News::Caller(address) => {
                let mappings = self.mappings.iter().filter(|(_, range, _)| range.contains(&address));
                mappings.for_each(|&(module, _, bias)| add(module, address.wrapping_sub(bias)));
                self.callers.insert(address);
            }
            News::Mapped { module, range, bias } => {
                let known = self.callers.range(range.start..).take_while(|&&address| address < range.end);
                known.for_each(|address| add(module, address.wrapping_sub(bias)));
                self.mappings.insert((module, range, bias));
            }
            News::Module { id, file } => {
                let (has_looked_for_debug_file, has_fortran, named, callers, functions) = Default::default();
                let module =
                    |binary| (id, Module { binary, has_looked_for_debug_file, has_fortran, named, callers, functions });
                self.modules.extend(Binary::open(file).ok().map(module));
            }
            News::Function { id, module, address } => _ = self.functions.insert(id, (module, address)),
            News::Called(id) => {
                let Some((module, address)) = self.functions.remove(&id) else { return };
                self.modules.get_mut(&module).into_iter().for_each(|module| module.functions.push((id, address)));
            }
        }
    }
}

impl Module {
    fn look_up(&mut self, module: u32, debug_files: &DebugFiles, journal: &Journal) {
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
                    journal.state(&Metadata::Defined { function, source });
                }
            }
            self.call_sites(module, &callers, lines).iter().for_each(|metadata| journal.state(metadata));
        });
    }

    /// Without a line, the offset tells two calls in one function apart.
    fn call_sites(&self, module: u32, callers: &[u64], lines: Option<&Lines<'_>>) -> Vec<Metadata> {
        self.binary.with_symbols(|symbols| {
            let mut calls: Vec<u64> = callers.iter().map(|address| address.saturating_sub(1)).collect();
            calls.sort_unstable();
            let has_call = |code: Range<u64>| {
                calls.get(calls.partition_point(|&call| call < code.start)).is_some_and(|&call| call < code.end)
            };
            let mut functions: Vec<_> = symbols.functions_where(has_call).collect();
            functions.sort_by_key(|symbol| (symbol.address, std::cmp::Reverse(symbol.name.len())));
            let site = |&address: &u64| {
                let call = address.saturating_sub(1);
                let around = functions[..functions.partition_point(|symbol| symbol.address <= call)].last();
                let around = around.filter(|symbol| call - symbol.address < symbol.size);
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
            callers.iter().map(site).collect()
        })
    }

    /// Whether a file has Fortran takes all its names to tell, and so is asked only where it matters.
    fn shown(&self, symbol: &str, symbols: &Image<'_>) -> String {
        let [plain, fortran] = [false, true].map(|has_fortran| Names::of(symbol, has_fortran).shown);
        let look = || self.binary.with(|image| has_fortran(image, symbols));
        if plain != fortran && *self.has_fortran.get_or_init(look) { fortran } else { plain }
    }
}

fn stored(source: rtrace_binary::elf::Source) -> rtrace_spool::Source {
    rtrace_spool::Source { file: source.file, line: source.line }
}
