//! Looks up the functions and source lines of sampled addresses, inlined functions included.

use super::{
    debuginfod::Debuginfod,
    modules::{Module, VDSO},
    shared::Shared,
    stacks::StackTable,
};
use crate::select::has_fortran;
use rtrace_binary::{
    Names,
    elf::{Binary, DebugFiles, Lines, Scope, Source},
};
use rtrace_spool::{Owner, Position, SampledFunction};
use std::{cell::OnceCell, collections::BTreeMap, sync::atomic::Ordering::Relaxed};

/// Debug files are downloaded only for modules that have this share of the samples.
const MIN_DOWNLOAD_SHARE: f64 = 0.01;
/// Code that is inlined from these folders is the standard library's.
const SYSTEM_SOURCES: [&str; 4] = ["/usr/include/", "/include/c++/", "/lib/gcc/", "/rustc/"];
/// Compilers append these to the pieces into which they split a function.
const PIECES: [&str; 2] = [".cold", ".part."];

/// A module, and its frames by number and address.
struct Entry {
    binary: Option<Binary>,
    frames: Vec<(u32, u64)>,
    named: usize,
}

pub struct FrameNames<'a> {
    shared: &'a Shared<'a>,
    debug_files: &'a DebugFiles,
    modules: BTreeMap<u32, Entry>,
}

impl<'a> FrameNames<'a> {
    pub fn new(shared: &'a Shared<'a>, debug_files: &'a DebugFiles) -> Self {
        Self { shared, debug_files, modules: BTreeMap::new() }
    }

    pub fn name_new_frames(&mut self) {
        self.collect();
        self.look_up();
    }

    /// Also asks the servers in `DEBUGINFOD_URLS`, which may take long.
    pub fn finish(mut self) {
        self.collect();
        let all = self.shared.modules.lock().all.clone();
        let hits: u64 = all.iter().map(|module| module.hits.load(Relaxed)).sum();
        let mut servers = Debuginfod::default();
        for (&id, entry) in &mut self.modules {
            let (module, Some(binary)) = (&all[id as usize], &mut entry.binary) else { continue };
            if let Err(reason) = &module.interpreter {
                self.shared.losses.warn(format!("samples show the interpreter's frames, not the script's: {reason}"));
            }
            let is_hot = module.hits.load(Relaxed) as f64 >= MIN_DOWNLOAD_SHARE * hits as f64;
            let is_wanted = module.owner == Owner::Program || is_hot && module.path != *VDSO;
            if is_wanted && binary.is_unchanged() && binary.with_symbols(|symbols| symbols.is_stripped()) {
                match binary.with(|image| image.build_id().map(|id| servers.debug_file(id))) {
                    Some(Ok(Some(file))) if binary.use_debug_file(&file) => entry.named = 0,
                    Some(Err(error)) => self.shared.losses.warn(format!("DEBUGINFOD_URLS gave no symbols: {error:#}")),
                    _ => {}
                }
            }
        }
        self.look_up();
    }

    fn collect(&mut self) {
        let new = self.shared.stacks.lock().take_unnamed();
        for (frame, id, address) in new {
            let open = || {
                let module = self.shared.modules.lock().all[id as usize].clone();
                let mut binary = module.reopen();
                binary.iter_mut().for_each(|binary| binary.add_debug_file(self.debug_files));
                Entry { binary, frames: vec![], named: 0 }
            };
            self.modules.entry(id).or_insert_with(open).frames.push((frame, address));
        }
    }

    fn look_up(&mut self) {
        for (&id, Entry { binary, frames, named }) in &mut self.modules {
            let new = &frames[std::mem::replace(named, frames.len())..];
            let Some(binary) = binary.as_ref().filter(|binary| !new.is_empty() && binary.is_unchanged()) else {
                continue;
            };
            let module = self.shared.modules.lock().all[id as usize].clone();
            let addresses: Vec<_> = new.iter().map(|&(_, address)| address).collect();
            // Lines in the C library or in MPI help nobody, and their compressed debug files are slow to read.
            let found = match module.owner {
                Owner::Runtime => scopes(binary, &addresses, None),
                _ => binary.with_lines(|lines| scopes(binary, &addresses, lines)),
            };
            let stacks = &mut *self.shared.stacks.lock();
            for (&(frame, _), scopes) in new.iter().zip(found) {
                let positions =
                    scopes.into_iter().enumerate().map(|(depth, scope)| position(stacks, &module, scope, depth > 0));
                let positions = positions.collect();
                stacks.name(frame, positions);
            }
        }
        self.shared.stacks.lock().write(self.shared.spool);
    }
}

/// For each address, the function that contains it and then the inlined ones. Their symbols are demangled.
pub fn scopes(binary: &Binary, addresses: &[u64], lines: Option<&Lines<'_>>) -> Vec<Vec<Scope>> {
    binary.with_symbols(|symbols| {
        let is_fortran = OnceCell::new();
        let shown = |symbol: &str| {
            let whole = PIECES.iter().fold(symbol, |name, suffix| name.split(suffix).next().unwrap_or(name));
            let [plain, fortran] = [false, true].map(|has_fortran| Names::of(whole, has_fortran).shown);
            let look = || binary.with(|image| has_fortran(image, symbols));
            if plain != fortran && *is_fortran.get_or_init(look) { fortran } else { plain }
        };
        // The unwind tables say where a function without a symbol starts, so its samples still add up.
        let unnamed = |address: u64| match binary.with(|image| image.function_around(address)) {
            _ if binary.path == *VDSO => VDSO.into(),
            function => format!("{}+{:#x}", binary.name(), function.map_or(address, |code| code.start)),
        };
        let of_address = |(&address, symbol): (&u64, Option<rtrace_binary::elf::FunctionSymbol<'_>>)| {
            let mut scopes = lines.map(|lines| lines.scopes_at(address)).unwrap_or_default();
            let outer = scopes.pop().unwrap_or(Scope { symbol: None, position: None, first_line: None });
            scopes.iter_mut().for_each(|scope| scope.symbol = scope.symbol.as_deref().map(shown));
            let name = symbol.map(|symbol| symbol.name).or(outer.symbol.as_deref());
            scopes.push(Scope { symbol: Some(name.map_or_else(|| unnamed(address), shown)), ..outer });
            scopes.reverse();
            scopes
        };
        addresses.iter().zip(symbols.functions_at(addresses)).map(of_address).collect()
    })
}

fn position(stacks: &mut StackTable, module: &Module, scope: Scope, is_inlined: bool) -> Position {
    let is_system = |source: &Source| SYSTEM_SOURCES.iter().any(|folder| source.file.contains(folder));
    let owner = if scope.position.as_ref().is_some_and(is_system) { Owner::Runtime } else { module.owner };
    let line = scope.position.map(|source| (stacks.file(&source.file), source.line));
    let function = SampledFunction {
        name: scope.symbol.unwrap_or_else(|| "[inlined]".into()),
        file: Some(stacks.module(module.id, &module.path)),
        source: line.map(|(file, _)| file).zip(scope.first_line),
        owner,
        is_inlined,
    };
    Position(stacks.function(function), line.filter(|&(_, line)| line > 0))
}
