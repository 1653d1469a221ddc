//! Writes a set of ranks as ranges.

/// More would not be read.
const MAX_RANGES: usize = 6;

/// Such as `0,3-127`. `numbers` is sorted.
pub fn ranges(numbers: &[u32]) -> String {
    let runs: Vec<_> = numbers.chunk_by(|one, next| one.checked_add(1) == Some(*next)).collect();
    let range = |run: &&[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let text = runs.iter().take(MAX_RANGES).map(range).collect::<Vec<_>>().join(",");
    if runs.len() > MAX_RANGES { format!("{text},... ({} in all)", numbers.len()) } else { text }
}

/// Such as "rank 2" or "ranks 0-1".
pub fn ranks(numbers: &[u32]) -> String {
    format!("{} {}", if numbers.len() == 1 { "rank" } else { "ranks" }, ranges(numbers))
}
