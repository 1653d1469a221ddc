//! Converts and formats times and shares.

pub fn seconds(nanoseconds: i64) -> f64 {
    nanoseconds as f64 / 1e9
}

/// `part / whole`, or 0 if `whole` is not positive.
pub fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

pub fn longest_first<T>(all: &mut [T], seconds: impl Fn(&T) -> f64) {
    all.sort_by(|one, other| seconds(other).total_cmp(&seconds(one)));
}

/// Formats a time with at most three significant digits and a fitting unit.
pub fn duration(seconds: f64) -> String {
    let (value, unit) = match seconds {
        0.0 | 0.1.. => (seconds, "s"),
        1e-3.. => (seconds * 1e3, "ms"),
        1e-6.. => (seconds * 1e6, "µs"),
        _ => (seconds * 1e9, "ns"),
    };
    format!(
        "{value:.*} {unit}",
        if value >= 99.95 || value == 0.0 {
            0
        } else if value >= 0.995 {
            1
        } else {
            2
        }
    )
}

/// The key whose weights have the largest sum, with that sum. Of equal ones, the first is taken.
pub fn heaviest<T: Eq + std::hash::Hash>(weights: impl Iterator<Item = (T, i64)>) -> Option<(T, i64)> {
    let mut sums = indexmap::IndexMap::<T, i64>::new();
    for (key, weight) in weights {
        let sum = sums.entry(key).or_default();
        *sum = sum.saturating_add(weight);
    }
    sums.into_iter().rev().max_by_key(|&(_, weight)| weight)
}
