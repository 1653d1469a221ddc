//! Runs tests on another kernel or processor, in QEMU. The guest sees this machine's files, and changes none.

use crate::{arch::Arch, cross, guest, packages, project::Project};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use xshell::{Shell, cmd};

#[derive(clap::Args)]
pub struct Options {
    /// The guest's processor [default: this machine's]
    #[arg(long)]
    arch: Option<Arch>,
    /// Take the kernel from this Debian release, such as bullseye for 5.10 [default: this machine's, or trixie for
    /// another processor]
    #[arg(long)]
    suite: Option<String>,
    /// The package [default: the usual one, which is 6.1 in Debian 12]
    #[arg(long)]
    kernel: Option<String>,
    /// Run the tests whose names contain one of these [default: those for old kernels, or for another processor]
    names: Vec<String>,
}

/// The tests for another processor need `uprobe_multi` links, which this release's Linux 6.12 has.
const CROSS_KERNEL_SUITE: &str = "trixie";
const OLD_KERNEL_TESTS: &[&str] = &["old_kernels::", "within_a_quota"];
const PROCESSOR_TESTS: &[&str] = &[
    "mpi::",
    "functions::",
    "harm::",
    "samples::",
    "attach::",
    "annotations_survive_stripping",
    "an_ignored_signal",
    "a_join_names_its_thread",
    "each_fortran_call",
    "mismatched_tags",
    "two_users_trace",
];
const NATIVE_PACKAGES: &[&str] = &["busybox-static", "e2fsprogs", "libmpich-dev", "mpich", "procps", "quota"];
/// The kernel modules that mount this machine's files, and a disk image with quotas.
const MODULES: &str = "drivers/virtio net/9p fs/9p fs/fscache fs/netfs fs/overlayfs \
    drivers/block/loop.ko fs/ext4 fs/jbd2 fs/mbcache.ko fs/quota lib/crc16.ko crypto/crc32c_generic.ko";
const MACHINE: &str = "-smp 2 -m 4G -nic none -display none -no-reboot";
/// Only a guest that hangs takes this long.
const TIMEOUT: &str = "5h";
const OLD_KERNEL_TIMEOUT: &str = "30m";
const PASSED: &str = "all tests have passed";
/// The kernel prints the first before each warning with a stack trace.
const KERNEL_WARNINGS: [&str; 2] = ["[ cut here ]", "leaking uprobe"];

/// The script `places` sets SYSTEM to the folder of the guest's root, and its arguments to other folders that it needs.
const INIT: &str = r#"#!/bin/busybox sh
/bin/busybox --install -s /bin
. /places
mkdir -p /proc /host /changes /root
mount -t proc none /proc
depmod && modprobe -a virtio_pci 9pnet_virtio 9p overlay loop crc32c_generic ext4 quota_v2
mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 host /host
mount -t tmpfs none /changes && mkdir /changes/files /changes/work
mount -t overlay -o "lowerdir=/host$SYSTEM,upperdir=/changes/files,workdir=/changes/work" none /root
for folder in "$@"; do mkdir -p "/root$folder" && mount --bind "/host$folder" "/root$folder"; done
mount -t proc none /root/proc; mount -t sysfs none /root/sys; mount -t devtmpfs none /root/dev
mkdir /root/dev/shm /root/dev/pts; mount -t tmpfs none /root/dev/shm; mount -t devpts none /root/dev/pts
ln -s /proc/self/fd /root/dev/fd; ln -s fd/0 /root/dev/stdin; ln -s fd/1 /root/dev/stdout; ln -s fd/2 /root/dev/stderr
ip link set lo up; hostname localhost
cp /bin/busybox /tests /root
exec switch_root /root /bin/sh -c 'uname -r; sh /tests; /busybox poweroff -f'
"#;

/// Returns the folder that Debian's package is unpacked in.
fn fetch_kernel(project: &Project, folder: &Path, chosen: &Options) -> Result<PathBuf> {
    let (shell, arch, scratch) = (&project.shell, project.arch, tempfile::tempdir_in(folder)?);
    let _there = shell.push_dir(scratch.path());
    let suite = chosen.suite.as_deref().or((arch != Arch::HOST).then_some(CROSS_KERNEL_SUITE));
    let options = &suite.map_or(Ok(vec![]), |suite| packages::use_suite(shell, scratch.path(), suite, arch))?;
    let usual = format!("linux-image-{}", arch.debian());
    let usual = cmd!(shell, "apt-cache {options...} depends {usual}").ignore_status().read()?;
    let usual = usual.split_whitespace().skip(1).find(|word| word.starts_with("linux-image-"));
    let package = chosen.kernel.as_deref().or(usual).context("apt knows no kernel; run `apt-get update`")?;
    let unpacked = folder.join(package);
    if !unpacked.exists() {
        let _there = shell.push_dir(shell.create_dir("download")?);
        cmd!(shell, "apt-get --quiet {options...} download {package}").quiet().run()?;
        cmd!(shell, "dpkg-deb --extract").args(shell.read_dir(".")?).arg("files").quiet().run()?;
        std::fs::rename(shell.current_dir().join("files"), &unpacked)?;
    }
    Ok(unpacked)
}

/// Writes `initramfs` in `folder`, with the modules that mount this machine's files and the `script` to run on them.
fn make_initramfs(project: &Project, folder: &Path, system: &Path, modules: &Path, script: &str) -> Result<()> {
    let (shell, files) = (&project.shell, folder.join("files"));
    shell.remove_path(&files)?;
    shell.copy_file(system.join("bin/busybox"), shell.create_dir(files.join("bin"))?)?;
    let own = shell.create_dir(files.join("lib/modules").join(modules.file_name().unwrap_or_default()))?;
    let parts = MODULES.split(' ').flat_map(|part| [part.into(), format!("{part}.xz")]);
    let parts = parts.map(|part| modules.join("kernel").join(part)).filter(|part| part.exists());
    cmd!(shell, "cp -r {parts...} {own}").quiet().run()?;
    // Newer kernels have compressed modules, which busybox cannot load.
    cmd!(shell, "find {own} -name '*.xz' -exec unxz '{}' +").quiet().run()?;
    shell.write_file(files.join("tests"), script)?;
    shell.write_file(files.join("init"), INIT)?;
    let shared = [shell.current_dir(), project.target.clone()].map(|folder| format!("'{}'", folder.display()));
    let shared = if project.arch == Arch::HOST { String::new() } else { shared.join(" ") };
    shell.write_file(files.join("places"), format!("SYSTEM='{}'; set -- {shared}", system.display()))?;
    let pack = "cd \"$0\" && chmod +x init && find . | cpio --quiet -o -H newc > ../initramfs";
    Ok(cmd!(shell, "sh -c {pack} {files}").quiet().run()?)
}

/// Inside another virtual machine, /dev/kvm may open and yet be unable to boot a kernel.
fn has_kvm(shell: &Shell, arch: Arch, image: &Path) -> bool {
    let (qemu, machine) = (format!("qemu-system-{}", arch.name()), arch.machine());
    let processor = shell.read_file("/proc/cpuinfo").unwrap_or_default();
    let has_flag = processor.split_whitespace().any(|flag| matches!(flag, "vmx" | "svm"));
    if arch != Arch::HOST || arch == Arch::X86_64 && !has_flag {
        return false;
    }
    let options = format!("console={} quiet panic=-1", machine.console);
    let machine = machine.with_kvm.split(' ').chain(MACHINE.split(' '));
    let boot = cmd!(shell, "timeout 8 {qemu} {machine...} -serial stdio -kernel {image} -append {options}");
    boot.stdin("").ignore_stderr().read().is_ok_and(|console| console.contains("Unable to mount root"))
}

/// Builds the end-to-end tests, and returns their program.
fn build_tests(project: &Project) -> Result<String> {
    let (shell, cargo) = (&project.shell, &project.cargo);
    let built =
        cmd!(shell, "{cargo} test --release --locked --workspace --test e2e --no-run --message-format json").read()?;
    let mut programs = built.split("\"executable\":\"").filter_map(|rest| rest.split('"').next());
    Ok(programs.find(|path| path.contains("/deps/e2e-")).context("the tests were not built")?.into())
}

pub fn run(project: &mut Project, options: &Options) -> Result<()> {
    let arch = options.arch.unwrap_or(Arch::HOST);
    cross::set_up(project, arch)?;
    packages::install(project, &[&["cpio", "xz-utils", arch.machine().package]])?;
    let (system, setup, names, timeout) = if arch == Arch::HOST {
        packages::install(project, &[packages::DEMO, NATIVE_PACKAGES])?;
        (PathBuf::from("/"), "export RTRACE_TEST_PROBES=", OLD_KERNEL_TESTS, OLD_KERNEL_TIMEOUT)
    } else {
        (guest::system(project)?, guest::SETUP, PROCESSOR_TESTS, TIMEOUT)
    };
    let names = if options.names.is_empty() { names.join(" ") } else { options.names.join(" ") };
    let (shell, folder) = (&project.shell, project.shell.create_dir(project.output().join("vm"))?);
    let (kernel, rtrace, tests) = (fetch_kernel(project, &folder, options)?, project.build()?, build_tests(project)?);

    let mut places = ["lib/modules", "usr/lib/modules"].into_iter().map(|place| shell.read_dir(kernel.join(place)));
    let modules = places.find_map(|found| found.ok()?.pop()).context("the package has no modules")?;
    let release = modules.file_name().unwrap_or_default().display();
    let script = format!(
        "export PATH=/usr/sbin:/usr/bin:/sbin:/bin HOME=/root\n{setup}\n'{}' doctor\n\
         '{tests}' --test-threads 1 --include-ignored {names} && echo {PASSED}",
        rtrace.display(),
    );
    make_initramfs(project, &folder, &system, &modules, &script)?;

    let log = boot(project, &folder, &kernel.join(format!("boot/vmlinuz-{release}")), timeout)?;
    ensure!(!log.contains("running 0 tests"), "no test's name contains any of: {names}");
    ensure!(log.contains(PASSED), "the tests have failed on {release}");
    let (_, since_boot) = log.split_once(&format!("\n{release}")).unwrap_or(("", &log));
    let has_warned = KERNEL_WARNINGS.iter().any(|warning| since_boot.contains(warning));
    ensure!(!has_warned, "Linux {release} has printed a warning during the tests");
    Ok(())
}

/// Runs the guest until it powers off, and returns what its console has shown.
fn boot(project: &Project, folder: &Path, image: &Path, timeout: &str) -> Result<String> {
    let (shell, arch) = (&project.shell, project.arch);
    let (qemu, machine) = (format!("qemu-system-{}", arch.name()), arch.machine());
    // On a busy machine, an emulated timer can miss the kernel's check at boot.
    let options = format!("console={} loglevel=5 no_timer_check softlockup_panic=1 panic=-1", machine.console);
    let accelerator = if has_kvm(shell, arch, image) { machine.with_kvm } else { machine.emulated };
    let machine = accelerator.split(' ').chain(MACHINE.split(' '));
    let files = "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap";
    let console = format!("stdio,id=console,logfile={}/log", folder.display());
    cmd!(shell, "timeout --foreground {timeout} {qemu} {machine...} -virtfs {files} -chardev {console}")
        .args(["-serial", "chardev:console", "-append", &options, "-kernel"])
        .args([image.into(), "-initrd".into(), folder.join("initramfs")])
        .run()?;
    Ok(String::from_utf8_lossy(&shell.read_binary_file(folder.join("log"))?).into_owned())
}
