//! Charges each wait to the work that caused it, through any chain of waits, as Scalasca's delay costs do.
//!
//! Take the interval since the waiting thread and the late one were last synchronised. The late thread has lost time
//! there in two ways: in activities that took it longer than they took the waiting thread, and in waits of its own. The
//! wait is divided between these in proportion. The share of the late thread's own waits is passed on to their causes
//! in the same way, so the costs add up to the total waiting time.
//!
//! Only some of a location's waits are kept: those that are long for their age. What would be passed on to another one
//! goes to its main cause.

mod costs;
mod episodes;
mod ledger;

pub use costs::{Cost, Costs, Delay};

use crate::{
    activities::Activities,
    cursors::Cursors,
    history::{Answers, Question, Times},
    sampled::CallTree,
    survey::{Limits, Plan},
    trace::{NONE, Trace},
    waits::Released,
};
use episodes::Episodes;
use ledger::{Comparison, Ledger};
use rayon::prelude::*;
use std::collections::BinaryHeap;

pub struct Delays<'a> {
    trace: &'a Trace,
    plan: &'a Plan,
    activities: &'a Activities,
    tree: &'a CallTree<'a>,
    /// These three are indexed by location. A ledger has an entry for each episode that has been divided.
    episodes: Vec<Episodes>,
    ledgers: Vec<Ledger>,
    /// For each episode that has not: when the two locations were last synchronised, and which of the late one's answers
    /// is for it.
    questions: Vec<Vec<(i64, u32)>>,
    kept: usize,
    costs: Costs,
}

impl<'a> Delays<'a> {
    pub fn new(
        trace: &'a Trace,
        plan: &'a Plan,
        activities: &'a Activities,
        tree: &'a CallTree<'a>,
        limits: &Limits,
    ) -> Self {
        let count = trace.summaries.len();
        let (episodes, ledgers) = (0..count).map(|_| Default::default()).unzip();
        let kept = (limits.kept_episodes / count.max(1)).clamp(limits.kept_episodes.min(32), 1024);
        Self { trace, plan, activities, tree, episodes, ledgers, questions: vec![], kept, costs: Costs::default() }
    }

    /// Takes each location's next waits. Returns, by location, the questions to which `add` then needs the answers.
    pub fn ask(&mut self, released: &[Released]) -> Vec<Vec<Question>> {
        let (trace, plan) = (self.trace, self.plan);
        self.episodes.par_iter_mut().zip(released).for_each(|(own, released)| own.add(trace, released));
        let all = &self.episodes;
        let own_spans = all.par_iter().zip(&self.ledgers).enumerate().map(|(location, (own, ledger))| {
            let cursors = &Cursors::default();
            let span = |episode: &episodes::Episode| {
                let pair = [location as u32, episode.late];
                let first = || {
                    let starts = pair.map(|location| plan.processes[trace.process(location) as usize].working_time.0);
                    Some(starts[0].min(starts[1])).filter(|&start| start <= episode.start).unwrap_or(trace.start)
                };
                let since = episodes::last_synchronisation(all, cursors, pair, episode.start).unwrap_or_else(first);
                Question { span: (since, episode.arrival), partner: episode.late }
            };
            own.all[ledger.entries.len()..].iter().map(span).collect()
        });
        let mut spans: Vec<Vec<Question>> = own_spans.collect();
        let ask = |(location, own): (usize, &Episodes)| {
            let new = own.all[self.ledgers[location].entries.len()..].iter().enumerate();
            let ask = |(nth, episode): (usize, &episodes::Episode)| {
                let (span, late) = (spans[location][nth].span, episode.late as usize);
                spans[late].push(Question { span, partner: location as u32 });
                (span.0, spans[late].len() as u32 - 1)
            };
            new.map(ask).collect()
        };
        self.questions = all.iter().enumerate().map(ask).collect();
        spans
    }

    pub fn add(&mut self, answers: &[Answers], is_last: bool) {
        let Self { trace, activities, tree, .. } = *self;
        let all = &self.episodes;
        self.ledgers.par_iter_mut().zip(&self.questions).enumerate().for_each(|(location, (ledger, questions))| {
            let (own, cursors) = (&all[location], &Cursors::default());
            Times::with(activities.count(), |times| {
                for (nth, (episode, &(since, theirs))) in
                    own.all[ledger.entries.len()..].iter().zip(questions).enumerate()
                {
                    let [waiting, late] =
                        [answers[location].get(nth), answers[episode.late as usize].get(theirs as usize)];
                    let comparison =
                        Comparison { episode, since, episodes: [own, &all[episode.late as usize]], waiting, late };
                    ledger.divide(trace, activities, tree, (times, cursors), comparison);
                }
            });
        });
        // Going through the kept episodes again must not cost more than the new ones.
        let count = |count: fn(&Ledger) -> usize| self.ledgers.iter().map(count).sum::<usize>();
        if is_last || count(|ledger| ledger.entries.len()) >= 2 * count(|ledger| ledger.charged).max(self.ledgers.len())
        {
            self.pass_on();
            let charged = self
                .ledgers
                .par_iter_mut()
                .zip(&self.episodes)
                .enumerate()
                .map(|(location, (ledger, own))| ledger.charge(own, trace.is_selected(location as u32)));
            charged.collect::<Vec<_>>().into_iter().for_each(|costs| self.costs.absorb(costs));
            self.forget_old();
        }
        self.episodes
            .par_iter_mut()
            .zip(&self.questions)
            .filter(|it| !it.1.is_empty())
            .for_each(|it| it.0.forget_meetings());
    }

    /// Goes backwards in time, so that an episode has received all its costs before it passes them on.
    fn pass_on(&mut self) {
        let (episodes, ledgers) = (&self.episodes, &mut self.ledgers);
        // A range of episodes receives the same cost for each nanosecond of its length. Until an episode is reached,
        // its `received` is the change of that rate from the episode after it.
        let mut rates = vec![0.0; ledgers.len()];
        let key = |location: u32, count: usize| {
            count.checked_sub(1).map(|nth| (episodes[location as usize].all[nth].arrival, location, nth))
        };
        let last = (0..).zip(episodes).filter_map(|(location, own)| key(location, own.all.len()));
        let is_needed = ledgers.iter().flat_map(|ledger| &ledger.entries).any(|entry| entry.passed_share > 0.0);
        let mut latest: BinaryHeap<_> = last.filter(|_| is_needed).collect();
        while let Some(mut top) = latest.peek_mut() {
            let (_, location, nth) = *top;
            let (ledger, rate) = (&mut ledgers[location as usize], &mut rates[location as usize]);
            let (episode, entry) = (&episodes[location as usize].all[nth], &mut ledger.entries[nth]);
            *rate += entry.received;
            entry.received = rate.max(0.0) * episode.length as f64;
            let own = if nth >= ledger.charged && self.trace.is_selected(location) { episode.cost as f64 } else { 0.0 };
            let passed = entry.passed_share * (own + entry.received);
            if passed > 0.0 {
                let (first, end) = (entry.earlier.start as usize, entry.earlier.end as usize);
                let rate = passed / entry.earlier_length as f64;
                let forgotten = entry.earlier_length - episodes[episode.late as usize].length(first..end);
                if let Some((_, cost)) = self.costs.delays.get_index_mut(entry.main_cause as usize) {
                    cost.total += rate * forgotten as f64;
                }
                let earlier = &mut ledgers[episode.late as usize].entries;
                earlier[..end].last_mut().into_iter().for_each(|last| last.received += rate);
                earlier[..first].last_mut().into_iter().for_each(|before| before.received -= rate);
            }
            match key(location, nth) {
                Some(next) => *top = next,
                None => _ = std::collections::binary_heap::PeekMut::pop(top),
            }
        }
    }

    fn forget_old(&mut self) {
        // For each location, how many of its first `n` episodes are kept.
        let counts: Vec<_> = self.episodes.par_iter().map(|own| own.choose(self.kept)).collect();
        let is_kept = |location: usize, nth: usize| counts[location][nth + 1] > counts[location][nth];
        for location in 0..counts.len() {
            for nth in (0..self.episodes[location].all.len()).filter(|&nth| is_kept(location, nth)) {
                let (entry, late) =
                    (&self.ledgers[location].entries[nth], &counts[self.episodes[location].all[nth].late as usize]);
                let kept = late[entry.earlier.end as usize] - late[entry.earlier.start as usize];
                if entry.passed_share > 0.0 && (kept as usize) < entry.earlier.len() {
                    self.find_main_cause(location, nth);
                }
            }
        }
        self.episodes.par_iter_mut().zip(&mut self.ledgers).enumerate().for_each(|(location, (own, ledger))| {
            own.retain(|nth| is_kept(location, nth));
            ledger
                .retain(|nth| is_kept(location, nth), own.all.iter().map(|episode| &counts[episode.late as usize][..]));
        });
    }

    /// Follows an episode's chain of waits back for as long as most of the cost is passed on.
    fn find_main_cause(&mut self, mut location: usize, mut nth: usize) {
        let mut chain = vec![];
        let cause = loop {
            let (episode, entry) = (&self.episodes[location].all[nth], &self.ledgers[location].entries[nth]);
            if !chain.is_empty() && entry.passed_share <= 0.5 {
                let known = self.costs.delays.entry(episode.delay(entry.main_activity));
                let index = known.index() as u32;
                known.or_default();
                break index;
            } else if entry.main_cause != NONE {
                break entry.main_cause;
            }
            chain.push((location, nth));
            location = episode.late as usize;
            nth = self.episodes[location].middle(entry.earlier.start as usize..entry.earlier.end as usize);
        };
        chain.into_iter().for_each(|(location, nth)| self.ledgers[location].entries[nth].main_cause = cause);
    }

    pub fn finish(mut self) -> Costs {
        self.costs.delays.sort_unstable_keys();
        self.costs
    }
}
