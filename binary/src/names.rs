//! Demangles a symbol into the names by which a user may know the function, in C, C++, Rust and Fortran.

use cpp_demangle::{DemangleOptions, Symbol};

/// Compilers append these to the name of a specialised copy of a whole function.
const COPIES: [&str; 5] = [".constprop.", ".isra.", ".lto_priv.", ".llvm.", ".__uniq."];
/// The longest name that is kept. A template's name can run to megabytes.
const MAX_BYTES: usize = 2000;
/// A longer symbol stays mangled.
const MAX_SYMBOL_BYTES: usize = 16_000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Names {
    /// The name that the archive shows.
    pub shown: String,
    pub symbol: String,
    /// Shorter forms: without parameters, template arguments or module.
    pub others: Vec<String>,
    pub ignores_case: bool,
}

impl Names {
    /// A C name can end in an underscore as Fortran's do, so such a name is shown without it only if the file
    /// `has_fortran`.
    pub fn of(symbol: &str, has_fortran: bool) -> Self {
        let whole = COPIES.iter().fold(symbol, |name, suffix| name.split(suffix).next().unwrap_or(name));
        let names = Some(whole).filter(|whole| whole.len() <= MAX_SYMBOL_BYTES).and_then(|whole| {
            Self::rust(whole).or_else(|| Self::cpp(whole)).or_else(|| Self::fortran(whole, has_fortran))
        });
        let names = names.unwrap_or_else(|| Self { shown: whole.into(), ..Self::default() });
        Self { shown: limited(names.shown), symbol: limited(symbol.into()), ..names }
    }

    pub fn all(&self) -> impl Iterator<Item = &str> {
        [&self.shown, &self.symbol].into_iter().chain(&self.others).map(String::as_str)
    }

    /// Rust's legacy mangling is valid C++ mangling too, and differs only by a hash as the last component.
    fn rust(symbol: &str) -> Option<Self> {
        let name = rustc_demangle::try_demangle(symbol).ok()?;
        let shown = format!("{name:#}");
        (shown != name.to_string()).then(|| Self { others: without_arguments(&shown), shown, ..Self::default() })
    }

    fn cpp(symbol: &str) -> Option<Self> {
        let parsed = Symbol::new(symbol.starts_with("_Z").then_some(symbol)?).ok()?;
        let shown = parsed.demangle(&DemangleOptions::new().no_return_type()).ok()?;
        let bare = parsed.demangle(&DemangleOptions::new().no_return_type().no_params()).ok()?;
        let bare = bare.replace("(anonymous namespace)::", "");
        Some(Self { shown, others: [without_arguments(&bare), vec![bare]].concat(), ..Self::default() })
    }

    fn fortran(symbol: &str, has_fortran: bool) -> Option<Self> {
        let gnu = || symbol.strip_prefix("__")?.split_once("_MOD_");
        let flang = || symbol.strip_prefix("_QM")?.split_once('P');
        let intel = || symbol.strip_suffix('_')?.split_once("_mp_");
        if let Some((module, procedure)) = gnu().or_else(flang).or_else(intel) {
            let shown = format!("{module}::{procedure}");
            return Some(Self { shown, others: vec![procedure.into()], ignores_case: true, ..Self::default() });
        }
        let plain = symbol.strip_suffix('_').filter(|name| name.starts_with(char::is_lowercase));
        let plain = plain.filter(|name| !name.contains(char::is_uppercase));
        // A contained procedure has a number after its name.
        let contained = symbol.split_once('.').filter(|(_, number)| has_fortran && number.parse::<u32>().is_ok());
        let name = plain.or(contained.map(|(name, _)| name))?;
        let shown = if has_fortran { name } else { symbol }.into();
        Some(Self { shown, others: vec![name.into()], ignores_case: true, ..Self::default() })
    }
}

/// Shortens a long name. A checksum replaces the middle, so that two functions do not end up with the same name.
fn limited(name: String) -> String {
    if name.len() <= MAX_BYTES {
        return name;
    }
    let keep = (MAX_BYTES - "...#12345678...".len()) / 2;
    let (start, end) = (&name[..name.floor_char_boundary(keep)], &name[name.ceil_char_boundary(name.len() - keep)..]);
    format!("{start}...#{:08x}...{end}", crc32fast::hash(name.as_bytes()))
}

/// Removes the template arguments: `sum` for `sum<int>`.
fn without_arguments(name: &str) -> Vec<String> {
    let mut depth = 0;
    let opens = name.rfind(|letter| {
        depth += i32::from(letter == '>') - i32::from(letter == '<');
        depth == 0
    });
    opens.filter(|_| name.ends_with('>')).map(|at| name[..at].trim_end_matches("::").into()).into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_language_has_its_own_names() {
        let table = [
            ("solve.constprop.0.isra.0", "solve", &[][..]),
            ("solve.part.0", "solve.part.0", &[]),
            ("_ZN4mesh4Grid6refineEid", "mesh::Grid::refine(int, double)", &["mesh::Grid::refine"]),
            ("_Z3sumIiET_S0_", "sum<int>(int)", &["sum", "sum<int>"]),
            ("_ZN3app4step17h0123456789abcdefE", "app::step", &[]),
            ("__heat_MOD_diffuse", "heat::diffuse", &["diffuse"]),
            ("heat_mp_diffuse_", "heat::diffuse", &["diffuse"]),
            ("_QMheatPdiffuse", "heat::diffuse", &["diffuse"]),
            ("dgemm_", "dgemm", &["dgemm"]),
            ("inner.0", "inner", &["inner"]),
        ];
        for (symbol, shown, others) in table {
            let names = Names::of(symbol, true);
            assert_eq!((names.shown.as_str(), names.symbol.as_str()), (shown, symbol));
            assert_eq!(names.others, others);
        }
        assert_eq!(Names::of("close_", false).shown, "close_");
    }
}
