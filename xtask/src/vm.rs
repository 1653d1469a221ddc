//! Runs tests on another kernel, in QEMU. The guest sees this machine's files, and changes none.

use crate::{packages, project::Project};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use xshell::cmd;

const PACKAGES: &[&str] = &["busybox-static", "cpio", "libmpich-dev", "mpich", "procps", "qemu-system-x86"];
const MODULES: [&str; 6] = ["drivers/virtio", "net/9p", "fs/9p", "fs/fscache", "fs/netfs", "fs/overlayfs"];
const PASSED: &str = "all tests have passed";

const INIT: &str = r#"#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir -p /proc /host /changes /root
mount -t proc none /proc
depmod && modprobe -a virtio_pci 9pnet_virtio 9p overlay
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
fn fetch_kernel(project: &Project, folder: &Path, package: Option<&str>) -> Result<PathBuf> {
    let shell = &project.shell;
    let stock = cmd!(shell, "apt-cache depends linux-image-amd64").read()?;
    let package = package.or(stock.split_whitespace().nth(2)).context("apt knows no kernel; run `apt-get update`")?;
    let unpacked = folder.join(package);
    if !unpacked.exists() {
        let download = shell.create_temp_dir()?;
        let _there = shell.push_dir(download.path());
        cmd!(shell, "apt-get download {package}").run()?;
        cmd!(shell, "dpkg-deb --extract").args(shell.read_dir(".")?).arg(&unpacked).run()?;
    }
    Ok(unpacked)
}

pub fn run(project: &Project, package: Option<&str>, names: &[String]) -> Result<()> {
    packages::install(project, &[packages::BUILD, packages::DEMO, PACKAGES])?;
    let (shell, cargo, folder) = (&project.shell, &project.cargo, project.shell.create_dir(project.target.join("vm"))?);
    let (kernel, files, rtrace) = (fetch_kernel(project, &folder, package)?, folder.join("files"), project.build()?);
    let built =
        cmd!(shell, "{cargo} test --release --locked --workspace --test e2e --no-run --message-format json").read()?;
    let tests = built
        .split("\"executable\":\"")
        .filter_map(|rest| rest.split('"').next())
        .find(|path| path.contains("/deps/e2e-"));
    let modules = shell.read_dir(kernel.join("lib/modules"))?.pop().context("the package has no modules")?;
    let release = modules.file_name().context("the package has no release")?;

    shell.remove_path(&files)?;
    shell.copy_file("/bin/busybox", shell.create_dir(files.join("bin"))?)?;
    let own = shell.create_dir(files.join("lib/modules").join(release))?;
    cmd!(shell, "cp -r")
        .args(MODULES.iter().map(|part| modules.join("kernel").join(part)).filter(|part| part.exists()))
        .arg(own)
        .quiet()
        .run()?;
    let (tests, names) = (tests.context("the tests were not built")?, names.join(" "));
    let script = format!(
        "export PATH=/usr/sbin:/usr/bin RTRACE_TEST_PROBES=\n'{}' doctor && '{tests}' --test-threads 1 {names} && echo {PASSED}",
        rtrace.display()
    );
    shell.write_file(files.join("tests"), script)?;
    shell.write_file(files.join("init"), INIT)?;
    let pack = "cd \"$0\" && chmod +x init && find . | cpio --quiet -o -H newc > ../initramfs";
    cmd!(shell, "sh -c {pack} {files}").quiet().run()?;

    let options = "console=ttyS0 loglevel=5 softlockup_panic=1 panic=-1";
    // With a thread for each processor, the guest locks up under QEMU 7.2.
    let machine =
        "-accel tcg,thread=single -cpu max -smp 2 -m 4G -nic none -display none -no-reboot -serial chardev:console \
        -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"
            .split_whitespace();
    let (console, image) = (
        format!("stdio,id=console,logfile={}/log", folder.display()),
        kernel.join(format!("boot/vmlinuz-{}", release.display())),
    );
    cmd!(shell, "qemu-system-x86_64 {machine...} -chardev {console} -kernel {image} -initrd {folder}/initramfs -append {options}").run()?;
    ensure!(shell.read_file(folder.join("log"))?.contains(PASSED), "the tests have failed on {}", release.display());
    Ok(())
}
