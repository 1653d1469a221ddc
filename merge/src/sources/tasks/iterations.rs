//! Follows the iterations that a process has announced to its task runtime.

/// The iterations that have begun and not ended, outermost first, each with its thread.
#[derive(Default)]
pub struct Iterations(Vec<(usize, u64)>);

impl Iterations {
    pub fn begin(&mut self, thread: usize, number: u64) {
        self.0.push((thread, number));
    }

    pub fn end(&mut self, thread: usize) {
        match self.0.iter().rposition(|&(other, _)| other == thread) {
            Some(own) => _ = self.0.remove(own),
            None => _ = self.0.pop(),
        }
    }

    /// The thread's own outermost iteration. A thread that has none, such as a worker in a callback, takes that of
    /// another thread, unless there is a choice.
    pub fn outermost(&self, thread: usize) -> Option<u64> {
        let first = self.0.first().filter(|first| self.0.iter().all(|other| other.0 == first.0));
        self.0.iter().find(|&&(other, _)| other == thread).or(first).map(|&(_, number)| number)
    }
}

#[cfg(test)]
mod tests {
    use super::Iterations;

    #[test]
    fn a_thread_has_its_own_iteration_or_the_only_one() {
        let mut iterations = Iterations::default();
        let of_threads = |iterations: &Iterations| [0, 1, 2].map(|thread| iterations.outermost(thread));
        iterations.begin(0, 5);
        iterations.begin(0, 6);
        assert_eq!(of_threads(&iterations), [Some(5); 3]);
        iterations.begin(1, 7);
        assert_eq!(of_threads(&iterations), [Some(5), Some(7), None]);
        iterations.end(0);
        iterations.end(0);
        assert_eq!(of_threads(&iterations), [Some(7); 3]);
        iterations.end(2);
        assert_eq!(of_threads(&iterations), [None; 3]);
    }
}
