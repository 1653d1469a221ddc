//! What a location has done so far: step by step for its latest events, and as sums for the earlier ones.

mod buckets;
mod meetings;
mod steps;
mod times;
mod usage;

pub use steps::Step;
pub use times::Times;
pub use usage::{Period, Usage};

use crate::{
    activities::Activities,
    critical_path::PathPart,
    cursors::Cursors,
    sampled::Stretch,
    survey::{Limits, Plan},
    trace::{ALWAYS, NONE, Sample, SampleKind, Span, Trace},
    waits::Released,
};
use buckets::Buckets;
use meetings::Meetings;
use serde::{Deserialize, Serialize};
use steps::Steps;
use usage::{Periods, SampleKey, SampleTotal, TimeKey};

/// Asks what a location did until it met another.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Question {
    pub span: Span,
    pub partner: u32,
}

pub struct History<'a> {
    trace: &'a Trace,
    activities: &'a Activities,
    periods: Periods,
    stretch: Stretch,
    exact_steps: usize,
    steps: Steps,
    /// Each with the nanoseconds of work that it stands for, which are 0 in an MPI call or a wait.
    samples: Vec<(Sample, i64)>,
    old_steps: Buckets,
    old_samples: Buckets,
    meetings: Meetings,
    /// All that has been retired.
    total: Usage,
}

/// A sample, or several old ones that have the same stack.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Seen {
    pub time: i64,
    pub activity: u32,
    pub context: u32,
    pub count: u64,
    pub length: i64,
    pub worked: i64,
}

/// What a location did in each of several spans.
#[derive(Default, Serialize, Deserialize)]
pub struct Answers {
    /// For each span: the time of waiting, and where its entries in the other two lists end.
    ends: Vec<(i64, u32, u32)>,
    times: Vec<(u32, i64)>,
    samples: Vec<Seen>,
}

pub struct Answer<'a> {
    pub waited: i64,
    /// By activity, without waits. An activity may come more than once.
    pub times: &'a [(u32, i64)],
    pub samples: &'a [Seen],
}

impl Answers {
    #[inline]
    pub fn get(&self, nth: usize) -> Answer<'_> {
        let ((_, times, samples), end) = (nth.checked_sub(1).map_or((0, 0, 0), |it| self.ends[it]), self.ends[nth]);
        let (times, samples) =
            (&self.times[times as usize..end.1 as usize], &self.samples[samples as usize..end.2 as usize]);
        Answer { waited: end.0, times, samples }
    }
}

/// The steps and samples that have left the history.
#[derive(Default)]
pub struct Retired {
    pub steps: Vec<Step>,
    /// The end of the last step.
    pub end: i64,
    pub samples: Vec<Sample>,
}

impl<'a> History<'a> {
    pub fn new(trace: &'a Trace, plan: &Plan, activities: &'a Activities, location: u32, limits: &Limits) -> Self {
        let life = trace.summaries[location as usize].span;
        Self {
            trace,
            activities,
            periods: Periods([plan.whole_run, plan.working_time, life].map(Option::unwrap_or_default)),
            stretch: Stretch::new(trace, activities, location),
            exact_steps: limits.exact_steps,
            steps: Steps::new(trace.start),
            samples: vec![],
            old_steps: Buckets::new(trace.start),
            old_samples: Buckets::new(trace.start),
            meetings: Meetings::default(),
            total: Usage::default(),
        }
    }

    /// The waits may lie in earlier windows.
    pub fn add(&mut self, steps: &[Step], samples: &[Sample], Released { waits, synchronised, .. }: &Released) {
        self.meetings.add_groups(synchronised);
        for &sample in samples {
            let worked = match sample.kind {
                _ if self.activities.is_in_mpi(sample.path) => 0,
                SampleKind::Running => self.stretch.apply(self.activities.of_path(sample.path), sample.length),
                _ => sample.length,
            };
            self.samples.push((sample, worked));
        }
        self.steps.add(steps, waits);
        let cursors = &Cursors::default();
        for wait in waits {
            let first = cursors.partition_point(&self.samples, |(sample, _)| sample.time < wait.start);
            self.samples[first..].iter_mut().take_while(|it| it.0.time < wait.end).for_each(|it| it.1 = 0);
            if wait.start < self.old_steps.end {
                // The pauses between polls belong to the function around them.
                let outer = self.trace.paths.outwards(wait.path).nth(1).unwrap_or(NONE);
                let span = (wait.start, wait.end.min(self.old_steps.end));
                self.total.count_as_waiting([wait.path, outer], span.1 - span.0);
                self.old_steps.count_as_waiting([wait.path, outer], span);
            }
        }
    }

    pub fn answer(&mut self, questions: &[Question]) -> Answers {
        let (activities, cursors, mut answers) = (self.activities, &Cursors::default(), Answers::default());
        answers.ends.reserve(questions.len());
        answers.times.reserve(4 * questions.len());
        let waiting = activities.count() as u32;
        let activity = |path, is_waiting| if is_waiting { waiting } else { activities.of_path(path) };
        let mut sums = self.steps.sums(|step| activity(step.path, step.is_waiting));
        let mut unsampled = (0, -1);
        Times::with(activities.count() + 1, |times| {
            for &Question { span, .. } in questions {
                let (mut waited, has_buckets) = (0, span.0 < self.old_steps.end);
                let mut keep = |activity, time| match activity == waiting {
                    true => waited += time,
                    false => answers.times.push((activity, time)),
                };
                // A few steps are not worth summing up.
                if has_buckets
                    || !self
                        .steps
                        .scan_if_short(cursors, span, |step, time| keep(activity(step.path, step.is_waiting), time))
                {
                    sums.add(times, cursors, span);
                    self.old_steps.for_each(span, |usage, share| {
                        for (key, &time) in &usage.times {
                            times.add(activity(key.path, key.is_waiting), (share * time as f64).round() as i64);
                        }
                    });
                    times.iter().for_each(|(activity, time)| keep(activity, time));
                    times.clear();
                }
                if unsampled.0 <= span.0 && span.1 <= unsampled.1 {
                    answers.ends.push((waited, answers.times.len() as u32, answers.samples.len() as u32));
                    continue;
                }
                // Until the next sample, later spans need not look for any.
                let later = self.samples.get(cursors.partition_point(&self.samples, |it| it.0.time < span.1));
                unsampled = (span.1.max(self.old_samples.end), later.map_or(ALWAYS.1, |it| it.0.time));
                self.old_samples.for_each(span, |usage, share| {
                    let part = |time: i64| (share * time as f64) as i64;
                    answers.samples.extend(usage.samples.iter().filter(|(key, _)| key.is_work).map(|(key, sum)| {
                        Seen {
                            time: ALWAYS.0,
                            activity: activities.of_path(key.path),
                            context: key.context,
                            count: (share * sum.count as f64).round() as u64,
                            length: part(sum.length),
                            worked: part(sum.worked),
                        }
                    }));
                });
                answers.samples.extend(self.samples_in(cursors, span).iter().map(|&(sample, worked)| {
                    let Sample { time, length, context, path, .. } = sample;
                    Seen { time, activity: activities.of_path(path), context, count: 1, length, worked }
                }));
                answers.ends.push((waited, answers.times.len() as u32, answers.samples.len() as u32));
            }
        });
        if !questions.is_empty() {
            self.meetings.add_pairs(questions.iter().map(|question| (question.span.1, question.partner)));
        }
        answers
    }

    #[inline]
    fn samples_in(&self, cursors: &Cursors, (start, end): Span) -> &[(Sample, i64)] {
        let later = &self.samples[cursors.partition_point(&self.samples, |(sample, _)| sample.time < start)..];
        &later[..later.iter().take_while(|(sample, _)| sample.time < end).count()]
    }

    /// The parts lie after all that has been retired.
    pub fn usage_by_branch(&self, mut parts: Vec<PathPart>) -> Vec<(u32, Usage)> {
        parts.sort_by_key(|part| part.branch);
        let usage = |parts: &[PathPart]| {
            let spans = parts.iter().map(|part| part.span);
            (parts[0].branch, Usage { samples: self.sample_usage(spans.clone()).samples, ..self.step_usage(spans) })
        };
        parts.chunk_by(|one, other| one.branch == other.branch).map(usage).collect()
    }

    fn step_usage(&self, spans: impl Iterator<Item = Span> + Clone) -> Usage {
        let (mut usage, cursors) = (Usage::default(), &Cursors::default());
        let whole = spans.clone().reduce(|all, span| (all.0.min(span.0), all.1.max(span.1)));
        Times::with(2 * (self.trace.paths.count() + 1), |times| {
            for (periods, (start, end)) in self.periods.divide(whole.unwrap_or_default()) {
                for span in spans.clone() {
                    let index = |step: &Step| 2 * step.path.wrapping_add(1) + u32::from(step.is_waiting);
                    self.steps
                        .scan(cursors, (span.0.max(start), span.1.min(end)), |step, time| times.add(index(step), time));
                }
                for (index, time) in times.iter().filter(|&(_, time)| time > 0) {
                    let key = TimeKey { path: (index / 2).wrapping_sub(1), is_waiting: index % 2 == 1, periods };
                    *usage.times.entry(key).or_default() += time;
                }
                times.clear();
            }
        });
        usage
    }

    fn sample_usage(&self, spans: impl Iterator<Item = Span>) -> Usage {
        let (mut usage, cursors) = (Usage::default(), &Cursors::default());
        for &(Sample { length, context, path, .. }, worked) in spans.flat_map(|span| self.samples_in(cursors, span)) {
            let key = SampleKey { path, context, is_work: worked > 0 };
            usage.samples.entry(key).or_default().add(SampleTotal { count: 1, length, worked });
        }
        usage
    }

    /// Sums up all but the last of the steps and samples before `time`.
    pub fn retire(&mut self, time: i64) -> Retired {
        let (mut retired, is_last, kept) = (Retired::default(), time == ALWAYS.1, self.exact_steps);
        let cut = |count: usize, time_of: &dyn Fn(usize) -> i64| match count {
            _ if is_last => Some(self.trace.end),
            count => (count > 2 * kept).then(|| time_of(count - kept)),
        };
        let steps = cut(self.steps.0.partition_point(|step| step.time < time), &|nth| self.steps.0[nth].time);
        let samples = cut(self.samples.partition_point(|it| it.0.time < time), &|nth| self.samples[nth].0.time);
        let meetings = &if is_last || steps.or(samples).is_none() { vec![] } else { self.meetings.times() };
        if let Some(end) = steps {
            for span in self.old_steps.next_spans(end, meetings) {
                let usage = self.step_usage([span].into_iter());
                self.total.add(&usage);
                self.old_steps.push(span, usage, meetings);
            }
            let count = if is_last { self.steps.0.len() } else { self.steps.0.partition_point(|step| step.time < end) };
            let kept = self.steps.0.split_off(count);
            (retired.steps, retired.end) = (std::mem::replace(&mut self.steps.0, kept), end);
        }
        if let Some(end) = samples.map(|end| end + i64::from(is_last)) {
            for span in self.old_samples.next_spans(end, meetings) {
                let usage = self.sample_usage([span].into_iter());
                self.total.add(&usage);
                self.old_samples.push(span, usage, meetings);
            }
            let count = self.samples.partition_point(|(sample, _)| sample.time < end);
            retired.samples = self.samples.drain(..count).map(|(sample, _)| sample).collect();
        }
        retired
    }

    /// The sums over the selected time.
    pub fn finish(self) -> Usage {
        self.total
    }
}
