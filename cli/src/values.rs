//! Parsers for the values of options.

use bytesize::ByteSize;
use rtrace_recorder::{Extent, Metric};
use std::{ops::RangeInclusive, time::Duration};

/// What an option with an optional value gets when it is given without one.
pub const DEFAULT: &str = "default";

#[derive(Clone)]
pub struct Metrics(pub Vec<Metric>);

#[derive(Clone)]
pub struct Ranks(pub Vec<RangeInclusive<u32>>);

pub fn ranks(list: &str) -> Result<Ranks, String> {
    let range = |text: &str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.trim().parse().ok()?..=last.trim().parse().ok()?).filter(|range| !range.is_empty())
    };
    list.split(',')
        .map(range)
        .collect::<Option<_>>()
        .map(Ranks)
        .ok_or("it must be a list of ranks, such as 0,8-15".into())
}

/// A number without a unit means seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds
        .or_else(|| humantime::parse_duration(text).ok())
        .ok_or("it must be a time, such as 500ms, 5s or 2min".into())
}

pub fn spool_size(text: &str) -> Result<u64, String> {
    let bytes = text.parse::<ByteSize>().ok().map(|size| size.as_u64()).filter(|&bytes| bytes >= 500_000);
    bytes.ok_or("it must be a size of 500K or more, such as 2G".into())
}

/// "5m" is a time, and "5M" a size.
pub fn extent(text: &str) -> Result<Extent, String> {
    let extent = match text.ends_with(['K', 'M', 'G', 'T', 'B', 'k', 'g', 'b']) {
        true => text
            .parse::<ByteSize>()
            .ok()
            .filter(|&size| size >= ByteSize::mb(2))
            .map(|size| Extent::Bytes(size.as_u64())),
        false => duration(text).ok().filter(|time| time.as_secs() > 0).map(Extent::Time),
    };
    extent.ok_or("it must be a time of 1s or more, such as 60s or 5min, or a size of 2M or more, such as 500M".into())
}

pub fn metrics_help() -> String {
    let defaults = "cpu-time,page-faults,context-switches,cycles,instructions";
    format!("Record metrics; {} [default: {defaults}]", Metric::choices())
}

pub fn metrics(list: &str) -> Result<Metrics, String> {
    let names = list.split(',').map(str::trim).filter(|_| list != DEFAULT);
    names
        .map(str::parse)
        .collect::<Result<_, _>>()
        .map(Metrics)
        .map_err(|known| format!("{known}; `--` goes before the command"))
}

/// A percentage, as a fraction. A number below 1 needs the percent sign, since 0.05 could be meant as 5%.
pub fn share(text: &str) -> Result<f64, String> {
    let (number, least) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 0.01));
    match number.trim().parse::<f64>() {
        Ok(percent) if (least..=100.0).contains(&percent) => Ok(percent / 100.0),
        _ => Err("it must be from 0.01% to 100%, such as 5%".into()),
    }
}

/// The kernel wants a power of two, so this takes the nearest: "64M" then means 64 MiB.
pub fn buffer_size(text: &str) -> Result<u32, String> {
    let bytes = text.parse::<ByteSize>().map_err(|_| "it must be a size, such as 64M")?.as_u64();
    match (bytes as f64).log2().round() {
        exponent @ 12.0..=30.0 => Ok(1 << exponent as u32),
        _ => Err("it must be between 4K and 1G".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_budget_is_a_percentage() {
        assert_eq!(["5%", "5", "0.5 %"].map(share), [0.05, 0.05, 0.005].map(Ok));
        assert!(["0.05", "0%", "101%", "NaN%", "some"].iter().all(|text| share(text).is_err()));
    }

    #[test]
    fn the_last_part_is_a_time_or_a_size() {
        assert!(
            ["5m", "300", "5min"]
                .iter()
                .all(|text| matches!(extent(text), Ok(Extent::Time(time)) if time.as_secs() == 300))
        );
        assert!(["5M", "5MB", "5000k"].iter().all(|text| matches!(extent(text), Ok(Extent::Bytes(5_000_000)))));
        assert!(["0", "10ms", "1K", "-1", "some"].iter().all(|text| extent(text).is_err()));
    }

    #[test]
    fn buffer_sizes_become_powers_of_two() {
        assert_eq!(
            ["4K", "4096", "64M", "64MiB", "1G"].map(buffer_size),
            [12, 12, 26, 26, 30].map(|power| Ok(1 << power))
        );
        assert!(["0", "1K", "4G", "lots"].iter().all(|text| buffer_size(text).is_err()));
    }
}
