//! What `cargo xtask test` has installed beside the system's packages.

use crate::mpi::conda;

/// The folder of the wheels from PyPI.
pub fn wheels() -> String {
    let folder = crate::rtrace().parent().unwrap().with_file_name("wheels");
    assert!(folder.exists(), "{} is missing; run the tests with `cargo xtask test`", folder.display());
    folder.display().to_string()
}

/// Debian's build of a program, and with `--conda` those in these environments. Each is named as its turn comes.
pub fn builds(program: &str, environments: &[&str]) -> impl Iterator<Item = String> {
    let newer = conda()
        .into_iter()
        .flat_map(|all| environments.iter().map(move |name| format!("{}/{name}/bin", all.display())));
    let folders: Vec<_> = ["/usr/bin".into()].into_iter().chain(newer).collect();
    folders.into_iter().map(move |folder| format!("{folder}/{program}")).inspect(|path| println!("with {path}"))
}
