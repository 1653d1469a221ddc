//! Solves a system of difference constraints, with one value for each host, as a shortest-path problem.

/// The constraint `values[high] - values[low] <= most`.
#[derive(Clone, Copy)]
pub struct Limit {
    pub high: usize,
    pub low: usize,
    pub most: f64,
}

pub struct Solution {
    pub values: Vec<f64>,
    /// How far any value could move while the first host's stays fixed. It may be infinite.
    pub freedom: f64,
    /// What had to be added to each limit to make the system solvable.
    pub relaxation: f64,
}

/// The highest solution with no value above those given (Bellman-Ford). `is_mirrored` reverses all signs.
fn lower(mut values: Vec<f64>, limits: &[Limit], relaxation: f64, is_mirrored: bool) -> Option<Vec<f64>> {
    for _ in 0..=values.len() {
        let mut has_changed = false;
        for &Limit { high, low, most } in limits {
            let (high, low) = if is_mirrored { (low, high) } else { (high, low) };
            has_changed |= values[low] + most + relaxation < values[high];
            values[high] = values[high].min(values[low] + most + relaxation);
        }
        if !has_changed {
            return Some(values);
        }
    }
    None
}

/// A host keeps its value from `before` if that is feasible, and otherwise gets the middle of its feasible range.
/// Contradictory limits are relaxed by `step`, and then by doubling amounts.
pub fn solve(before: &[f64], limits: &[Limit], step: f64) -> Solution {
    let attempt = |relaxation: f64| {
        let both_ways = |values: &[f64], mirrored: &[f64]| {
            let (highest, lowest) =
                (lower(values.into(), limits, relaxation, false)?, lower(mirrored.into(), limits, relaxation, true)?);
            Some(highest.into_iter().zip(lowest).map(|(high, low)| (-low, high)).collect::<Vec<_>>())
        };
        let pinned = |first: f64| [vec![first], vec![f64::INFINITY; before.len() - 1]].concat();
        let ranges = both_ways(&pinned(before[0]), &pinned(-before[0]))?;
        let preferred = |(&value, &(low, high)): (&f64, &(f64, f64))| match (low + high) / 2.0 {
            middle if middle.is_finite() && !(low..=high).contains(&value) => middle,
            _ => value.max(low).min(high),
        };
        let (preferences, mirrored): (Vec<_>, Vec<_>) =
            before.iter().zip(&ranges).map(preferred).map(|value| (value, -value)).unzip();
        // There is a solution above the preferred values and one below, so their mean is a solution too.
        let values: Vec<_> =
            both_ways(&preferences, &mirrored)?.into_iter().map(|(one, other)| (one + other) / 2.0).collect();
        let freedom =
            values.iter().zip(ranges).map(|(value, (low, high))| (value - low).max(high - value)).fold(0.0, f64::max);
        Some(Solution { values, freedom, relaxation })
    };
    let mut relaxations = [0.0].into_iter().chain((0..128).map(|power| step * 2f64.powi(power)));
    relaxations.find_map(attempt).unwrap_or_else(|| Solution {
        values: before.into(),
        freedom: f64::INFINITY,
        relaxation: f64::INFINITY,
    })
}
