//! Binary search for callers that move through long sorted lists in small steps.

use std::cell::Cell;

const SLOTS: usize = 128;
const NEAR: usize = 12;

/// Remembers where the last search in each list ended, and starts the next one there. That avoids the cache misses of a
/// search over the whole list. Lists may share a slot, which costs only time.
pub struct Cursors([Cell<usize>; SLOTS]);

impl Default for Cursors {
    fn default() -> Self {
        Self([const { Cell::new(0) }; SLOTS])
    }
}

impl Cursors {
    /// Gives the same result as `slice::partition_point`.
    #[inline(always)]
    pub fn partition_point<T>(&self, list: &[T], is_before: impl Fn(&T) -> bool) -> usize {
        let cursor = &self.0[list.as_ptr().addr().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - SLOTS.ilog2())];
        let at = cursor.get().min(list.len());
        // Nearly always the answer is a few entries further on.
        if at == 0 || is_before(&list[at - 1]) {
            let near = &list[at..list.len().min(at + NEAR)];
            let ahead = near.iter().take_while(|entry| is_before(entry)).count();
            if ahead < NEAR {
                cursor.set(at + ahead);
                return at + ahead;
            }
        }
        Self::search(cursor, at, list, is_before)
    }

    #[inline(never)]
    fn search<T>(cursor: &Cell<usize>, at: usize, list: &[T], is_before: impl Fn(&T) -> bool) -> usize {
        let (mut low, mut high, mut step) = (at, at, 1);
        while list.get(high).is_some_and(&is_before) {
            (low, high, step) = (high + 1, (high + step).min(list.len()), 2 * step);
        }
        while low > 0 && !is_before(&list[low - 1]) {
            (low, high, step) = (low.saturating_sub(step), low - 1, 2 * step);
        }
        cursor.set(low + list[low..high].partition_point(is_before));
        cursor.get()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_result_does_not_depend_on_the_last_search() {
        let cursors = Cursors::default();
        let all: Vec<_> = (0..40).map(|nth| nth / 3).collect();
        for list in [&all[..], &all[..7], &[]] {
            for limit in (0..16).flat_map(|first| (0..16).flat_map(move |second| [first, second])) {
                let is_before = |&value: &i32| value < limit;
                assert_eq!(cursors.partition_point(list, is_before), list.partition_point(is_before));
            }
        }
    }
}
