//! How findings name a function or a call site.

use super::sections::Report;
use crate::names::CallSite;

impl Report {
    /// Such as "refine_mesh (mesh.c:88)".
    pub(super) fn function(&self, name: &str, source: Option<&str>) -> String {
        let source = source.and_then(|source| source.rsplit('/').next());
        self.names.get(name) + &source.map(|source| format!(" ({source})")).unwrap_or_default()
    }

    /// The same for a site in the form of the attribute `Caller`.
    pub(super) fn site(&self, site: &str) -> String {
        let CallSite { function, offset, source } = CallSite::parse(site);
        self.names.get(function) + offset + &source.map(|source| format!(" ({source})")).unwrap_or_default()
    }
}
