//! The JVM. The preloaded library is also an agent for it: `probes/preload/java.h`.

use super::{Manner, Runtime};
use crate::select::{Pattern, Selection};
use rtrace_probes::layout::{self, METHODS_VARIABLE};
use std::{env, ffi::OsString, path::Path};

const OPTIONS: &str = "JAVA_TOOL_OPTIONS";
const MAX_ALTERNATIVES: usize = 256;

pub struct Java;

impl Runtime for Java {
    fn id(&self) -> layout::Runtime::Type {
        layout::Runtime::JAVA
    }

    fn name(&self) -> &'static str {
        "Java"
    }

    fn manner(&self) -> Manner {
        Manner::InProcess
    }

    fn environment(&self, library: &Path, selection: &Selection) -> Vec<(String, OsString)> {
        let lines = |sign: char, patterns: &[Pattern]| -> Vec<String> {
            let own = patterns.iter().filter(|pattern| pattern.is_for_scripts());
            own.flat_map(|pattern| alternatives(&pattern.to_string())).map(|one| format!("{sign}{one}")).collect()
        };
        let methods = [lines('+', &selection.scripted), lines('-', &selection.exclude)].concat().join("\n");
        let options: Vec<_> =
            env::var_os(OPTIONS).into_iter().chain([format!("-agentpath:{}", library.display()).into()]).collect();
        vec![(OPTIONS.into(), options.join(" ".as_ref())), (METHODS_VARIABLE.to_string_lossy().into(), methods.into())]
    }

    fn caveat(&self, selection: &Selection) -> Option<&'static str> {
        let text =
            "the JVM does not compile the methods that -f has chosen, so their own loops are slower than untraced";
        (!selection.scripted.is_empty()).then_some(text)
    }
}

/// The C library's patterns have no braces.
fn alternatives(pattern: &str) -> Vec<String> {
    let parts = pattern.split_once('{').and_then(|(start, rest)| Some((start, rest.split_once('}')?)));
    let Some((start, (choices, rest))) = parts else { return vec![pattern.into()] };
    let ends = alternatives(rest);
    choices
        .split(',')
        .flat_map(|choice| ends.iter().map(move |end| format!("{start}{choice}{end}")))
        .take(MAX_ALTERNATIVES)
        .collect()
}
