//! How each of a location's episodes is divided, kept so that later costs can be divided in the same way.

use super::{
    costs::{Cost, Costs},
    episodes::{Episode, Episodes},
};
use crate::{
    activities::Activities,
    cursors::Cursors,
    history::{Answer, Times},
    sampled::CallTree,
    trace::{NONE, Trace},
};
use std::ops::Range;

pub struct Entry {
    /// When the two locations were last synchronised.
    since: i64,
    /// The late location's episodes that have a share, as far as they are kept, their whole length, and that share.
    pub earlier: Range<u32>,
    pub earlier_length: i64,
    pub passed_share: f64,
    /// An index into `Costs::delays` for the share of those that are not kept. `NONE` until it is needed.
    pub main_cause: u32,
    /// The activity that has the largest share.
    pub main_activity: u32,
    /// What later episodes have passed on to this one.
    pub received: f64,
    /// How many items it has in each of the ledger's other two lists.
    shares: u32,
    samples: u32,
}

/// A sample of either location in an activity that took the late one longer.
#[derive(Clone, Copy)]
struct Weighted {
    activity: u32,
    node: u32,
    /// Per nanosecond of cost. It is negative for the waiting location.
    weight: f64,
    count: u64,
}

#[derive(Default)]
pub struct Ledger {
    pub entries: Vec<Entry>,
    /// The number of entries whose own length has been charged.
    pub charged: usize,
    /// The activities among which each entry divides the cost that it does not pass on.
    shares: Vec<(u32, f64)>,
    samples: Vec<Weighted>,
    /// The evidence that does not depend on the costs.
    costs: Costs,
}

/// What the waiting location and the late one did from `since` until the late one's arrival.
pub struct Comparison<'a> {
    pub episode: &'a Episode,
    pub since: i64,
    /// The waiting location's, then the late one's.
    pub episodes: [&'a Episodes; 2],
    pub waiting: Answer<'a>,
    pub late: Answer<'a>,
}

impl Comparison<'_> {
    /// The late location's episodes that have a share, and how much longer it has waited than the other.
    #[inline]
    fn earlier(&self, cursors: &Cursors) -> (Range<usize>, i64) {
        let ([own, others], span) = (self.episodes, (self.since, self.episode.arrival));
        // If both have waited for a third, only the difference makes one of them late.
        let longer = self.late.waited - (self.waiting.waited - self.episode.length).max(0);
        if longer <= 0 {
            return (0..0, 0);
        }
        let earlier = others.between(cursors, span);
        // The waits that both have had are not to blame, if later ones explain the difference.
        let last = own.all[own.between(cursors, span)].last();
        let later = last.map(|last| others.mostly_after(earlier.clone(), last.arrival));
        let earlier = later.filter(|later| others.length(later.clone()) > longer / 2).unwrap_or(earlier);
        (earlier.clone(), if earlier.is_empty() { 0 } else { longer })
    }
}

impl Ledger {
    /// Adds the entry for the next episode.
    #[inline]
    pub fn divide(
        &mut self,
        trace: &Trace,
        activities: &Activities,
        tree: &CallTree<'_>,
        (times, cursors): (&mut Times, &Cursors),
        comparison: Comparison<'_>,
    ) {
        let Comparison { episode, since, ref waiting, ref late, .. } = comparison;
        let (shares, samples) = (self.shares.len(), self.samples.len());
        late.times.iter().for_each(|&(activity, time)| times.add(activity, time));
        waiting.times.iter().for_each(|&(activity, time)| times.add(activity, -time));
        let (mut longer, mut most) = (0.0, (0, NONE));
        for (activity, time) in times.iter().filter(|&(_, time)| time > 0) {
            self.shares.push((activity, time as f64));
            (longer, most) = (longer + time as f64, if time >= most.0 { (time, activity) } else { most });
        }
        if longer > 0.0 {
            let scale = 1.0 / longer;
            self.shares[shares..].iter_mut().for_each(|(_, share)| *share *= scale);
            // Each nanosecond of excess in this interval has the same cost.
            for (answer, rate) in
                [(late, 1e-9 * scale), (waiting, -1e-9 * scale)].into_iter().filter(|it| !it.0.samples.is_empty())
            {
                let work = answer.samples.iter().filter(|seen| seen.worked > 0 && times.get(seen.activity) > 0);
                self.samples.extend(work.map(|seen| Weighted {
                    activity: seen.activity,
                    node: tree.node_to_blame(seen.context),
                    weight: rate * seen.worked as f64,
                    count: if rate > 0.0 { seen.count } else { 0 },
                }));
            }
            for seen in waiting.samples.iter().filter(|seen| seen.time >= episode.start) {
                let evidence = self.costs.evidence.entry(episode.delay(most.1).evidence_key()).or_default();
                *evidence.waiting.entry(seen.context).or_default() += seen.length;
            }
        } else {
            // Only clocks that disagree can hide the delay. It is charged to the code around the late call.
            most.1 = activities.of_path(trace.paths.outwards(episode.late_call).nth(1).unwrap_or(NONE));
            self.shares.push((most.1, 1.0));
        }
        times.clear();
        let (earlier, waited) = comparison.earlier(cursors);
        self.entries.push(Entry {
            since,
            earlier: earlier.start as u32..earlier.end as u32,
            earlier_length: comparison.episodes[1].length(earlier),
            passed_share: if waited > 0 { waited as f64 / (waited as f64 + longer) } else { 0.0 },
            main_cause: NONE,
            main_activity: most.1,
            received: 0.0,
            shares: (self.shares.len() - shares) as u32,
            samples: (self.samples.len() - samples) as u32,
        });
    }

    /// Charges what the entries have received, and the new ones' own lengths if those count.
    pub fn charge(&mut self, episodes: &Episodes, counts_own: bool) -> Costs {
        let (mut costs, mut all_shares, mut all_samples) =
            (std::mem::take(&mut self.costs), &self.shares[..], &mut self.samples[..]);
        // Where the latest cost of each activity has gone, which saves most lookups.
        const RECENT: usize = 16;
        let mut recent = [0; RECENT];
        for (nth, (episode, entry)) in episodes.all.iter().zip(&mut self.entries).enumerate() {
            let shares = all_shares.split_off(..entry.shares as usize).unwrap_or_default();
            let samples = all_samples.split_off_mut(..entry.samples as usize).unwrap_or_default();
            let own = if nth >= self.charged && counts_own { episode.cost as f64 } else { 0.0 };
            let [total, direct] =
                [own + std::mem::take(&mut entry.received), own].map(|cost| cost * (1.0 - entry.passed_share));
            // Less than a nanosecond is what rounding has left of the rates.
            if own == 0.0 && total < 1.0 {
                continue;
            }
            for &(activity, share) in shares {
                let cost = Cost {
                    total: share * total,
                    direct: share * direct,
                    worst: (share * total, (entry.since, episode.arrival)),
                };
                let (delay, known) = (episode.delay(activity), &mut recent[activity as usize % RECENT]);
                match costs.delays.get_index_mut(*known) {
                    Some((key, sum)) if *key == delay => sum.add(cost),
                    _ => {
                        let entry = costs.delays.entry(delay);
                        *known = entry.index();
                        entry.or_default().add(cost);
                    }
                }
            }
            for sample in samples.iter_mut().filter(|_| total > 0.0) {
                let evidence = costs.evidence.entry(episode.delay(sample.activity).evidence_key()).or_default();
                evidence.excess.add(sample.node, sample.weight * total, std::mem::take(&mut sample.count));
            }
        }
        self.charged = self.entries.len();
        costs
    }

    /// `counts` has, for each entry that is kept, what `Episodes::choose` has returned for its late location.
    pub fn retain<'a>(&mut self, is_kept: impl Fn(usize) -> bool, mut counts: impl Iterator<Item = &'a [u32]>) {
        let (shares, samples) = (std::mem::take(&mut self.shares), std::mem::take(&mut self.samples));
        let (mut shares, mut samples, mut numbers) = (&shares[..], &samples[..], 0..);
        self.entries.retain_mut(|entry| {
            let own = shares.split_off(..entry.shares as usize).zip(samples.split_off(..entry.samples as usize));
            let counts = numbers.next().filter(|&nth| is_kept(nth)).and_then(|_| counts.next());
            let Some(((shares, samples), counts)) = own.zip(counts) else { return false };
            self.shares.extend_from_slice(shares);
            self.samples.extend_from_slice(samples);
            entry.earlier = counts[entry.earlier.start as usize]..counts[entry.earlier.end as usize];
            true
        });
        self.charged = self.entries.len();
    }
}
