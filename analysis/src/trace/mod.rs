//! An archive in memory. Times are nanoseconds, and all things are numbered densely.

mod definitions;
mod paths;
mod timeline;

pub use definitions::{Definitions, Lifecycle, Process, Region, Style};
pub use paths::{CallPath, Paths};
pub use timeline::{End, State, Timeline};

use anyhow::{Context, Result, bail};
use rayon::prelude::*;
use rtrace_otf2::read::Reader;
use std::path::{Path, PathBuf};

/// In place of an index.
pub const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Of each counter only the peak and the last value are kept.
    Summary,
    Samples,
}

/// A region's visit: its location, and its place among that one's states.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Visit {
    pub location: u32,
    pub state: u32,
}

pub struct Trace {
    pub anchor: PathBuf,
    pub creator: String,
    pub definitions: Definitions,
    /// In the order of `definitions.locations`.
    pub timelines: Vec<Timeline>,
    pub paths: Paths,
    pub start: i64,
    pub end: i64,
    /// As rtrace has estimated them: a share of the run, and seconds.
    pub overhead: Option<f64>,
    pub clock_uncertainty: Option<f64>,
    /// Sends, receives and collectives that are regions alone.
    pub calls_without_records: u64,
}

impl Trace {
    pub fn read(archive: &Path, detail: Detail) -> Result<Self> {
        let anchor = find_anchor(archive)?;
        let reader = Reader::open(&anchor)?;
        let definitions = Definitions::read(&reader)?;
        let creator = reader.creator().unwrap_or_default();
        let is_own = creator.starts_with("rtrace ");
        let busy = definitions.locations.iter().filter(|location| location.events > 0);
        reader.check_files(busy.map(|location| location.id), is_own)?;
        reader.select(definitions.locations.iter().map(|location| location.id))?;
        let all =
            definitions.locations.par_iter().map(|location| Timeline::read(&reader, &definitions, location, detail));
        let (mut timelines, own): (Vec<_>, Vec<_>) = all.collect::<Result<Vec<_>>>()?.into_iter().unzip();
        if is_own {
            check_times(&reader, &definitions, &timelines)?;
        }
        let mut paths = Paths::default();
        let numbers: Vec<_> = own.iter().map(|own| paths.attach(own)).collect();
        timelines.par_iter_mut().zip(numbers).for_each(|(timeline, numbers)| timeline.renumber(&numbers));
        let spans = || timelines.iter().filter_map(|timeline| timeline.span);
        let (start, end) =
            (spans().map(|span| span.0).min().unwrap_or(0), spans().map(|span| span.1).max().unwrap_or(0));
        let [overhead, clock_uncertainty, unrecorded] =
            [c"RTRACE::OVERHEAD", c"RTRACE::CLOCK_UNCERTAINTY", c"RTRACE::CALLS_WITHOUT_RECORDS"]
                .map(|name| reader.property(name)?.parse().ok());
        reader.close();
        Ok(Self {
            anchor,
            creator,
            definitions,
            timelines,
            paths,
            start,
            end,
            overhead,
            clock_uncertainty,
            calls_without_records: unrecorded.unwrap_or(0.0) as u64,
        })
    }

    #[inline]
    pub fn state(&self, visit: Visit) -> &State {
        &self.timelines[visit.location as usize].states[visit.state as usize]
    }

    #[inline]
    pub fn region(&self, path: u32) -> &Region {
        &self.definitions.regions[self.paths.get(path).region as usize]
    }

    #[inline]
    pub fn process(&self, location: u32) -> u32 {
        self.definitions.locations[location as usize].process
    }

    /// Each location's number, with its events.
    pub fn all(&self) -> impl Iterator<Item = (u32, &Timeline)> + Clone {
        (0..).zip(&self.timelines)
    }

    /// The regions of a call path, outermost first. A very deep one has only its last.
    pub fn names(&self, path: u32) -> Vec<String> {
        const MOST: usize = 64;
        let mut names: Vec<_> =
            self.paths.outwards(path).take(MOST).map(|path| self.region(path).name.clone()).collect();
        names.reverse();
        names
    }

    /// The state in which a location starts MPI: its `MPI_Init`, or else its first session's.
    pub fn init_of(&self, timeline: &Timeline) -> Option<u32> {
        [Lifecycle::Init, Lifecycle::SessionInit].into_iter().find_map(|call| self.visits(timeline, call).next())
    }

    /// The state in which a location ends MPI: its `MPI_Finalize`, or else its last session's.
    pub fn finalize_of(&self, timeline: &Timeline) -> Option<u32> {
        let calls = [Lifecycle::Finalize, Lifecycle::SessionFinalize];
        calls.into_iter().find_map(|call| self.visits(timeline, call).next_back())
    }

    fn visits(&self, timeline: &Timeline, call: Lifecycle) -> impl DoubleEndedIterator<Item = u32> {
        let is_call = move |path| self.region(path).lifecycle == Some(call);
        // The totals are few, and save a search through all states.
        let count = if timeline.totals.iter().any(|total| is_call(total.path)) { timeline.states.len() } else { 0 };
        (0..count as u32).filter(move |&state| is_call(timeline.states[state as usize].path))
    }

    pub fn call_site(&self, path: u32) -> Option<String> {
        self.definitions.strings.get(&self.paths.get(path).site).cloned()
    }
}

/// OTF2 has no checksums, but rtrace states the span of the run, which a damaged time or clock offset mostly leaves.
fn check_times(reader: &Reader, definitions: &Definitions, timelines: &[Timeline]) -> Result<()> {
    // In nanoseconds. The threads of a running process are noted one after the other.
    const TOLERANCE: i64 = 100_000_000;
    let length = (definitions.ticks as f64 * definitions.nanoseconds_a_tick) as i64;
    let is_outside = |(start, end): (i64, i64)| start < -TOLERANCE || end > length.saturating_add(TOLERANCE);
    let outside = definitions.locations.iter().zip(timelines).find(|(_, own)| own.span.is_some_and(is_outside));
    outside.map_or(Ok(()), |(location, _)| Err(reader.wrong_times(location.id).into()))
}

/// EZTrace puts its anchor in a folder of its own, inside the one that it is given.
fn find_anchor(archive: &Path) -> Result<PathBuf> {
    if !archive.metadata().with_context(|| format!("cannot read {}", archive.display()))?.is_dir() {
        return Ok(archive.into());
    }
    // Hidden entries are unfinished archives, or what copying on macOS leaves.
    let entries = |folder: &Path| {
        let all = folder.read_dir().into_iter().flatten().flatten();
        let visible = all.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
        visible.map(|entry| entry.path()).collect::<Vec<_>>()
    };
    let is_anchor = |path: &PathBuf| path.extension().is_some_and(|kind| kind == "otf2");
    let (own, others): (Vec<_>, Vec<_>) = entries(archive).into_iter().partition(is_anchor);
    let anchors =
        if own.is_empty() { others.iter().flat_map(|folder| entries(folder)).filter(is_anchor).collect() } else { own };
    match &anchors[..] {
        [anchor] => Ok(anchor.clone()),
        [] if archive.join("traces.def").exists() => bail!(
            "{} is missing; copy the whole archive again, or if a recording there was cut short, run `rtrace recover` on it",
            archive.join("traces.otf2").display()
        ),
        [] => bail!(
            "{} holds no .otf2 file; if a recording there was cut short, run `rtrace recover` on it",
            archive.display()
        ),
        [first, ..] => bail!("{} holds several archives; name one, such as {}", archive.display(), first.display()),
    }
}
