//! What `cargo xtask test` has installed beside the system's packages.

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

/// With the standard library and the wheels alone: pyarrow imports any NumPy that it finds, and refuses an old one.
pub fn python_with_wheels() -> String {
    python_with(&wheels())
}

fn python_with(modules: &str) -> String {
    format!("env -u PYTHONHOME PYTHONPATH='{modules}' /usr/bin/python3 -S")
}

/// Debian's build of a program, and with `--conda` those in these environments. Each is named as its turn comes.
pub fn builds(program: &str, environments: &[&str]) -> impl Iterator<Item = String> {
    let newer = conda()
        .into_iter()
        .flat_map(|all| environments.iter().map(move |name| format!("{}/{name}/bin", all.display())));
    let folders: Vec<_> = ["/usr/bin".into()].into_iter().chain(newer).collect();
    folders.into_iter().map(move |folder| format!("{folder}/{program}")).inspect(|path| println!("with {path}"))
}
