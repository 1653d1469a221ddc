//! The patterns of `-f`, `-x` and `--usdt`.

use super::origin::Origin;
use globset::{GlobBuilder, GlobMatcher};
use rtrace_binary::Names;
use std::{fmt, path::Path, str::FromStr};

const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];
const MAX_BYTES: usize = 4096;

fn glob(text: &str, ignores_case: bool) -> Result<GlobMatcher, String> {
    if text.is_empty() || text.len() > MAX_BYTES {
        return Err(format!("a pattern must have from 1 to {MAX_BYTES} bytes"));
    }
    // `operator[]` is a name, not an empty character class.
    let glob = GlobBuilder::new(&text.replace("[]", r"\[\]")).case_insensitive(ignores_case).build();
    glob.map(|glob| glob.compile_matcher())
        .map_err(|error| format!("{}; a backslash makes the next character plain", error.kind()))
}

/// `GLOB` or `GLOB@LIBRARY`.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    exact: GlobMatcher,
    any_case: GlobMatcher,
    library: Option<GlobMatcher>,
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, library) = text.rsplit_once('@').map_or((text, None), |(name, library)| (name, Some(library)));
        let library = library.map(|library| glob(library, false)).transpose()?;
        Ok(Self { text: text.into(), exact: glob(name, false)?, any_case: glob(name, true)?, library })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}

impl Pattern {
    /// The pattern that matches this name alone.
    pub fn escape(name: &str) -> String {
        let escaped = |letter| match letter {
            '@' => "?".into(),
            '*' | '?' | '[' | ']' | '{' | '}' | '\\' => format!("\\{letter}"),
            _ => letter.to_string(),
        };
        name.chars().map(escaped).collect()
    }

    pub(super) fn name(&self) -> &str {
        self.text.rsplit_once('@').map_or(&self.text, |(name, _)| name)
    }

    /// With `--lang`, a pattern applies to that language's functions unless it names a library or an MPI call.
    pub(crate) fn is_for_scripts(&self) -> bool {
        !self.has_library() && !self.text.starts_with("MPI_")
    }

    pub(super) fn has_library(&self) -> bool {
        self.library.is_some()
    }

    /// Whether `@LIBRARY`, if there is one, matches the file. `blas`, `libblas` and `libblas.so` match `libblas.so.3`.
    pub(super) fn allows(&self, path: &Path) -> bool {
        let Some(library) = &self.library else { return true };
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let stems = name.match_indices(['.', '-']).map(|(at, _)| &name[..at]).chain([&*name]);
        library.is_match(path)
            || stems
                .flat_map(|stem| [Some(stem), stem.strip_prefix("lib")])
                .flatten()
                .any(|stem| library.is_match(stem))
    }

    /// Whether this is `*`, which means all of the job's own code.
    pub(super) fn is_everything(&self) -> bool {
        self.text == "*"
    }

    /// Whether the pattern applies to the file. The broader a pattern is, the closer it keeps to the user's own code.
    pub(super) fn reaches(&self, path: &Path, origin: Origin) -> bool {
        let farthest = match self.name() {
            _ if self.has_library() => return self.allows(path),
            "*" => Origin::Own,
            name if name.contains(WILDCARDS) => Origin::Installed,
            _ => Origin::Runtime,
        };
        origin <= farthest
    }

    pub(super) fn matches(&self, names: &Names) -> bool {
        let matcher = if names.ignores_case { &self.any_case } else { &self.exact };
        names.all().any(|name| matcher.is_match(name))
    }
}

/// `PROVIDER:NAME` for markers, or two of those with a comma between them for the begin and end of a region.
#[derive(Clone, Debug)]
pub struct UsdtRule {
    text: String,
    pub(super) first: GlobMatcher,
    pub(super) end: Option<GlobMatcher>,
}

impl FromStr for UsdtRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let probe = |name: &str| match name.trim() {
            name if name.contains(':') && !name.contains(',') => glob(name, false),
            _ => Err("it must be PROVIDER:NAME, or two of those with a comma between; `rtrace list` shows them".into()),
        };
        let (first, end) = text.split_once(',').map_or((text, None), |(first, end)| (first, Some(end)));
        Ok(Self { text: text.into(), first: probe(first)?, end: end.map(probe).transpose()? })
    }
}

impl fmt::Display for UsdtRule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selects(pattern: &str, symbol: &str, path: &str) -> bool {
        let pattern: Pattern = pattern.parse().unwrap();
        pattern.reaches(path.as_ref(), Origin::of(path.as_ref())) && pattern.matches(&Names::of(symbol, false))
    }

    #[test]
    fn a_broad_pattern_stays_out_of_the_runtime_unless_it_names_it() {
        let files = ["/home/app", "/usr/lib/libblas.so.3", "/usr/lib/libc.so.6", "/opt/bin/mpirun"];
        let reach = |pattern| files.map(|file| u8::from(selects(pattern, "work", file)));
        assert_eq!(reach("*"), [1, 0, 0, 0]);
        assert_eq!(reach("w*"), [1, 1, 0, 0]);
        assert_eq!(reach("work"), [1, 1, 1, 0]);
        assert_eq!(reach("*@libc"), [0, 0, 1, 0]);
        assert!(
            ["*@blas", "*@libblas.so", "*@libb*", "*@/usr/lib/libb*"].iter().all(|&one| reach(one) == [0, 1, 0, 0])
        );
    }

    #[test]
    fn only_fortran_ignores_case_and_any_name_can_be_escaped() {
        assert!(selects("Heat::DIFF*", "__heat_MOD_diffuse", "app") && !selects("WORK", "work", "app"));
        assert!(selects("Row::operator[]", "_ZN3RowixEi", "app"));
        assert!(selects(&Pattern::escape("Row::operator[](int)"), "_ZN3RowixEi", "app"));
        assert!(!selects(&Pattern::escape("f(int*)"), "_Z1fii", "app"));
    }
}
