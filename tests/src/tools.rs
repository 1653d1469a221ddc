//! Finds the interpreters and Python packages that `cargo xtask test` has installed.

use crate::mpi::conda;

/// The folder of the wheels from PyPI.
pub fn wheels() -> String {
    let folder = crate::rtrace().parent().unwrap().with_file_name("wheels");
    assert!(folder.exists(), "{} is missing; run the tests with `cargo xtask test`", folder.display());
    folder.display().to_string()
}

/// Debian's Python, with the standard library and Debian's modules alone. `-S` keeps out what `pip` has installed.
pub fn python() -> String {
    python_with("/usr/lib/python3/dist-packages")
}

/// Debian's Python, with only the standard library and the wheels. pyarrow imports any NumPy that it finds, and refuses
/// an old one.
pub fn python_with_wheels() -> String {
    python_with(&wheels())
}

fn python_with(modules: &str) -> String {
    format!("env -u PYTHONHOME PYTHONPATH='{modules}' /usr/bin/python3 -S")
}

/// The paths of Debian's build of a program and, with `--conda`, of the builds in `environments`. Each is printed as it
/// is yielded.
pub fn builds(program: &str, environments: &[&str]) -> impl Iterator<Item = String> {
    let newer = conda()
        .into_iter()
        .flat_map(|all| environments.iter().map(move |name| format!("{}/{name}/bin", all.display())));
    let folders: Vec<_> = ["/usr/bin".into()].into_iter().chain(newer).collect();
    folders.into_iter().map(move |folder| format!("{folder}/{program}")).inspect(|path| println!("with {path}"))
}

/// The first finding of a report in JSON, apart from the one that other tests cause by taking the processors.
pub fn first_finding(report: &serde_json::Value) -> &str {
    let mut texts = report["findings"].as_array().unwrap().iter().map(|finding| finding["text"].as_str().unwrap());
    texts.find(|text| !text.starts_with("threads have work but no processor")).unwrap()
}
