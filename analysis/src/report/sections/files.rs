//! Time, bytes and rates of the calls on files: by file, by rank, and for the patterns that are known to be slow.

use crate::{
    analysis::Analysis,
    report::Place,
    trace::{Access, File, FileKey, FileSum, NONE, RegionKind, Trace},
    units::{heaviest, longest_first, ratio, seconds},
};
use indexmap::IndexMap;
use rustc_hash::FxHashSet;
use serde::Serialize;

/// Reading one of these waits for another program, not for a file system.
const STREAMS: [&str; 4] = ["standard input", "pipe", "socket", "/dev/"];

#[derive(Serialize)]
pub struct FileFigures {
    /// This and `ranks` leave out the calls inside MPI calls, whose time those have already.
    #[serde(flatten)]
    pub total: FileTotal,
    pub files: Vec<NamedTotal>,
    pub ranks: Vec<RankTotal>,
    /// Each is `None` if it has no call.
    #[serde(skip)]
    pub patterns: [Option<FileUse>; Pattern::ALL.len()],
}

#[derive(Default, Serialize)]
pub struct FileTotal {
    pub seconds: f64,
    pub read: Transfers,
    pub write: Transfers,
    pub sync: Calls,
    pub open: Calls,
    pub other: Calls,
}

#[derive(Default, Serialize)]
pub struct Calls {
    pub calls: u64,
    pub seconds: f64,
}

#[derive(Default, Serialize)]
pub struct Transfers {
    #[serde(flatten)]
    pub all: Calls,
    pub bytes: u64,
    /// While one thread is in these calls.
    pub bytes_per_second: f64,
    pub small_calls: u64,
}

#[derive(Serialize)]
pub struct NamedTotal {
    pub name: String,
    pub interface: String,
    /// How many processes have used it.
    pub processes: usize,
    #[serde(flatten)]
    pub total: FileTotal,
}

#[derive(Serialize)]
pub struct RankTotal {
    pub rank: u32,
    #[serde(flatten)]
    pub total: FileTotal,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pattern {
    SmallWrites,
    SmallReads,
    /// Opens, and the other calls that move no data.
    Metadata,
    LargeWrites,
    LargeReads,
    Syncs,
}

impl Pattern {
    pub const ALL: [Self; 6] =
        [Self::SmallWrites, Self::SmallReads, Self::Metadata, Self::LargeWrites, Self::LargeReads, Self::Syncs];

    fn of(key: &FileKey) -> Self {
        match (key.access, key.is_small) {
            (Access::Write, true) => Self::SmallWrites,
            (Access::Write, false) => Self::LargeWrites,
            (Access::Read, true) => Self::SmallReads,
            (Access::Read, false) => Self::LargeReads,
            (Access::Sync, _) => Self::Syncs,
            (Access::Open | Access::Other, _) => Self::Metadata,
        }
    }
}

/// The calls of one pattern.
pub struct FileUse {
    pub calls: u64,
    pub opens: u64,
    pub bytes: u64,
    pub seconds: f64,
    pub files: usize,
    /// The file and the process with most of the time, and their seconds.
    pub file: (String, f64),
    pub process: (u32, f64),
    /// The user's own frame that makes most of the calls, as `FUNCTION, FILE:LINE`, or else the region around them.
    pub site: Option<String>,
    pub place: Place,
}

impl FileTotal {
    fn add(&mut self, key: &FileKey, sum: &FileSum) {
        let calls = match key.access {
            Access::Read => self.read.add(key, sum),
            Access::Write => self.write.add(key, sum),
            Access::Sync => &mut self.sync,
            Access::Open => &mut self.open,
            Access::Other => &mut self.other,
        };
        (calls.calls, calls.seconds) = (calls.calls + sum.calls, calls.seconds + seconds(sum.time));
        self.seconds += seconds(sum.time);
    }
}

impl Transfers {
    /// Returns the figures that are left to add to.
    fn add(&mut self, key: &FileKey, sum: &FileSum) -> &mut Calls {
        self.bytes = self.bytes.saturating_add(sum.bytes);
        self.small_calls += if key.is_small { sum.calls } else { 0 };
        self.bytes_per_second = ratio(self.bytes as f64, self.all.seconds + seconds(sum.time));
        &mut self.all
    }
}

fn name(trace: &Trace, file: File) -> &str {
    trace.definitions.strings.get(&file.name).map_or("other files", String::as_str)
}

pub fn compute(Analysis { trace, .. }: &Analysis) -> Option<FileFigures> {
    let all = || {
        trace
            .selected()
            .flat_map(|(location, summary)| summary.files.iter().map(move |(key, sum)| (location, key, sum)))
    };
    all().next()?;
    let (mut total, mut ranks) = (FileTotal::default(), IndexMap::<u32, FileTotal>::new());
    let mut files = IndexMap::<File, (FileTotal, usize, u32)>::new();
    for (location, key, sum) in all() {
        let (process, (own, users, last_user)) =
            (trace.process(location), files.entry(key.file).or_insert_with(|| (FileTotal::default(), 0, NONE)));
        own.add(key, sum);
        *users += usize::from(std::mem::replace(last_user, process) != process);
        if !key.is_inner {
            [&mut total, ranks.entry(process).or_default()].into_iter().for_each(|total| total.add(key, sum));
        }
    }
    let named = |(file, (total, processes, _)): (File, _)| {
        let interface = trace.definitions.strings.get(&file.interface).cloned().unwrap_or_default();
        NamedTotal { name: name(trace, file).into(), interface, processes, total }
    };
    let mut files: Vec<_> = files.into_iter().map(named).collect();
    let mut ranks: Vec<_> = ranks.into_iter().map(|(rank, total)| RankTotal { rank, total }).collect();
    longest_first(&mut files, |file| file.total.seconds);
    longest_first(&mut ranks, |rank| rank.total.seconds);
    let is_wait =
        |key: &FileKey| key.access == Access::Read && STREAMS.iter().any(|it| name(trace, key.file).starts_with(it));
    let of = |pattern| {
        let own = all().filter(|(_, key, _)| Pattern::of(key) == pattern && !key.is_inner && !is_wait(key));
        describe(trace, &own.collect::<Vec<_>>())
    };
    Some(FileFigures { total, files, ranks, patterns: Pattern::ALL.map(of) })
}

fn describe(trace: &Trace, parts: &[(u32, &FileKey, &FileSum)]) -> Option<FileUse> {
    let stacks = &trace.definitions.stacks;
    let (file, in_file) = heaviest(parts.iter().map(|(_, key, sum)| (key.file, sum.time)))?;
    let (process, in_process) = heaviest(parts.iter().map(|&(location, _, sum)| (trace.process(location), sum.time)))?;
    let &(location, _, worst) = parts.iter().max_by_key(|(_, _, sum)| sum.time)?;
    let frames = parts
        .iter()
        .flat_map(|(_, _, sum)| &sum.stacks)
        .filter_map(|&(context, time)| Some((stacks.own_frame(context)?, time)));
    let function = heaviest(frames.clone().map(|(frame, time)| (frame.function, time))).map(|(function, _)| function);
    let sampled = heaviest(
        frames.filter(|(frame, _)| Some(frame.function) == function).map(|(frame, time)| (stacks.site(frame), time)),
    );
    let mut regions = trace.paths.outwards(worst.longest.path).map(|path| trace.region(path));
    let traced = || {
        trace
            .call_site(worst.longest.path)
            .or_else(|| Some(regions.find(|it| it.kind == RegionKind::Function)?.name.clone()))
    };
    let sums = || parts.iter().map(|&(_, _, sum)| sum);
    Some(FileUse {
        calls: sums().map(|sum| sum.calls).sum(),
        opens: parts.iter().filter(|(_, key, _)| key.access == Access::Open).map(|(_, _, sum)| sum.calls).sum(),
        bytes: sums().fold(0, |bytes, sum| bytes.saturating_add(sum.bytes)),
        seconds: sums().map(|sum| seconds(sum.time)).sum(),
        files: parts.iter().map(|(_, key, _)| key.file).collect::<FxHashSet<_>>().len(),
        file: (name(trace, file).into(), seconds(in_file)),
        process: (process, seconds(in_process)),
        site: sampled.map(|(site, _)| site).or_else(traced),
        place: Place::new(trace, Some(location), worst.longest.span()),
    })
}
