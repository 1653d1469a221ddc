//! Reads from rtrace's sources which ordering an access has.

use regex::Regex;
use std::{
    fs,
    path::{Path, PathBuf},
    sync::atomic::Ordering,
};

const C_DEFINITIONS: &str = "probes/preload/arch/ordering.h";
const RUST_DEFINITIONS: &str = "recorder/src/arch/ordering.rs";
const BPF_DEFINITIONS: &str = "probes/bpf/arch";
/// The processors that keep loads in order, and stores too.
const ORDERED_PROCESSORS: [&str; 1] = ["x86_64"];

/// A file, a function in it, and a part of that function.
///
/// In the last, white space does not count and `...` stands for any text. `$label` stands for the macro, constant or
/// function that sets an ordering, and gives that ordering a name for the model.
pub struct Quote(pub &'static str, pub &'static str, pub &'static str);

impl Quote {
    /// Panics if the function no longer has the quoted text.
    pub fn orderings(&self) -> Vec<(&'static str, Ordering)> {
        let &Self(file, function, text) = self;
        let label = Regex::new(r"\$(\w+)").unwrap();
        let labels = label.captures_iter(text).map(|found| found.extract::<1>().1[0]);
        let code = body(&read(file), function).unwrap_or_else(|| panic!("{file} has no function `{function}`"));
        let names = find(text, &code)
            .unwrap_or_else(|| panic!("`{function}` in {file} no longer has `{text}`; make the model match the code"));
        let resolve = |name: String| {
            ordering_of(file, &name).unwrap_or_else(|| panic!("`{name}` in {file} has no ordering that is known here"))
        };
        labels.zip(names.into_iter().map(resolve)).collect()
    }
}

fn in_repository(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// The file's text, without comments, and with each macro on one line.
fn read(file: impl AsRef<Path>) -> String {
    let path = in_repository(file);
    let text = fs::read_to_string(&path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()));
    Regex::new(r"//.*|\\\n").unwrap().replace_all(&text, "").into_owned()
}

/// The text between the braces of a function in C or Rust.
fn body(source: &str, function: &str) -> Option<String> {
    let start = Regex::new(&format!(r"(?m)(^\w.*[ *]|\bfn ){function}[(<][^;{{]*\{{")).unwrap().find(source)?.end();
    let mut depth = 1;
    let length = source[start..].find(|letter| {
        depth += i32::from(letter == '{') - i32::from(letter == '}');
        depth == 0
    })?;
    Some(source[start..start + length].into())
}

/// The names that `code` has in place of the quote's labels.
fn find(quote: &str, code: &str) -> Option<Vec<String>> {
    let tokens = Regex::new(r"\.\.\.|\$?\w+|\S").unwrap();
    let pattern = tokens.find_iter(quote).map(|token| match token.as_str() {
        "..." => "(?s:.*?)".into(),
        label if label.starts_with('$') => r"\b(\w+)\b".into(),
        word if word.starts_with(|letter: char| letter.is_alphanumeric() || letter == '_') => format!(r"\b{word}\b"),
        sign => regex::escape(sign),
    });
    let found = Regex::new(&pattern.collect::<Vec<_>>().join(r"\s*")).unwrap().captures(code)?;
    Some(found.iter().skip(1).flatten().map(|name| name.as_str().into()).collect())
}

fn first_group(pattern: &str, text: &str) -> Option<String> {
    Some(Regex::new(pattern).unwrap().captures(text)?[1].into())
}

fn macro_definition(header: &str, name: &str) -> Option<String> {
    first_group(&format!(r"#define {name}\([^)]*\)(.*)"), header)
}

fn ordering_of(file: &str, name: &str) -> Option<Ordering> {
    if file.ends_with(".rs") {
        rust_ordering(&read(RUST_DEFINITIONS), name)
    } else if file.starts_with("probes/bpf/") {
        bpf_ordering(name)
    } else {
        c_ordering(&read(C_DEFINITIONS), name)
    }
}

fn named(name: &str) -> Option<Ordering> {
    let all = [Ordering::Relaxed, Ordering::Acquire, Ordering::Release, Ordering::AcqRel, Ordering::SeqCst];
    all.into_iter().find(|ordering| format!("{ordering:?}").eq_ignore_ascii_case(&name.replace('_', "")))
}

fn rust_ordering(definitions: &str, name: &str) -> Option<Ordering> {
    let constant = first_group(&format!(r"const {name}: Ordering = Ordering::(\w+);"), definitions);
    named(&constant.or_else(|| first_group(r"\bfence\(Ordering::(\w+)\)", &body(definitions, name)?))?)
}

fn c_ordering(definitions: &str, name: &str) -> Option<Ordering> {
    match macro_definition(definitions, name).as_deref().unwrap_or(name) {
        text if text.contains("__atomic_signal_fence") => Some(Ordering::Relaxed),
        text if text.contains("__sync_bool_compare_and_swap") => Some(Ordering::SeqCst),
        text => named(&first_group(r"__ATOMIC_(\w+)", text)?),
    }
}

/// Each processor has its own definition of a BPF fence, and the weakest counts.
fn bpf_ordering(name: &str) -> Option<Ordering> {
    let promised = named(name.strip_suffix("_fence")?)?;
    let mut headers = fs::read_dir(in_repository(BPF_DEFINITIONS)).unwrap().map(|entry| entry.unwrap().path());
    let is_missing = headers.any(|path| {
        !ORDERED_PROCESSORS.iter().any(|&processor| path.file_stem().is_some_and(|stem| stem == processor))
            && macro_definition(&read(path), name).is_some_and(|text| has_no_instruction(&text))
    });
    Some(if is_missing { Ordering::Relaxed } else { promised })
}

fn has_no_instruction(definition: &str) -> bool {
    ["", r#"asmvolatile("":::"memory")"#].contains(&definition.replace(' ', "").as_str())
}

#[test]
fn a_quote_matches_only_the_same_accesses_in_the_same_order() {
    let source = "void other(void) { send(); }\nstatic void send(void) { if (a) { data = 1; }\n put(&head,\n 1); }";
    let code = body(source, "send").unwrap();
    assert_eq!(find("data = ... $publish(&head, 1)", &code), Some(vec!["put".into()]));
    assert_eq!(find("$publish(&head, 1) ... data =", &code), None);
    assert_eq!(find("$publish(&hea", &code), None);
    assert_eq!(find("data = 1", &body(source, "other").unwrap()), None);
}

#[test]
fn an_ordering_comes_from_the_definition_and_not_from_the_name() {
    let c = "#define load_acquire(from) __atomic_load_n(from, __ATOMIC_RELAXED)\n\
             #define release_fence() __atomic_signal_fence(__ATOMIC_RELEASE)";
    assert_eq!(c_ordering(c, "load_acquire"), Some(Ordering::Relaxed));
    assert_eq!(c_ordering(c, "release_fence"), Some(Ordering::Relaxed));
    assert_eq!(c_ordering(c, "store_release"), None);
    let rust = "const READ: Ordering = Ordering::Relaxed;\nfn acquire_fence() { compiler_fence(Ordering::Acquire); }";
    assert_eq!(rust_ordering(rust, "READ"), Some(Ordering::Relaxed));
    assert_eq!(rust_ordering(rust, "acquire_fence"), None);
    assert!(has_no_instruction(r#" asm volatile("" ::: "memory")"#));
}
