//! The sources of events. Each is one module, with one type that implements `Source` and `Default`.
//!
//! To add a source, write its module and add a line to `register!` below.

mod runtime;
mod set;
mod source;

pub use set::Sources;

use crate::{
    options::{Metric, Options},
    select::{Language, Selection},
};
use source::Source;
use std::{ffi::OsString, path::Path, str::FromStr};

macro_rules! register {
    ($($module:ident :: $source:ident,)*) => {
        $(mod $module;)*

        fn all() -> Sources {
            Sources::new(vec![$(Box::<$module::$source>::default() as Box<dyn Source>),*])
        }
    };
}

// The sources are called in this order.
register! {
    mpi::Mpi,
    functions::Functions,
    annotations::Annotations,
    openmp::OpenMp,
    r::R,
    python::Python,
    java::Java,
    starpu::StarPu,
    ghc::Ghc,
    scheduler::Scheduler,
    system_calls::SystemCalls,
    hdf5::Hdf5,
    counters::Counters,
    rss::Rss,
    samples::Samples,
}

/// New instances of the sources that the options ask for.
pub fn enabled(options: &Options) -> Sources {
    all().enabled(options)
}

/// The environment variables that the sources need in a job that preloads `library`.
pub fn environment(library: &Path, selection: &Selection) -> Vec<(String, OsString)> {
    all().environment(library, selection)
}

impl FromStr for Language {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let languages = all().languages();
        languages.iter().copied().find(|language| language.title.eq_ignore_ascii_case(name.trim())).ok_or_else(|| {
            let names: Vec<_> = languages.iter().map(|language| language.name()).collect();
            format!("the languages are {}; StarPU and GHC need no option", names.join(", "))
        })
    }
}

impl Metric {
    /// A sentence that lists every name that `--metrics` accepts.
    pub fn choices() -> String {
        let names: Vec<_> = rtrace_daemon::Metric::names().chain(all().metrics()).collect();
        format!("the metrics are {}", names.join(", "))
    }
}

impl FromStr for Metric {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let is_counter = name.parse::<rtrace_daemon::Metric>().is_ok();
        let is_known = is_counter || all().metrics().contains(&name);
        is_known.then(|| Self { name: name.into(), is_counter }).ok_or_else(Self::choices)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rtrace_daemon::protocol::Opening;

    fn with_metrics(names: &[&str]) -> Options {
        Options { metrics: Some(names.iter().map(|name| name.parse().unwrap()).collect()), ..Options::default() }
    }

    fn counters(options: &Options) -> Option<Vec<String>> {
        let mut opening = Opening::default();
        enabled(options).configure_probes(options, &mut opening);
        opening.metrics
    }

    #[test]
    fn a_bare_metrics_option_asks_for_the_default_counters() {
        assert_eq!(counters(&Options::default()), None);
        assert_eq!(counters(&with_metrics(&[])), Some(vec![]));
        assert_eq!(enabled(&with_metrics(&[])).option_needing_ebpf(&with_metrics(&[])), Some("--metrics"));
    }

    #[test]
    fn a_sampled_metric_needs_neither_ebpf_nor_counters() {
        for name in all().metrics() {
            let alone = with_metrics(&[name]);
            assert_eq!((counters(&alone), enabled(&alone).option_needing_ebpf(&alone)), (None, None));
            assert_eq!(counters(&with_metrics(&[name, "cpu-time"])), Some(vec!["cpu-time".into()]));
            assert!(Metric::choices().contains(name));
        }
    }

    #[test]
    fn an_unknown_name_gets_the_list_of_known_ones() {
        assert!("heat".parse::<Metric>().unwrap_err().starts_with("the metrics are cpu-time, "));
        assert!("ghc".parse::<Language>().unwrap_err().starts_with("the languages are r, python, java;"));
    }

    #[test]
    fn only_the_languages_that_are_asked_for_change_the_environment() {
        let names = |languages: &[&str]| {
            let mut selection = Selection::default();
            selection.add_runtimes(&languages.iter().map(|name| name.parse().unwrap()).collect::<Vec<_>>());
            environment("/lib.so".as_ref(), &selection).into_iter().map(|(name, _)| name).collect::<Vec<_>>()
        };
        assert!(names(&["r"]).is_empty());
        assert_eq!(names(&["Python"]).len(), 1);
        assert!(names(&["java"]).contains(&"JAVA_TOOL_OPTIONS".into()));
    }
}
