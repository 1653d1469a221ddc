//! Formats the cells of the text report's tables.

use bytesize::ByteSize;
use indicatif::HumanCount;
use rtrace_analysis::{CallSite, ShortNames};

/// A longer call path loses its outer regions.
const PATH_WIDTH: usize = 110;

pub fn count(number: u64) -> String {
    HumanCount(number).to_string()
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).display().si().to_string()
}

/// `outwards` starts with the innermost region.
pub fn call_path<'a>(
    names: &ShortNames,
    mut outwards: impl Iterator<Item = &'a String>,
    site: Option<&String>,
) -> String {
    let mut path = outwards.next().map(|name| names.get(name)).unwrap_or_default();
    if let Some(CallSite { function, offset, source }) = site.map(|site| CallSite::parse(site)) {
        path += &format!(" in {}{offset}", names.get(function));
        path.extend(source.map(|source| format!(", {source}")));
    }
    for outer in outwards.map(|name| names.get(name)) {
        if outer.len() + path.len() > PATH_WIDTH {
            return format!("... > {path}");
        }
        path = format!("{outer} > {path}");
    }
    path
}
