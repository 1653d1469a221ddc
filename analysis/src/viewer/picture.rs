//! What a block looks like from afar: its time is cut into equal buckets, and each has its largest keys with their
//! shares, or its least and greatest value.

use crate::trace::Span;

const BUCKETS: usize = 128;
const MAX_KEYS: usize = 4;
/// The share of a key that fills its bucket. A value has the share 0.
const FULL: f64 = 60.0;

/// The entries of all buckets in turn: each has its bucket, its share, and a key or the bits of a value.
#[derive(Default)]
pub struct Picture(Vec<(u8, u8, u32)>);

impl Picture {
    /// The buckets are counted from the previous entry's.
    pub fn columns(&self) -> [Vec<i64>; 3] {
        let steps =
            self.0.iter().scan(0, |previous, entry| Some((entry.0 - std::mem::replace(previous, entry.0)).into()));
        [steps.collect(), self.0.iter().map(|it| it.1.into()).collect(), self.0.iter().map(|it| it.2.into()).collect()]
    }
}

pub struct Painter {
    start: f64,
    buckets_per_nanosecond: f64,
    /// These two are by bucket, once anything has been added.
    keys: Vec<Vec<(u32, f64)>>,
    values: Vec<Option<(f32, f32)>>,
}

impl Painter {
    pub fn new((start, end): Span) -> Self {
        Self {
            start: start as f64,
            buckets_per_nanosecond: BUCKETS as f64 / (end - start).max(1) as f64,
            keys: vec![],
            values: vec![],
        }
    }

    /// The buckets that a span touches, each with the share of it that the span covers.
    #[inline]
    fn buckets(&self, (start, end): (f64, f64)) -> impl Iterator<Item = (usize, f64)> + use<> {
        let [start, end] = [start, end].map(|time| (time - self.start) * self.buckets_per_nanosecond);
        let touched = (start as usize).min(BUCKETS - 1)..(end as usize + 1).min(BUCKETS);
        touched.map(move |bucket| (bucket, end.min(bucket as f64 + 1.0) - start.max(bucket as f64)))
    }

    #[inline]
    pub fn add_key(&mut self, span: (f64, f64), key: u32, weight: f64) {
        self.keys.resize(BUCKETS, vec![]);
        for (bucket, share) in self.buckets(span).filter(|&(_, share)| share > 0.0) {
            match self.keys[bucket].iter_mut().find(|known| known.0 == key) {
                Some(known) => known.1 += weight * share,
                None => self.keys[bucket].push((key, weight * share)),
            }
        }
    }

    pub fn add_value(&mut self, span: (f64, f64), value: f32) {
        self.values.resize(BUCKETS, None);
        for (bucket, _) in self.buckets(span) {
            let (least, greatest) = self.values[bucket].unwrap_or((value, value));
            self.values[bucket] = Some((least.min(value), greatest.max(value)));
        }
    }

    pub fn add_picture(&mut self, (start, end): Span, picture: &Picture) {
        let time = |bucket: u8| start as f64 + (end - start) as f64 * f64::from(bucket) / BUCKETS as f64;
        for &(bucket, share, bits) in &picture.0 {
            match (share, (time(bucket), time(bucket + 1))) {
                (0, span) => self.add_value(span, f32::from_bits(bits)),
                (_, span) => self.add_key(span, bits, f64::from(share) / FULL),
            }
        }
    }

    pub fn finish(self) -> Picture {
        let mut entries = vec![];
        for (bucket, mut keys) in (0..).zip(self.keys) {
            let sum = |keys: &[(u32, f64)]| keys.iter().map(|key| key.1).sum::<f64>();
            let all = sum(&keys).min(1.0);
            keys.sort_unstable_by(|one, other| other.1.total_cmp(&one.1));
            keys.truncate(MAX_KEYS);
            let scale = FULL * all / sum(&keys);
            let shares = keys.iter().map(|&(key, share)| (bucket, (share * scale).round() as u8, key));
            entries.extend(shares.filter(|&(_, share, _)| share > 0));
        }
        for (bucket, (least, greatest)) in (0..).zip(self.values).filter_map(|(bucket, values)| Some((bucket, values?)))
        {
            entries.extend([least, greatest].map(|value| (bucket, 0, value.to_bits())));
        }
        Picture(entries)
    }
}
