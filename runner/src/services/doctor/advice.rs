//! Why a host refuses the `namespaces` tier, as far as `/proc` tells, and what to change.

use std::fs;

use serde::Serialize;
use terrarium_policies::Host;

#[derive(Clone, Debug, Serialize)]
pub struct Advice {
    /// A fixed name for the cause.
    pub(crate) id: &'static str,
    pub cause: String,
    /// One step to a line.
    pub fix: String,
}

const APPARMOR_FIX: &str = "give this binary a profile that allows them:
  terrarium doctor --apparmor | sudo tee /etc/apparmor.d/terrarium
  sudo apparmor_parser -r /etc/apparmor.d/terrarium";

/// Settings of the kernel that refuse at 0, with a value that allows.
const SWITCHES: [(&str, u32); 6] = [
    ("kernel.unprivileged_userns_clone", 1),
    ("user.max_user_namespaces", 16384),
    ("user.max_mnt_namespaces", 16384),
    ("user.max_pid_namespaces", 16384),
    ("user.max_ipc_namespaces", 16384),
    ("user.max_net_namespaces", 16384),
];

pub(super) fn for_host(host: &Host) -> Vec<Advice> {
    advise(host.var("TERRARIUM_DEPTH").is_some(), &|path| fs::read_to_string(path).ok())
}

fn advise(nested: bool, read: &dyn Fn(&str) -> Option<String>) -> Vec<Advice> {
    let mut all = Vec::new();
    let mut add = |id, cause: &str, fix: &str| all.push(Advice { id, cause: cause.into(), fix: fix.into() });
    if nested {
        let cause = "this is inside a terrarium sandbox, which refuses new namespaces";
        add("nested", cause, "nothing: runs here use the portable tier, within the outer sandbox");
        return all;
    }
    let is = |name: &str, value: &str| {
        read(&format!("/proc/sys/{}", name.replace('.', "/"))).is_some_and(|text| text.trim() == value)
    };
    if is("kernel.apparmor_restrict_unprivileged_userns", "1") {
        let cause = "AppArmor restricts user namespaces (kernel.apparmor_restrict_unprivileged_userns is 1)";
        add("apparmor", cause, APPARMOR_FIX);
    }
    for (name, value) in SWITCHES.into_iter().filter(|(name, _)| is(name, "0")) {
        let fix =
            format!("sudo sysctl {name}={value}\nto keep it, put that setting in a file in /etc/sysctl.d");
        add(name, &format!("{name} is 0"), &fix);
    }
    let status = read("/proc/self/status").unwrap_or_default();
    if status.lines().any(|line| line.split_whitespace().eq(["Seccomp:", "2"])) {
        add(
            "seccomp",
            "a seccomp filter is on this process, as in a container or another sandbox, and may refuse them",
            "allow unshare, mount, mount_setattr, umount2 and pivot_root in its profile\n\
             Docker: --security-opt seccomp=PROFILE.json, and an AppArmor profile that allows mounts",
        );
    }
    if let Some(path) = masked(&read("/proc/self/mountinfo").unwrap_or_default()) {
        add(
            "masked-proc",
            &format!("{path} is covered by a mount, so the kernel refuses a new /proc"),
            "Docker: --security-opt systempaths=unconfined\nPodman: --security-opt unmask=ALL",
        );
    }
    if all.is_empty() {
        all.push(Advice {
            id: "unknown",
            cause: "no setting that terrarium knows of explains it".into(),
            fix: "look for a kernel without CONFIG_USER_NS, a chroot, or a denial in the kernel's log".into(),
        });
    }
    all
}

/// The first part of `/proc` that a mount hides. The folders that are made to be mounted on hide nothing.
fn masked(mountinfo: &str) -> Option<&str> {
    const EMPTY: [&str; 2] = ["/proc/sys/fs/binfmt_misc", "/proc/fs/nfsd"];
    let mut places = mountinfo.lines().filter_map(|line| line.split(' ').nth(4));
    places.find(|place| place.starts_with("/proc/") && !EMPTY.contains(place))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn causes(nested: bool, files: &[(&str, &str)]) -> Vec<&'static str> {
        let read = |path: &str| files.iter().find(|file| file.0 == path).map(|file| file.1.to_owned());
        advise(nested, &read).iter().map(|advice| advice.id).collect()
    }

    #[test]
    fn each_cause_is_named_only_when_it_is_there() {
        let (sound, hidden) = ("1 2 0:3 / /proc/sys/fs/binfmt_misc rw\n", "1 2 0:3 /null /proc/kcore rw\n");
        for (path, allows, refuses, id) in [
            ("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "0\n", "1\n", "apparmor"),
            ("/proc/sys/kernel/unprivileged_userns_clone", "1\n", "0\n", "kernel.unprivileged_userns_clone"),
            ("/proc/sys/user/max_user_namespaces", "100\n", "0\n", "user.max_user_namespaces"),
            ("/proc/self/status", "Seccomp:\t0\nSeccomp_filters:\t2\n", "Seccomp:\t2\n", "seccomp"),
            ("/proc/self/mountinfo", sound, hidden, "masked-proc"),
        ] {
            assert_eq!(causes(false, &[(path, allows)]), ["unknown"], "{path}");
            assert_eq!(causes(false, &[(path, refuses)]), [id]);
            assert_eq!(causes(true, &[(path, refuses)]), ["nested"]);
        }
    }
}
