//! A world of threads, with which tests run divided work without MPI.

use crate::world::{Transport, World};
use anyhow::{Context, Result};
use std::sync::mpsc::{Receiver, Sender, channel};

#[derive(Default)]
struct Channels {
    to: Vec<Sender<Vec<u8>>>,
    from: Vec<Receiver<Vec<u8>>>,
}

impl Transport for Channels {
    fn exchange(&self, parts: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        self.to.iter().zip(parts).try_for_each(|(to, part)| to.send(part))?;
        self.from.iter().map(|from| from.recv().context("a thread has left")).collect()
    }
}

/// Runs `work` on `size` threads, and returns their results in the order of their ranks.
pub fn on_threads<T: Send>(size: usize, work: impl Fn(&World) -> T + Sync) -> Vec<T> {
    let mut all: Vec<_> = (0..size).map(|_| Channels::default()).collect();
    for (from, to) in (0..size).flat_map(|from| (0..size).map(move |to| (from, to))) {
        let (sender, receiver) = channel();
        all[from].to.push(sender);
        all[to].from.push(receiver);
    }
    std::thread::scope(|scope| {
        let work = &work;
        let start = |(rank, own)| scope.spawn(move || work(&World { rank, size, transport: Some(Box::new(own)) }));
        let threads: Vec<_> = all.into_iter().enumerate().map(start).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}
