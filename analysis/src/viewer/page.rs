//! Puts the files of `page/` together as one HTML page.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};

macro_rules! modules {
    ($($name:literal),* $(,)?) => { [$((concat!("viewer/", $name, ".js"), include_str!(concat!("page/", $name, ".js")))),*] };
}

/// The page that fetches its data from `rtrace view`.
pub fn served_page() -> String {
    with_data("")
}

/// `data` is in Base64, so no name from the trace is ever parsed as HTML.
pub(super) fn with_data(data: &str) -> String {
    let modules = modules![
        "blocks",
        "colours",
        "columns",
        "details",
        "dom",
        "flame",
        "format",
        "input",
        "inspect",
        "layout",
        "legend",
        "main",
        "margins",
        "matrix",
        "model",
        "overlays",
        "overview",
        "panels",
        "profile",
        "rows",
        "search",
        "selection",
        "state",
        "steps",
        "store",
        "summary",
        "timeline",
        "tracks",
    ];
    let url = |source: &str| Value::from(format!("data:text/javascript;base64,{}", BASE64_STANDARD.encode(source)));
    let imports: Map<_, _> = modules.into_iter().map(|(name, source)| (name.into(), url(source))).collect();
    let (style, imports) = (include_str!("page/page.css"), json!({ "imports": imports }));
    format!(include_str!("page/page.html"), style = style, imports = imports, data = data)
}
