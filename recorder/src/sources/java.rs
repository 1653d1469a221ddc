//! Java's methods. The preloaded library is also a JVMTI agent, which records them: see `probes/preload/java.h`.

use super::{
    runtime::{Internals, write_language},
    source::Source,
};
use crate::{
    context::SessionContext,
    select::{Language, Pattern, Selection},
};
use rtrace_daemon::protocol::Opened;
use rtrace_probes::layout::{METHODS_VARIABLE, Runtime};
use std::{env, ffi::OsString, path::Path};

const LANGUAGE: Language = Language { title: "Java", is_in_process: true };
const OPTIONS: &str = "JAVA_TOOL_OPTIONS";
const MAX_ALTERNATIVES: usize = 256;

#[derive(Default)]
pub struct Java;

impl Source for Java {
    fn language(&self) -> Option<Language> {
        Some(LANGUAGE)
    }

    fn environment(&self, library: &Path, selection: &Selection) -> Vec<(String, OsString)> {
        let lines = |sign: char, patterns: &[Pattern]| -> Vec<String> {
            let own = patterns.iter().filter(|pattern| pattern.is_for_scripts());
            own.flat_map(|pattern| alternatives(&pattern.to_string())).map(|one| format!("{sign}{one}")).collect()
        };
        let methods = [lines('+', &selection.script_patterns), lines('-', &selection.exclude)].concat().join("\n");
        let options: Vec<_> =
            env::var_os(OPTIONS).into_iter().chain([format!("-agentpath:{}", library.display()).into()]).collect();
        vec![(OPTIONS.into(), options.join(" ".as_ref())), (METHODS_VARIABLE.to_string_lossy().into(), methods.into())]
    }

    fn begin(&mut self, context: SessionContext<'_>, _: Option<&Opened>) {
        write_language(context, Runtime::JAVA, LANGUAGE, &Internals::default());
        if !context.options.selection.script_patterns.is_empty() {
            let text =
                "the JVM does not compile the methods that -f has chosen, so their own loops are slower than untraced";
            context.spool.warn(text.into());
        }
    }
}

/// Expands `{a,b}`, because the agent matches with `fnmatch`, which has no braces.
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
