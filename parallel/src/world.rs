//! The processes that share one piece of work, and the collective operations among them.

use anyhow::{Context, Result, anyhow};
use serde::{Serialize, de::DeserializeOwned};

pub trait Transport {
    /// Sends `parts[n]` to process `n`, and returns what each process has sent to this one.
    fn exchange(&self, parts: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>>;
}

/// All processes must call the same methods in the same order. The first one is the root.
pub struct World {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    pub(crate) transport: Option<Box<dyn Transport>>,
}

impl World {
    pub const fn alone() -> Self {
        Self { rank: 0, size: 1, transport: None }
    }

    pub fn rank(&self) -> usize {
        self.rank
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn is_root(&self) -> bool {
        self.rank == 0
    }

    /// Divides items into consecutive runs of about equal weight, and returns the process that gets each item.
    pub fn divide(&self, weights: impl Iterator<Item = u64> + Clone) -> Vec<usize> {
        let weights = weights.map(|weight| u128::from(weight) + 1);
        let (total, mut before) = (weights.clone().sum::<u128>(), 0);
        let owner = |weight: u128| {
            before += weight;
            ((before - weight.div_ceil(2)) * self.size as u128 / total) as usize
        };
        weights.map(owner).collect()
    }

    /// Sends each item to the process that it is paired with. Returns the items for this one, ordered by their senders.
    pub fn route<T: Serialize + DeserializeOwned>(&self, items: impl Iterator<Item = (usize, T)>) -> Result<Vec<T>> {
        let Some(transport) = &self.transport else { return Ok(items.map(|(_, item)| item).collect()) };
        let (mut parts, mut own) = (vec![vec![]; self.size], vec![]);
        for (to, item) in items {
            match to == self.rank {
                true => own.push(item),
                false => parts[to] = postcard::to_extend(&item, std::mem::take(&mut parts[to]))?,
            }
        }
        let mut all = vec![];
        for (from, part) in transport.exchange(parts)?.into_iter().enumerate() {
            if from == self.rank {
                all.append(&mut own);
            }
            let mut rest = &part[..];
            while !rest.is_empty() {
                let (item, later) = postcard::take_from_bytes(rest).context(OTHER_VERSION)?;
                all.push(item);
                rest = later;
            }
        }
        Ok(all)
    }

    /// Returns all processes' items at the root, and none elsewhere.
    pub fn gather<T: Serialize + DeserializeOwned>(&self, items: impl IntoIterator<Item = T>) -> Result<Vec<T>> {
        self.route(items.into_iter().map(|item| (0, item)))
    }

    /// Returns all processes' items everywhere, ordered by their senders. Each process decodes its own items too, so that
    /// hash tables iterate in the same order in all of them.
    pub fn share<T: Serialize + DeserializeOwned>(&self, own: Vec<T>) -> Result<Vec<T>> {
        let Some(transport) = &self.transport else { return Ok(own) };
        let mut all = vec![];
        for part in transport.exchange(vec![postcard::to_stdvec(&own)?; self.size])? {
            all.extend(postcard::from_bytes::<Vec<T>>(&part).context(OTHER_VERSION)?);
        }
        Ok(all)
    }

    /// Calls `make` at the root only, and returns its result everywhere.
    pub fn broadcast<T: Serialize + DeserializeOwned>(&self, make: impl FnOnce() -> T) -> Result<T> {
        self.share(self.is_root().then(make).into_iter().collect())?.pop().context(OTHER_VERSION)
    }

    /// Fails everywhere if `outcome` is an error anywhere, so that no process waits for one that has given up.
    pub fn agree<T>(&self, outcome: Result<T>) -> Result<T> {
        let errors = self.share(outcome.as_ref().err().map(|error| format!("{error:#}")).into_iter().collect())?;
        match (outcome, errors.into_iter().next()) {
            (Ok(_), Some(error)) => Err(anyhow!(error)),
            (outcome, _) => outcome,
        }
    }
}

const OTHER_VERSION: &str = "cannot read another process's results; all hosts must have the same version of rtrace";

#[cfg(test)]
mod tests {
    use crate::on_threads;
    use anyhow::anyhow;

    #[test]
    fn items_arrive_in_the_order_of_their_senders() {
        let routed = on_threads(3, |world| world.route((0..4).map(|nth| (nth % 2, (world.rank(), nth)))).unwrap());
        assert_eq!(routed[1], [(0, 1), (0, 3), (1, 1), (1, 3), (2, 1), (2, 3)]);
        assert!(routed[2].is_empty());
        assert_eq!(on_threads(2, |world| world.share(vec![world.rank(); 2]).unwrap()), [[0, 0, 1, 1]; 2]);
    }

    #[test]
    fn one_error_fails_all() {
        let agreed = on_threads(2, |world| world.agree(if world.is_root() { Ok(()) } else { Err(anyhow!("no")) }));
        assert!(agreed.iter().all(|outcome| outcome.as_ref().is_err_and(|error| error.to_string() == "no")));
    }

    #[test]
    fn work_is_divided_by_weight() {
        assert_eq!(on_threads(2, |world| world.divide([90, 30, 30, 30].into_iter()))[0], [0, 1, 1, 1]);
        assert_eq!(on_threads(4, |world| world.divide([0, 0, 0, 0].into_iter()))[0], [0, 1, 2, 3]);
    }
}
