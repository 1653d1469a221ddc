//! The second pass over an archive. It goes through all locations together, one window of time after another, and
//! relates them to each other.
//!
//! In each round, `windows` reads a window, `matching` finds its waits, and the root of the world follows the critical
//! path and the delays through the window before it. What those need to know about a location they ask its `History`.

mod matching;
mod windows;

pub use matching::{Matched, Matching};
pub use windows::{Value, for_each_window};

use crate::{
    activities::Activities,
    analysis::Analysis,
    critical_path::{Branches, PathPart},
    delays::Delays,
    history::{Answers, History, Question, Retired, Usage},
    sampled::CallTree,
    survey::Survey,
    tasks::Tasks,
    threads,
    trace::{ALWAYS, FileCall, Span},
    waits::{Executed, Jump, Message, Pending, Released, WaitTotals},
};
use anyhow::Result;
use rayon::prelude::*;

/// The single events of one round, for a caller in a world of one. All lists but `messages` and `gpu_work` are indexed by location.
pub struct Details {
    pub retired: Vec<Retired>,
    pub released: Vec<Released>,
    pub values: Vec<Vec<Value>>,
    pub files: Vec<Vec<FileCall>>,
    pub messages: Vec<Message>,
    pub gpu_work: Vec<Executed>,
    /// The jumps in `span` that the critical path may take.
    pub jumps: Vec<Vec<Jump>>,
    pub span: Span,
}

/// What the root asks about one location.
type Questions = (Vec<Question>, Vec<PathPart>);

/// The parts of the analysis that need the waits of all locations.
struct Root<'a> {
    totals: WaitTotals,
    branches: Branches,
    delays: Delays<'a>,
}

impl Survey<'_> {
    /// Returns `None` except at the root.
    pub(crate) fn replay(
        &self,
        mut observer: Option<&mut dyn FnMut(Details) -> Result<()>>,
    ) -> Result<Option<Analysis<'_>>> {
        let (Self { trace, plan, .. }, world, limits) = (self, self.options.world, &self.options.limits);
        let (activities, tree) = (Activities::new(trace), CallTree::new(trace));
        let first = self.sources.first().map_or(0, |source| source.location);
        let thread = |location| (Pending::default(), History::new(trace, plan, &activities, location, limits));
        let mut threads: Vec<_> = self.sources.iter().map(|source| thread(source.location)).collect();
        let mut root = world.is_root().then(|| Root {
            totals: WaitTotals::new(trace),
            branches: Branches::new(trace),
            delays: Delays::new(trace, plan, &activities, &tree, limits),
        });
        let (mut matching, mut followed) = (Matching::new(self, observer.is_some()), ALWAYS.0);

        for_each_window(self, |mut pieces, window| {
            for (location, lost) in matching.add(&mut pieces, window)? {
                threads[(location - first) as usize].0.new.push(lost);
            }
            // A wait that the selected time cuts short may be found in any later window.
            let is_last = window.1 == ALWAYS.1;
            let (known, jumps_known) =
                if is_last { (ALWAYS.1, ALWAYS.1) } else { (window.0, window.0.min(trace.filter.time.1)) };
            let span = (std::mem::replace(&mut followed, jumps_known), jumps_known);
            let released = threads.par_iter_mut().zip(&mut pieces).map(|((pending, history), piece)| {
                let released = pending.release(known, span, &trace.filter);
                history.add(&piece.steps, &piece.samples, &released);
                released
            });
            let released = world.gather(released.collect::<Vec<_>>())?;

            let (questions, jumps) =
                root.as_mut().map_or_else(Default::default, |Root { totals, branches, delays }| {
                    totals.add(trace, plan, &released);
                    let (spans, (parts, jumps)) =
                        rayon::join(|| delays.ask(&released), || branches.ask(&released, span));
                    (spans.into_iter().zip(parts).collect::<Vec<Questions>>(), jumps)
                });
            let questions = world.route((0..).zip(questions).map(|(location, own)| (self.owner(location), own)))?;
            let answers = threads.par_iter_mut().zip(questions).map(|((_, history), (spans, parts))| {
                let answers = (history.answer(&spans), history.usage_by_branch(parts));
                (answers, history.retire(known))
            });
            let (answers, retired): (Vec<_>, Vec<_>) = answers.unzip();
            let (answers, usages): (Vec<Answers>, Vec<_>) = world.gather(answers)?.into_iter().unzip();
            if let Some(Root { branches, delays, .. }) = &mut root {
                branches.add(usages);
                delays.add(&answers, is_last);
            }

            let Some(observer) = &mut observer else { return Ok(()) };
            let (values, files) = pieces.into_iter().map(|piece| (piece.values, piece.files)).unzip();
            let (messages, gpu_work) = (matching.take_messages(), matching.take_gpu_work());
            observer(Details { retired, released, values, files, messages, gpu_work, jumps, span })
        })?;

        let usage: Vec<Usage> = world.gather(threads.into_iter().map(|(_, history)| history.finish()))?;
        let (matched, mut workers) = (matching.finish()?, threads::workers(trace));
        let Some(Root { totals, branches, delays }) = root else { return Ok(None) };
        workers.iter_mut().for_each(|it| it.width = 1 + matched.most_at_work[trace.process(it.first_thread) as usize]);
        workers.retain(|worker| {
            worker.width > 1 || trace.definitions.processes[trace.process(worker.first_thread) as usize].is_rank
        });
        let (costs, critical_path, tasks) = (delays.finish(), branches.finish(), Tasks::of(trace));
        tracing::info!(waiting_seconds = totals.seconds(), tasks = tasks.0.len(), "replayed the archive");
        Ok(Some(Analysis {
            trace,
            plan,
            activities,
            tree,
            matched,
            waits: totals,
            costs,
            critical_path,
            usage,
            tasks,
            workers,
        }))
    }
}
