//! `rtrace list`: what can be traced in a program or a running process.

use crate::{
    process::{Mapping, dependencies},
    select::{Matcher, Origin, Selection},
    sites::annotation_kind,
};
use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;
use rtrace_binary::elf::{Binary, Source};
use rtrace_probes::calls::call_name;
use std::{
    collections::BTreeSet,
    fs::File,
    path::{Path, PathBuf},
};

pub enum Subject<'a> {
    Program(&'a Path),
    Process(Pid),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Function,
    /// A function with the attribute `RTRACE_FUNCTION`.
    Marked,
    /// A function that cannot be probed.
    Skipped,
    Mpi,
    Annotation,
    Usdt,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub kind: Kind,
    pub name: String,
    pub source: Option<Source>,
    pub why_skipped: Option<String>,
}

pub struct Listing {
    pub files: Vec<(PathBuf, BTreeSet<Entry>)>,
    /// Warnings for the user.
    pub warnings: Vec<String>,
}

/// Without patterns, lists everything in the program and the user's own libraries. With patterns, lists their matches.
pub fn list(subject: &Subject<'_>, selection: &Selection) -> Result<Listing> {
    let (mut matcher, mut listing) = (Matcher::new(selection), Listing { files: vec![], warnings: vec![] });
    let takes_all = selection.include.is_empty();
    for (nth, mut binary) in binaries(subject)?.into_iter().enumerate() {
        matcher.note_file(&binary.path);
        let is_shown = nth == 0 || Origin::of(&binary.path) < Origin::Runtime;
        binary.add_debug_file(&selection.debug_files);
        let mut entries =
            if takes_all && !is_shown { BTreeSet::new() } else { functions(&mut binary, &mut matcher, takes_all) };
        binary.with(|image| {
            let entry = |kind, name| Entry { kind, name, source: None, why_skipped: None };
            let calls = image.imports().filter_map(call_name).filter(|_| is_shown);
            let calls = calls.filter(|name| takes_all || matcher.includes_call(name, &binary.path));
            entries.extend(calls.map(|name| entry(Kind::Mpi, name.into())));
            for probe in image.usdt_probes().iter().filter(|_| takes_all) {
                let kind = if annotation_kind(probe).is_some() { Kind::Annotation } else { Kind::Usdt };
                entries.insert(entry(kind, format!("{}:{}", probe.provider, probe.name)));
            }
        });
        if takes_all && nth == 0 && binary.with_symbols(|symbols| symbols.is_stripped()) {
            let name = binary.name();
            listing.warnings.push(format!("{name} is stripped, so only its exports have names; pass --debug-file"));
        }
        listing.files.extend((!entries.is_empty()).then_some((binary.path, entries)));
    }
    listing.warnings.extend(matcher.warnings());
    Ok(listing)
}

fn functions(binary: &mut Binary, matcher: &mut Matcher<'_>, takes_all: bool) -> BTreeSet<Entry> {
    let matches = if takes_all || matcher.may_match(binary) { matcher.functions(binary, takes_all) } else { vec![] };
    if matches.is_empty() {
        return BTreeSet::new();
    }
    binary.with_lines(|lines| {
        let entries = matches.into_iter().map(|found| Entry {
            kind: match found.method {
                Err(_) => Kind::Skipped,
                Ok(_) if found.is_marked => Kind::Marked,
                Ok(_) => Kind::Function,
            },
            name: found.names.shown,
            source: lines.and_then(|lines| lines.definition(found.address)),
            why_skipped: found.method.err().map(|why| why.to_string()),
        });
        entries.collect()
    })
}

/// The program, followed by its libraries.
fn binaries(subject: &Subject<'_>) -> Result<Vec<Binary>> {
    let open = |path: &Path| {
        let unreadable = || format!("cannot read {}", path.display());
        ensure!(path.metadata().with_context(unreadable)?.is_file(), "{} is not a file", path.display());
        Binary::open(File::open(path).with_context(unreadable)?)
    };
    let (mut all, mut next) = (vec![], 0);
    let add = |all: &mut Vec<Binary>, binary: Binary| {
        all.extend(all.iter().all(|known| known.path != binary.path).then_some(binary));
    };
    match *subject {
        Subject::Process(pid) => {
            let gone = || format!("there is no process {pid} that you may look into; check the id, or use sudo");
            all.push(open(format!("/proc/{pid}/exe").as_ref()).with_context(gone)?);
            let files = Mapping::all(pid).into_iter().filter_map(|code| code.open(pid));
            files.filter_map(|file| Binary::open(file).ok()).for_each(|binary| add(&mut all, binary));
        }
        Subject::Program(path) => {
            all.push(open(path)?);
            while let Some(binary) = all.get(next) {
                let needed = binary.with(|image| dependencies(Pid::this(), image, &binary.path, |_| true));
                needed.iter().filter_map(|path| open(path).ok()).for_each(|binary| add(&mut all, binary));
                next += 1;
            }
        }
    }
    Ok(all)
}
