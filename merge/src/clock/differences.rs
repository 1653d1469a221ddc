//! Finds a number for each host, given limits to their differences.

/// The number of `high` is at most `most` above that of `low`.
#[derive(Clone, Copy)]
pub struct Limit {
    pub high: usize,
    pub low: usize,
    pub most: f64,
}

pub struct Solution {
    pub values: Vec<f64>,
    /// How far a value could be moved, with the first host's kept. It may be infinite.
    pub play: f64,
    /// What had to be added to each limit, for all to hold together.
    pub easing: f64,
}

/// The highest values, none above those given, for which the limits hold. With `is_mirrored`, all signs are reversed.
fn lower(mut values: Vec<f64>, limits: &[Limit], easing: f64, is_mirrored: bool) -> Option<Vec<f64>> {
    for _ in 0..=values.len() {
        let mut has_changed = false;
        for &Limit { high, low, most } in limits {
            let (high, low) = if is_mirrored { (low, high) } else { (high, low) };
            has_changed |= values[low] + most + easing < values[high];
            values[high] = values[high].min(values[low] + most + easing);
        }
        if !has_changed {
            return Some(values);
        }
    }
    None
}

/// A host keeps its value from `before` if that is possible, and else gets the middle of what is. Limits that
/// contradict each other are eased, by `grain` at first.
pub fn solve(before: &[f64], limits: &[Limit], grain: f64) -> Solution {
    let attempt = |easing: f64| {
        let both_ways = |values: &[f64], mirrored: &[f64]| {
            let (highest, lowest) =
                (lower(values.into(), limits, easing, false)?, lower(mirrored.into(), limits, easing, true)?);
            Some(highest.into_iter().zip(lowest).map(|(high, low)| (-low, high)).collect::<Vec<_>>())
        };
        let pinned = |first: f64| [vec![first], vec![f64::INFINITY; before.len() - 1]].concat();
        let ranges = both_ways(&pinned(before[0]), &pinned(-before[0]))?;
        let wish = |(&value, &(low, high)): (&f64, &(f64, f64))| match (low + high) / 2.0 {
            middle if middle.is_finite() && !(low..=high).contains(&value) => middle,
            _ => value.max(low).min(high),
        };
        let (wishes, mirrored): (Vec<_>, Vec<_>) =
            before.iter().zip(&ranges).map(wish).map(|value| (value, -value)).unzip();
        // The limits hold above and below the wishes, and so in between.
        let values: Vec<_> =
            both_ways(&wishes, &mirrored)?.into_iter().map(|(one, other)| (one + other) / 2.0).collect();
        let play =
            values.iter().zip(ranges).map(|(value, (low, high))| (value - low).max(high - value)).fold(0.0, f64::max);
        Some(Solution { values, play, easing })
    };
    let mut easings = [0.0].into_iter().chain((0..128).map(|power| grain * 2f64.powi(power)));
    easings.find_map(attempt).unwrap_or_else(|| Solution {
        values: before.into(),
        play: f64::INFINITY,
        easing: f64::INFINITY,
    })
}
