//! Packs as much of an index as fits into a page that is sent around as one file.

use super::{file::Index, page, track::Link};
use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, write::ZlibEncoder};
use serde::Deserialize;
use std::{collections::BTreeMap, io::Write};

/// This is 18 MB as text, which mail still accepts.
const MAX_PACKED_BYTES: usize = 13_500_000;
/// At each depth of the trees, the tracks that come first here get their blocks first. Counters come last.
const TRACKS: [&str; 13] = [
    "calls",
    "samples",
    "path",
    "idle",
    "ready",
    "submitted",
    "outliers",
    "tasks",
    "dependencies",
    "messages",
    "launches",
    "waits",
    "files",
];

/// The parts of the description that have the roots of tracks.
#[derive(Deserialize)]
struct Roots {
    tracks: BTreeMap<String, Link>,
    locations: Vec<LocationRoots>,
}

#[derive(Deserialize)]
struct LocationRoots {
    tracks: BTreeMap<String, Link>,
    counters: BTreeMap<u32, Link>,
}

impl Index {
    /// The page, and whether it has all of the index.
    pub fn page(&self) -> Result<(String, bool)> {
        let roots: Roots = serde_json::from_slice(&self.description)?;
        let mut budget = 3 * MAX_PACKED_BYTES;
        loop {
            let (packed, used, is_whole) = self.pack(&roots, budget)?;
            if packed.len() <= MAX_PACKED_BYTES || used == 0 {
                return Ok((page::with_data(&BASE64_STANDARD.encode(packed)), is_whole));
            }
            budget = (0.9 * used as f64 * MAX_PACKED_BYTES as f64 / packed.len() as f64) as usize;
        }
    }

    /// The data begins with a block whose columns are the blocks' offsets in the index, their lengths, and the length of
    /// the description. The description and the blocks follow.
    fn pack(&self, roots: &Roots, budget: usize) -> Result<(Vec<u8>, usize, bool)> {
        let all = || roots.locations.iter().map(|own| &own.tracks).chain([&roots.tracks]);
        let mut groups: Vec<Vec<Link>> =
            TRACKS.map(|name| all().filter_map(|tracks| tracks.get(name)).copied().collect()).into();
        groups.push(roots.locations.iter().flat_map(|own| own.counters.values()).copied().collect());
        let (mut offsets, mut lengths, mut bytes, mut is_whole) = (vec![], vec![], vec![], true);
        for depth in 0.. {
            for group in &mut groups {
                let (links, size) = (std::mem::take(group), |link: &Link| (link[4] + link[5]) as usize);
                // Below the roots, all locations keep the same detail.
                let fits = depth == 0 || bytes.len() + links.iter().map(size).sum::<usize>() <= budget;
                for link @ [.., offset, length, totals] in links {
                    let start = bytes.len();
                    if !fits || start + size(&link) > budget {
                        is_whole = false;
                        continue;
                    }
                    self.read(offset as u64, size(&link) as u32, &mut bytes)?;
                    offsets.push(offset);
                    lengths.push(length);
                    if totals > 0 {
                        offsets.push(offset + length);
                        lengths.push(totals);
                        let columns: Vec<Vec<i64>> = postcard::from_bytes(&bytes[start..])?;
                        group.extend((0..columns[0].len()).map(|nth| std::array::from_fn(|field| columns[field][nth])));
                    }
                }
            }
            if groups.iter().all(Vec::is_empty) {
                break;
            }
        }
        let header = postcard::to_stdvec(&[offsets, lengths, vec![self.description.len() as i64]][..])?;
        let mut packed = ZlibEncoder::new(vec![], Compression::new(4));
        [&header, &self.description, &bytes].into_iter().try_for_each(|part| packed.write_all(part))?;
        Ok((packed.finish()?, bytes.len(), is_whole))
    }
}
