//! Nanoseconds by a dense index, in a table that is cheap to clear however large it is.

use std::cell::Cell;

thread_local! {
    static SPARE: Cell<Times> = Cell::default();
}

#[derive(Default)]
pub struct Times {
    /// `None` for an index that is not in `used`.
    values: Vec<Option<i64>>,
    used: Vec<u32>,
}

impl Times {
    /// Lends out an empty table for the indices below `count`.
    pub fn with<T>(count: usize, work: impl FnOnce(&mut Self) -> T) -> T {
        let mut times = SPARE.take();
        times.values.resize(count.max(times.values.len()), None);
        let result = work(&mut times);
        times.clear();
        SPARE.set(times);
        result
    }

    #[inline]
    pub fn add(&mut self, index: u32, time: i64) {
        let value = &mut self.values[index as usize];
        if value.is_none() {
            self.used.push(index);
        }
        *value = Some(value.unwrap_or(0).wrapping_add(time));
    }

    #[inline]
    pub fn get(&self, index: u32) -> i64 {
        self.values[index as usize].unwrap_or(0)
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (u32, i64)> {
        self.used.iter().map(|&index| (index, self.get(index)))
    }

    #[inline]
    pub fn clear(&mut self) {
        self.used.drain(..).for_each(|index| self.values[index as usize] = None);
    }
}
