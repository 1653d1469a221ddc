//! Sums up a location's calls on files.

use crate::trace::{Access, File, FileCall, FileKey, FileSum, NONE, Sample, Span, Visit};
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::cmp::Reverse;

/// Calls that follow each other within this many nanoseconds are a loop, and a sample between them shows its stack.
const MAX_LOOP_PAUSE: i64 = 200_000;
/// How many files all locations together keep apart. Each puts those that take least of its time together.
const MOST_FILES: usize = 1 << 20;

#[derive(Default)]
pub struct Files {
    sums: IndexMap<FileKey, FileSum, FxBuildHasher>,
    /// The latest sample that has a frame of the job's own, and the latest call that is no inner one.
    sample: Option<Sample>,
    previous: Option<(Access, i64)>,
}

impl Files {
    pub fn sample(&mut self, sample: Sample) {
        self.sample = Some(sample);
    }

    /// `span` is the selected part of the call.
    pub fn add(
        &mut self,
        FileCall { visit, file, access, bytes, is_inner, is_completion }: FileCall,
        (start, end): Span,
    ) {
        let is_small = matches!(access, Access::Read | Access::Write) && (1..FileCall::SMALL_BYTES).contains(&bytes);
        let mut stacks = vec![];
        if !is_inner {
            let previous = self.previous.replace((access, end));
            let since = previous.filter(|&(_, ended)| start - ended < MAX_LOOP_PAUSE).map_or(start, |(_, ended)| ended);
            stacks.extend(
                self.sample.take().filter(|it| it.time >= since).map(|it| (it.context, it.length.max(end - start))),
            );
        }
        let longest = Visit { start, end, ..visit };
        let sum = FileSum { calls: u64::from(!is_completion), bytes, time: end - start, longest, stacks };
        add(&mut self.sums, FileKey { file, access, is_small, is_inner }, sum);
    }

    pub fn finish(self, locations: usize) -> Vec<(FileKey, FileSum)> {
        let mut times = FxHashMap::<File, i64>::default();
        self.sums.iter().for_each(|(key, sum)| *times.entry(key.file).or_default() += sum.time);
        let mut files = Vec::from_iter(times);
        files.sort_unstable_by_key(|&(file, time)| (Reverse(time), file));
        let kept: FxHashMap<_, _> = files.into_iter().take((MOST_FILES / locations).max(32)).collect();
        let mut sums = IndexMap::default();
        for (key, sum) in self.sums {
            let name = if kept.contains_key(&key.file) { key.file.name } else { NONE };
            add(&mut sums, FileKey { file: File { name, ..key.file }, ..key }, sum);
        }
        sums.into_iter().collect()
    }
}

fn add(sums: &mut IndexMap<FileKey, FileSum, FxBuildHasher>, key: FileKey, sum: FileSum) {
    match sums.get_mut(&key) {
        Some(known) => known.add(sum),
        None => _ = sums.insert(key, sum),
    }
}
