//! Builds a tarball and a .deb that depend on nothing but glibc 2.28.

use crate::{arch::Arch, cross, packages, project::Project};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use xshell::cmd;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const GLIBC: u32 = 28;
/// The only shared libraries that the binary may need. Every glibc system has them.
const SYSTEM_LIBRARIES: [&str; 7] =
    ["ld-linux", "libc.so", "libdl.so", "libgcc_s.so", "libm.so", "libpthread.so", "librt.so"];
/// Each file to install, and its folder below the prefix.
const FILES: [(&str, &str); 9] = [
    ("annotate/rtrace.h", "include"),
    ("annotate/rtrace.f90", "share/rtrace"),
    ("annotate/rtrace_fortran.c", "share/rtrace"),
    ("packaging/rtrace.service", "lib/systemd/system"),
    ("README.md", "share/doc/rtrace"),
    ("docs", "share/doc/rtrace"),
    ("LICENSE-MIT", "share/doc/rtrace"),
    ("LICENSE-APACHE", "share/doc/rtrace"),
    ("/usr/share/doc/libotf2-trace-dev/copyright", "share/doc/rtrace/otf2"),
];
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/rtrace"),
    ("zsh", "share/zsh/vendor-completions/_rtrace"),
    ("fish", "share/fish/vendor_completions.d/rtrace.fish"),
];

pub fn run(project: &mut Project, arch: Arch) -> Result<()> {
    packages::install(project, &[packages::BUILD])?;
    // The manual and the completions come from a program that runs here. It is copied, since `link` removes it.
    let scratch = tempfile::tempdir_in(&project.target)?;
    let native = scratch.path().join("rtrace");
    project.shell.copy_file(project.build()?, &native)?;
    cross::set_up(project, arch)?;
    let shell = &project.shell;
    let folder = project.target.join("dist");
    let (root, prefix) = (folder.join("root"), folder.join("root/usr"));
    shell.remove_path(&root)?;
    shell.copy_file(link(project, &project.output().join("static"))?, shell.create_dir(prefix.join("bin"))?)?;
    install_files(project, &native, &prefix)?;
    let control = shell.read_file("packaging/control")?.replace("VERSION", VERSION).replace("ARCH", arch.debian());
    shell.write_file(root.join("DEBIAN/control"), control)?;
    cmd!(shell, "chmod -R u=rwX,go=rX {root}").run()?;
    let name = format!("rtrace-{VERSION}-{}-linux", arch.name());
    let package = folder.join(format!("rtrace_{VERSION}_{}.deb", arch.debian()));
    cmd!(shell, "tar --owner=0 --group=0 --transform=s,^usr,{name}, -czf {folder}/{name}.tar.gz -C {root} usr")
        .run()?;
    Ok(cmd!(shell, "dpkg-deb --root-owner-group -Zxz --build {root} {package}").run()?)
}

/// Links against an old glibc and a static libotf2, and checks the result. The linker takes the first library of each
/// name that it finds, so these are put ahead of the system's.
fn link(project: &Project, libraries: &Path) -> Result<PathBuf> {
    let shell = &project.shell;
    let cargo = &project.cargo;
    let (arch, program) = (project.arch, project.output().join("release/rtrace"));
    let package = format!("sysroot_{}=2.{GLIBC}", arch.conda());
    let sysroot = packages::conda_environment(project, &format!("sysroot-{}", arch.name()), &package)?;
    let sysroot = sysroot.join(format!("{}-conda-linux-gnu/sysroot", arch.name()));
    let system = if arch == Arch::HOST { "/".into() } else { cross::libraries(project)? };
    let otf2 = system.join(format!("usr/lib/{}/libotf2.a", arch.gnu()));
    shell.create_dir(libraries)?;
    // Debian links libotf2 under two names.
    ["libotf2.a", "libopen-trace-format2.a"]
        .iter()
        .try_for_each(|name| shell.copy_file(&otf2, libraries.join(name)))?;
    let flags = [
        format!("-Lnative={}", libraries.display()),
        format!("-Lnative={}/usr/lib64", sysroot.display()),
        format!("-Clink-arg=--sysroot={}", sysroot.display()),
        format!("-Clink-arg=-B{}/usr/lib64", sysroot.display()),
        "-Clink-arg=-Wl,--allow-shlib-undefined".into(),
        "-Cstrip=symbols".into(),
    ];
    // Cargo does not notice a change in those libraries.
    cmd!(shell, "{cargo} clean --quiet --release --package rtrace").run()?;
    cmd!(shell, "{cargo} rustc --release --locked --package rtrace --bin rtrace -- {flags...}").run()?;
    let needs = cmd!(shell, "readelf --dynamic --version-info --wide {program}").read()?;
    let minor = |text: &str| text.split(|letter: char| !letter.is_ascii_digit()).next()?.parse::<u32>().ok();
    let newest = needs.split("GLIBC_2.").skip(1).filter_map(minor).max().context("it needs no glibc")?;
    let mut shared = needs.split("Shared library: [").skip(1);
    let is_portable = shared.all(|name| SYSTEM_LIBRARIES.iter().any(|known| name.starts_with(known)));
    ensure!(
        newest <= GLIBC && is_portable,
        "it needs glibc 2.{newest}, or a library that a machine may lack:\n{needs}"
    );
    Ok(program)
}

fn install_files(project: &Project, program: &Path, prefix: &Path) -> Result<()> {
    let (shell, cargo) = (&project.shell, &project.cargo);
    for (file, folder) in FILES {
        cmd!(shell, "cp -r {file}").arg(shell.create_dir(prefix.join(folder))?).quiet().run()?;
    }
    for (name, file) in COMPLETIONS {
        shell.write_file(prefix.join(file), cmd!(shell, "{program} completions {name}").read()?)?;
    }
    let manual = shell.create_dir(prefix.join("share/man/man1"))?;
    cmd!(shell, "{program} manual {manual}").run()?;
    cmd!(shell, "gzip -9nr {manual}").run()?;
    let format = "{p}: {l}";
    let crates = cmd!(
        shell,
        "{cargo} tree --locked --package rtrace --edges normal,no-proc-macro --prefix none --format {format}"
    )
    .read()?;
    // Crates that are listed with a path are rtrace's own.
    let crates: std::collections::BTreeSet<_> =
        crates.lines().filter(|line| !line.contains(" (/") && !line.ends_with("(*)")).collect();
    Ok(shell.write_file(
        prefix.join("share/doc/rtrace/crates"),
        crates.into_iter().map(|line| format!("{line}\n")).collect::<String>(),
    )?)
}
