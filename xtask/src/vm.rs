//! Runs tests on another kernel, in QEMU. The guest sees this machine's files, and changes none.

use crate::{packages, project::Project};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use xshell::{Shell, cmd};

const PACKAGES: &[&str] =
    &["busybox-static", "cpio", "e2fsprogs", "libmpich-dev", "mpich", "procps", "qemu-system-x86", "quota", "xz-utils"];
/// The kernel modules that mount this machine's files, and a disk image with quotas.
const MODULES: &str = "drivers/virtio net/9p fs/9p fs/fscache fs/netfs fs/overlayfs \
    drivers/block/loop.ko fs/ext4 fs/jbd2 fs/mbcache.ko fs/quota lib/crc16.ko crypto/crc32c_generic.ko";
const MACHINE: &str = "-smp 2 -m 4G -nic none -display none -no-reboot";
const KVM: &str = "-accel kvm -cpu host";
/// With a thread for each processor, the guest locks up under QEMU 7.2.
const EMULATION: &str = "-accel tcg,thread=single -cpu max";
/// Only a guest that hangs takes this long.
const TIMEOUT: &str = "30m";
const PASSED: &str = "all tests have passed";
/// The kernel prints this before each of its warnings.
const KERNEL_WARNING: &str = "[ cut here ]";

const INIT: &str = r#"#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir -p /proc /host /changes /root
mount -t proc none /proc
depmod && modprobe -a virtio_pci 9pnet_virtio 9p overlay loop crc32c_generic ext4 quota_v2
mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 host /host
mount -t tmpfs none /changes && mkdir /changes/files /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/files,workdir=/changes/work none /root
mount -t proc none /root/proc; mount -t sysfs none /root/sys; mount -t devtmpfs none /root/dev
mkdir /root/dev/shm; mount -t tmpfs none /root/dev/shm
ip link set lo up; hostname localhost
cp /bin/busybox /tests /root
exec switch_root /root /bin/sh -c 'uname -r; sh /tests; /busybox poweroff -f'
"#;

/// Returns the folder that Debian's package is unpacked in.
fn fetch_kernel(shell: &Shell, folder: &Path, suite: Option<&str>, package: Option<&str>) -> Result<PathBuf> {
    let scratch = tempfile::tempdir_in(folder)?;
    let _there = shell.push_dir(scratch.path());
    let options = &suite.map_or(Ok(vec![]), |suite| packages::use_suite(shell, scratch.path(), suite))?;
    let stock = cmd!(shell, "apt-cache {options...} depends linux-image-amd64").ignore_status().read()?;
    let stock = stock.split_whitespace().skip(1).find(|word| word.starts_with("linux-image-"));
    let package = package.or(stock).context("apt knows no kernel; run `apt-get update`")?;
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
fn make_initramfs(shell: &Shell, folder: &Path, modules: &Path, script: &str) -> Result<()> {
    let files = folder.join("files");
    shell.remove_path(&files)?;
    shell.copy_file("/bin/busybox", shell.create_dir(files.join("bin"))?)?;
    let own = shell.create_dir(files.join("lib/modules").join(modules.file_name().unwrap_or_default()))?;
    let parts = MODULES.split(' ').flat_map(|part| [part.into(), format!("{part}.xz")]);
    let parts = parts.map(|part| modules.join("kernel").join(part)).filter(|part| part.exists());
    cmd!(shell, "cp -r {parts...} {own}").quiet().run()?;
    // Newer kernels have compressed modules, which busybox cannot load.
    cmd!(shell, "find {own} -name '*.xz' -exec unxz '{}' +").quiet().run()?;
    shell.write_file(files.join("tests"), script)?;
    shell.write_file(files.join("init"), INIT)?;
    let pack = "cd \"$0\" && chmod +x init && find . | cpio --quiet -o -H newc > ../initramfs";
    Ok(cmd!(shell, "sh -c {pack} {files}").quiet().run()?)
}

/// Inside another virtual machine, /dev/kvm may open and yet be unable to boot a kernel.
fn has_kvm(shell: &Shell, image: &Path) -> bool {
    let processor = shell.read_file("/proc/cpuinfo").unwrap_or_default();
    if !processor.split_whitespace().any(|flag| matches!(flag, "vmx" | "svm")) {
        return false;
    }
    let (machine, options) = (KVM.split(' ').chain(MACHINE.split(' ')), "console=ttyS0 quiet panic=-1");
    let boot = cmd!(shell, "timeout 8 qemu-system-x86_64 {machine...} -serial stdio -kernel {image} -append {options}");
    boot.stdin("").ignore_stderr().read().is_ok_and(|console| console.contains("Unable to mount root"))
}

pub fn run(project: &Project, suite: Option<&str>, package: Option<&str>, names: &[String]) -> Result<()> {
    packages::install(project, &[packages::BUILD, packages::DEMO, PACKAGES])?;
    let (shell, cargo, folder) = (&project.shell, &project.cargo, project.shell.create_dir(project.target.join("vm"))?);
    let (kernel, rtrace) = (fetch_kernel(shell, &folder, suite, package)?, project.build()?);
    let built =
        cmd!(shell, "{cargo} test --release --locked --workspace --test e2e --no-run --message-format json").read()?;
    let tests = built
        .split("\"executable\":\"")
        .filter_map(|rest| rest.split('"').next())
        .find(|path| path.contains("/deps/e2e-"))
        .context("the tests were not built")?;
    let listed = cmd!(shell, "{tests} --list {names...}").read()?;
    ensure!(listed.contains(": test"), "no test's name contains {}", names.join(" or "));

    let mut places = ["lib/modules", "usr/lib/modules"].into_iter().map(|place| shell.read_dir(kernel.join(place)));
    let modules = places.find_map(|found| found.ok()?.pop()).context("the package has no modules")?;
    let release = modules.file_name().unwrap_or_default().display();
    let script = format!(
        "export PATH=/usr/sbin:/usr/bin RTRACE_TEST_PROBES=\n'{}' doctor\n'{tests}' --test-threads 1 --include-ignored {} && echo {PASSED}",
        rtrace.display(),
        names.join(" ")
    );
    make_initramfs(shell, &folder, &modules, &script)?;

    let image = kernel.join(format!("boot/vmlinuz-{release}"));
    let accelerator = if has_kvm(shell, &image) { KVM } else { EMULATION };
    let machine = accelerator.split(' ').chain(MACHINE.split(' '));
    let files = "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap";
    let console = format!("stdio,id=console,logfile={}/log", folder.display());
    // On a busy machine, an emulated timer can miss the kernel's check at boot.
    let options = "console=ttyS0 loglevel=5 no_timer_check softlockup_panic=1 panic=-1";
    cmd!(shell, "timeout --foreground {TIMEOUT} qemu-system-x86_64 {machine...} -virtfs {files} -chardev {console}")
        .args(["-serial", "chardev:console", "-append", options, "-kernel"])
        .args([image, "-initrd".into(), folder.join("initramfs")])
        .run()?;
    let log = String::from_utf8_lossy(&shell.read_binary_file(folder.join("log"))?).into_owned();
    ensure!(log.contains(PASSED), "the tests have failed on {release}");
    let (_, since_boot) = log.split_once(&format!("\n{release}")).unwrap_or(("", &log));
    ensure!(!since_boot.contains(KERNEL_WARNING), "Linux {release} has printed a warning during the tests");
    Ok(())
}
