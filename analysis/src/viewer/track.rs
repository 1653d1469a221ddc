//! Builds a track's tree while its records come in. `page/blocks.js` reads it.
//!
//! A block is a list of columns of integers. A leaf has a column for each field of its records; a start counts from the
//! previous end, and an end from its start. Any other block has a column for each field of its children's [`Link`]s, and
//! then its picture. Its totals follow it as a block of their own.

use super::{
    file::Blocks,
    picture::{Painter, Picture},
};
use crate::trace::Span;
use anyhow::Result;
use rustc_hash::FxHashMap;

const LEAF_RECORDS: usize = 256;
const CHILDREN: usize = 4;

/// A block's start and end in time, the least level of its records, its offset and length in the file, and the length of
/// its totals, which is 0 for a leaf.
pub type Link = [i64; 6];

/// Every record begins with a start and an end. The shape says what the other fields mean for pictures and totals.
#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// Twice a key, plus 1 if the record counts as a visit. A fourth field is the level, which leaves omit. The totals are
    /// the time and the visits, by key.
    Spans,
    /// The high and the low half of a number's bits.
    Values,
    /// 1 for a send, the other process, and the bytes. The totals are the sends' bytes and number, by process.
    Messages,
    Plain,
}

type Totals = FxHashMap<i64, [i64; 2]>;

pub struct Track<const FIELDS: usize> {
    shape: Shape,
    records: Vec<[i64; FIELDS]>,
    /// From the bottom up: the blocks that have no parent yet, and their totals together.
    levels: Vec<(Vec<(Link, Picture)>, Totals)>,
}

impl<const FIELDS: usize> Track<FIELDS> {
    pub fn new(shape: Shape) -> Self {
        Self { shape, records: vec![], levels: vec![] }
    }

    /// Records should come roughly in the order of their starts.
    #[inline]
    pub fn add(&mut self, blocks: &Blocks<'_>, record: [i64; FIELDS]) -> Result<()> {
        self.records.push(record);
        if self.records.len() < CHILDREN * LEAF_RECORDS { Ok(()) } else { self.write_records(blocks) }
    }

    /// Returns the root, unless there are no records.
    pub fn finish(mut self, blocks: &Blocks<'_>) -> Result<Option<Link>> {
        if self.levels.is_empty() && self.records.len() <= LEAF_RECORDS {
            return Ok(self.write_leaves(blocks)?.pop());
        }
        if !self.records.is_empty() {
            self.write_records(blocks)?;
        }
        let mut level = 0;
        while level + 1 < self.levels.len() || self.levels[level].0.len() > 1 {
            if !self.levels[level].0.is_empty() {
                self.write_level(blocks, level)?;
            }
            level += 1;
        }
        Ok(self.levels[level].0.pop().map(|(link, _)| link))
    }

    fn write_leaves(&mut self, blocks: &Blocks<'_>) -> Result<Vec<Link>> {
        self.records.sort_by_key(|record| record[0]);
        let stored = if self.shape == Shape::Spans { 3 } else { FIELDS };
        let write = |records: &[[i64; FIELDS]]| {
            let mut columns: Vec<Vec<i64>> =
                (0..stored).map(|field| records.iter().map(|it| it[field]).collect()).collect();
            let mut previous = records[0][0];
            for (nth, record) in records.iter().enumerate() {
                (columns[0][nth], columns[1][nth], previous) = (record[0] - previous, record[1] - record[0], record[1]);
            }
            let end = records.iter().map(|record| record[1]).max().unwrap_or(0);
            let least = records.iter().filter_map(|record| record.get(stored).copied()).min().unwrap_or(0);
            let bytes = postcard::to_stdvec(&columns)?;
            Ok([records[0][0], end, least, blocks.append(&bytes)?, bytes.len() as i64, 0])
        };
        self.records.chunks(LEAF_RECORDS).map(write).collect()
    }

    #[cold]
    fn write_records(&mut self, blocks: &Blocks<'_>) -> Result<()> {
        let leaves = self.write_leaves(blocks)?;
        let (mut painter, mut totals) = (Painter::new(span_of(&leaves)), Totals::default());
        for record in self.records.drain(..) {
            match (self.shape, &record[..]) {
                (Shape::Spans, &[start, end, value, ..]) => {
                    add(&mut totals, value >> 1, [end - start, value & 1]);
                    painter.add_key((start as f64, end as f64), (value >> 1) as u32, 1.0);
                }
                (Shape::Values, &[start, end, high, low]) => {
                    painter.add_value(
                        (start as f64, end as f64),
                        f64::from_bits((high << 32 | low).cast_unsigned()) as f32,
                    );
                }
                (Shape::Messages, &[_, _, 1, process, bytes, ..]) => add(&mut totals, process, [bytes, 1]),
                _ => {}
            }
        }
        self.write_parent(blocks, 0, &leaves, painter.finish(), totals)
    }

    fn write_level(&mut self, blocks: &Blocks<'_>, level: usize) -> Result<()> {
        let (children, totals) = std::mem::take(&mut self.levels[level]);
        let links: Vec<_> = children.iter().map(|(link, _)| *link).collect();
        let mut painter = Painter::new(span_of(&links));
        children.iter().for_each(|(link, picture)| painter.add_picture((link[0], link[1]), picture));
        self.write_parent(blocks, level + 1, &links, painter.finish(), totals)
    }

    fn write_parent(
        &mut self,
        blocks: &Blocks<'_>,
        level: usize,
        links: &[Link],
        picture: Picture,
        totals: Totals,
    ) -> Result<()> {
        let fields = (0..6).map(|field| links.iter().map(|link| link[field]).collect());
        let mut bytes = postcard::to_stdvec(&fields.chain(picture.columns()).collect::<Vec<Vec<i64>>>())?;
        let (length, (start, end)) = (bytes.len() as i64, span_of(links));
        let sums: (Vec<i64>, Vec<i64>, Vec<i64>) =
            totals.iter().map(|(&key, &[sum, count])| (key, sum, count)).collect();
        bytes = postcard::to_extend(&[sums.0, sums.1, sums.2][..], bytes)?;
        let least = links.iter().map(|link| link[2]).min().unwrap_or(0);
        let link = [start, end, least, blocks.append(&bytes)?, length, bytes.len() as i64 - length];

        self.levels.resize_with(self.levels.len().max(level + 1), Default::default);
        let (siblings, all) = &mut self.levels[level];
        siblings.push((link, picture));
        totals.into_iter().for_each(|(key, sums)| add(all, key, sums));
        if siblings.len() < CHILDREN { Ok(()) } else { self.write_level(blocks, level) }
    }
}

#[inline]
fn add(totals: &mut Totals, key: i64, [sum, count]: [i64; 2]) {
    let known = totals.entry(key).or_default();
    *known = [known[0].saturating_add(sum), known[1] + count];
}

fn span_of(links: &[Link]) -> Span {
    links
        .iter()
        .map(|link| (link[0], link[1]))
        .reduce(|all, one| (all.0.min(one.0), all.1.max(one.1)))
        .unwrap_or_default()
}

/// A track of `Shape::Values`, in which a value lasts until the next one.
pub struct Series {
    track: Track<4>,
    last: Option<(i64, f64)>,
}

impl Series {
    pub fn new() -> Self {
        Self { track: Track::new(Shape::Values), last: None }
    }

    pub fn add(&mut self, blocks: &Blocks<'_>, time: i64, value: f64) -> Result<()> {
        let Some((start, previous)) = self.last.replace((time, value)) else { return Ok(()) };
        let bits = previous.to_bits();
        self.track.add(blocks, [start, time.max(start), (bits >> 32).cast_signed(), (bits as u32).into()])
    }

    pub fn finish(mut self, blocks: &Blocks<'_>, end: i64) -> Result<Option<Link>> {
        self.add(blocks, end, 0.0)?;
        self.track.finish(blocks)
    }
}
