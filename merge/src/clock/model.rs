//! The conversion of each host's times to the common clock.

/// The greatest difference between the rates of two working clocks.
pub const MAX_DRIFT: f64 = 1e-3;
/// The least by which dates are taken to differ after an attach, when only the times show which calls belong together.
pub const ATTACHED_SKEW: u64 = 10_000_000;

/// Two or more of a host's times, ascending, each with its offset from the common clock. Offsets are interpolated
/// linearly between them, and extrapolated beyond the ends.
#[derive(Clone, Debug)]
pub struct Clock(pub Vec<(u64, i64)>);

impl Clock {
    /// Builds a clock from two pairs of a time and a date. If the wall clock was set in between, it says nothing about
    /// the drift, and the first offset is used throughout.
    pub fn from_dates(first: (u64, u64), last: (u64, u64)) -> Self {
        let [early, late] = [first, last].map(|(time, date)| date.wrapping_sub(time).cast_signed());
        let (start, length) = (first.0.min(u64::MAX / 2), last.0.saturating_sub(first.0).min(u64::MAX / 2));
        let is_steady = (late.abs_diff(early) as f64) < MAX_DRIFT * length as f64;
        Self(vec![(start, early), (start + length.max(1), if is_steady { late } else { early })])
    }

    /// Converts a host's time to the common clock, with the same arithmetic as libotf2.
    #[inline]
    pub fn global(&self, time: u64) -> u64 {
        let at = self.0[1..self.0.len() - 1].partition_point(|&(knot, _)| knot <= time);
        let [(start, offset), (end, next)] = [self.0[at], self.0[at + 1]];
        let slope = next.wrapping_sub(offset) as f64 / (end - start) as f64;
        let more = (slope * time.wrapping_sub(start).cast_signed() as f64).round_ties_even() as i64;
        time.wrapping_add_signed(offset.wrapping_add(more))
    }

    /// The inverse of `global`, for times close to the recording.
    pub(super) fn local(&self, global: u64) -> u64 {
        let closer = |time: u64| time.wrapping_add(global.wrapping_sub(self.global(time)));
        (0..5).fold(self.0[0].0, |time, _| closer(time))
    }
}

pub struct Clocks {
    /// One for each host. With a single host the list is empty, and times are not converted.
    pub all: Vec<Clock>,
    /// In nanoseconds, how far a host's clock may be from the first host's; `None` if no messages connect them.
    pub uncertainty: Option<u64>,
    /// The nanoseconds by which a message may still appear to arrive before it was sent.
    pub contradiction: u64,
}

impl Clocks {
    pub fn of(&self, host: usize) -> Option<&Clock> {
        self.all.get(host)
    }

    #[inline]
    pub fn global(&self, host: usize, time: u64) -> u64 {
        self.of(host).map_or(time, |clock| clock.global(time))
    }

    /// How much later than its receive a send from another host may appear to be.
    pub fn slack(&self) -> u64 {
        self.uncertainty.map_or(u64::MAX, |each| each.saturating_mul(2).saturating_add(self.contradiction))
    }
}
