//! A virtual machine with Debian's kernel, this host's `/usr`, and the programs under test.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use crate::{
    fixture_with, in_repository, installed,
    support::{Fixture, Run},
};

/// Only a hang reaches this, however loaded the machine is.
const DEADLINE: &str = "40m";

/// With random addresses, qemu would translate the same libraries again for every process. Guards against
/// speculation are slow to emulate, and nothing here speculates.
const KERNEL_ARGUMENTS: &str = "console=ttyS0 quiet panic=-1 norandmaps mitigations=off";

/// A guest that has run `checks.sh` and powered off.
pub(super) struct Guest {
    folder: Fixture,
}

impl Guest {
    /// Boots the guest and waits for its end, if this machine has what that needs.
    pub(super) fn run() -> Option<Self> {
        fixture_with("busybox")?;
        let folder = fixture_with("qemu-system-x86_64")?;
        let kernel = installed("debian-kernel/load-order")?.with_file_name("");
        let guest = Self { folder };
        guest.pack_initramfs(&kernel);
        guest.boot(&kernel);
        Some(guest)
    }

    /// A file that `checks.sh` left in `/results`.
    #[track_caller]
    pub(super) fn result(&self, name: &str) -> String {
        match fs::read_to_string(self.folder.path(&format!("results/{name}"))) {
            Ok(text) => text,
            Err(error) => panic!("the guest left no {name}: {error}\n{}", self.console()),
        }
    }

    fn console(&self) -> String {
        let bytes = fs::read(self.folder.path("console.log")).unwrap_or_default();
        format!("--- the guest's console\n{}", String::from_utf8_lossy(&bytes))
    }

    /// Copies a file or a folder of this host to `place` in the initramfs.
    fn add(&self, source: &Path, place: &str) {
        let target = self.folder.path(&format!("initramfs/{place}"));
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        self.folder.program("cp").arg("-RH").arg(source).arg(target).finish().code(0);
    }

    /// What is under `files/` becomes the guest's root.
    fn pack_initramfs(&self, kernel: &Path) {
        let busybox = PathBuf::from(self.folder.sh("command -v busybox").trim());
        self.add(&busybox, "bin/busybox");
        self.add(&kernel.join("modules"), "modules");
        self.add(&kernel.join("load-order"), "load-order");
        self.add(&in_repository("tests/tools/debian_kernel/init.sh"), "init");
        self.add(&in_repository("tests/tools/debian_kernel/checks.sh"), "files/checks.sh");
        self.add(&env::current_exe().unwrap(), "files/cases");
        // `cc` is a link that leads through this folder.
        self.add(Path::new("/etc/alternatives"), "files/etc/alternatives");

        // The cases have these paths compiled into them.
        let binary = self.folder.binary();
        for path in [binary, &in_repository("tests/support"), &in_repository("tests/confinement")] {
            self.add(path, &format!("files{}", path.display()));
        }
        std::os::unix::fs::symlink(binary, self.folder.path("initramfs/files/terrarium")).unwrap();

        self.folder.sh("cd initramfs; chmod -R a+rX .; find . | busybox cpio -o -H newc -R 0:0 > ../initrd");
    }

    fn boot(&self, kernel: &Path) {
        self.folder.sh("mkdir results; truncate --size 2G disk");
        let mut qemu = self.folder.program("timeout");
        qemu.args(["--foreground", DEADLINE, "nice", "qemu-system-x86_64"]);
        qemu.args(["-nodefaults", "-nic", "none", "-display", "none", "-no-reboot"]);
        qemu.args(["-accel", "tcg", "-m", "2G"]);
        // The guest's clock counts its instructions, so a busy host makes no deadline in it pass.
        qemu.args(["-icount", "shift=0", "-rtc", "clock=vm"]);
        qemu.arg("-kernel").arg(kernel.join("vmlinuz"));
        qemu.args(["-initrd", "initrd", "-append", KERNEL_ARGUMENTS]);
        qemu.args(["-serial", "file:console.log"]);
        qemu.args(["-drive", "file=disk,format=raw,if=virtio,cache=unsafe"]);
        qemu.args([
            "-virtfs",
            "local,path=/usr,mount_tag=usr,security_model=none,multidevs=remap,readonly=on",
        ]);
        qemu.args(["-virtfs", "local,path=results,mount_tag=results,security_model=none"]);

        // `finish` would give up too soon.
        let output = qemu.output().unwrap();
        assert!(
            output.status.success(),
            "qemu ended with {}, where 124 means that it ran for {DEADLINE}\n{}\n{}\n{}",
            output.status,
            String::from_utf8_lossy(&output.stderr),
            self.console(),
            fs::read_to_string(self.folder.path("results/cases.log")).unwrap_or_default(),
        );
    }
}
