//! `-v`, `-vv` and `RTRACE_LOG`.

use anyhow::{Context, Result};
use rtrace_daemon::log::{self, Filter};
use tracing::level_filters::LevelFilter;

/// The filter that the user has asked for, or `None` if logging is to stay off. `verbosity` is the number of `-v`. It
/// raises the level of all targets that `RTRACE_LOG` does not name.
pub fn requested_filter(verbosity: u8) -> Result<Option<Filter>> {
    let text = std::env::var_os(log::VARIABLE).unwrap_or_default();
    let filter = parse(&text.to_string_lossy()).with_context(|| {
        format!(
            "{}={text:?} is not a log filter; give a level (error, warn, info, debug or trace), or levels for parts of \
             rtrace, such as info,rtrace_recorder=trace",
            log::VARIABLE
        )
    })?;
    let level = match verbosity {
        0 => return Ok((!text.is_empty()).then_some(filter)),
        1 => LevelFilter::INFO,
        _ => LevelFilter::DEBUG,
    };
    let level = filter.default_level().map_or(level, |other| other.max(level));
    Ok(Some(filter.with_default(level)))
}

/// Any word is a valid target, so a misspelt level would turn on nothing. Only rtrace's own targets are accepted.
pub fn parse(text: &str) -> Option<Filter> {
    if text.is_empty() {
        return Some(Filter::new());
    }
    text.parse().ok().filter(|filter: &Filter| filter.iter().all(|(target, _)| target.starts_with("rtrace")))
}

/// Names this process in log lines, and turns logging on if there is a filter.
pub fn start(role: &str, filter: Option<Filter>) {
    log::set_role(role);
    filter.into_iter().for_each(log::install);
}

/// The daemon and its helpers always log: the audit log, and errors.
pub fn start_in_daemon(role: &str, filter: Option<Filter>) {
    let filter = filter.unwrap_or_default();
    let level = filter.default_level().map_or(LevelFilter::ERROR, |level| level.max(LevelFilter::ERROR));
    start(role, Some(filter.with_default(level)));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_names_levels_and_rtraces_own_targets() {
        for text in ["", "debug", "off", "rtrace_recorder=trace", "info,rtrace_daemon::session=debug", "rtrace_merge"] {
            let filter = parse(text).unwrap();
            assert_eq!(parse(&filter.to_string()), Some(filter), "{text}");
        }
        assert!(["debgu", "rtrace=loud", "recorder=debug", "rtrace=a=b"].iter().all(|text| parse(text).is_none()));
    }
}
