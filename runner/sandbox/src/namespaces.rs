//! The `namespaces` tier: a private root, process table, network and IPC, under Landlock.

use std::{
    ffi::{CString, OsString},
    fs::{self, File},
    io,
    os::{fd::AsRawFd, unix::fs::symlink},
    path::{Path, PathBuf},
    process::exit,
};

use rustix::{
    fs::{Mode, OFlags},
    mount::{
        MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_bind_recursive, mount_change, unmount,
    },
    net::{AddressFamily, SocketType},
    process::{
        Signal, WaitOptions, chdir, getegid, geteuid, pivot_root, set_parent_process_death_signal, waitpid,
    },
    thread::UnshareFlags,
};

use crate::{
    Mount, MountKind, Plan,
    confine::DEVICES,
    error::Context,
    sys::{self, SingleThreaded},
};

/// Makes the namespaces, and returns in their process 1. When that exits, the kernel kills the rest.
pub(crate) fn enter(single_threaded: &SingleThreaded, own_network: bool) -> Result<(), String> {
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    let mut flags = UnshareFlags::NEWUSER | UnshareFlags::NEWNS | UnshareFlags::NEWPID | UnshareFlags::NEWIPC;
    flags.set(UnshareFlags::NEWNET, own_network);
    single_threaded.unshare(flags).cannot("make a user namespace")?;
    // The user keeps their own ids, so files have the same owner inside and out.
    fs::write("/proc/self/setgroups", "deny").cannot("give up setgroups")?;
    fs::write("/proc/self/uid_map", format!("{uid} {uid} 1")).cannot("map the user id")?;
    fs::write("/proc/self/gid_map", format!("{gid} {gid} 1")).cannot("map the group id")?;
    if let Some(init) = single_threaded.fork().cannot("fork")? {
        let _ = waitpid(Some(init), WaitOptions::empty());
        exit(0);
    }
    set_parent_process_death_signal(Some(Signal::KILL)).cannot("follow the parent in death")?;
    // Its process group would otherwise be one that has no id in this namespace.
    rustix::process::setsid().cannot("start a session")?;
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .cannot("make mounts private")?;
    if own_network {
        let socket =
            rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None).cannot("make a socket")?;
        sys::raise_loopback(socket).cannot("bring loopback up")?;
    }
    Ok(())
}

/// Mounts on `staging` what every sandbox has. That needs no plan, so it can be done while one is made.
pub(crate) fn begin_root(staging: &Path) -> Result<(), String> {
    let root = Root(staging);
    let plain = MountFlags::NOSUID | MountFlags::NODEV;
    root.fresh("tmpfs", "/", plain, "mode=755")?;
    // Read-only, because root could otherwise chmod its files for the whole host.
    root.fresh("proc", "/proc", plain | MountFlags::NOEXEC | MountFlags::RDONLY, "")?;
    root.fresh("tmpfs", "/dev/shm", plain, "mode=1777")?;
    root.fresh(
        "devpts",
        "/dev/pts",
        MountFlags::NOSUID | MountFlags::NOEXEC,
        "ptmxmode=666,mode=620,max=256",
    )?;
    for device in DEVICES {
        // A read-only mount still lets a device be written, but not its mode.
        root.add(&Mount::bind(device, device, super::Access::Read))?;
    }
    let links = [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")];
    let links = links.map(|(name, fd)| (name, format!("/proc/self/fd{fd}")));
    for (name, target) in links.into_iter().chain([("ptmx", "pts/ptmx".to_owned())]) {
        symlink(target, root.path(Path::new("/dev").join(name))).cannot(format_args!("link /dev/{name}"))?;
    }
    Ok(())
}

/// Adds the plan's mounts to that root, and leaves the host's behind.
pub(crate) fn finish_root(plan: &Plan) -> Result<(), String> {
    let root = Root(Path::new(&plan.staging));
    // Parents come before what is mounted inside them.
    let mut mounts: Vec<_> = plan.mounts.iter().collect();
    mounts.sort_by_key(|mount| Path::new(&mount.at));
    mounts.into_iter().try_for_each(|mount| root.add(mount))?;

    sys::make_read_only(root.0, false).cannot("make the new root read-only")?;
    chdir(root.0).cannot("enter the new root")?;
    pivot_root(".", ".").cannot("pivot to the new root")?;
    unmount(".", UnmountFlags::DETACH).cannot("detach the host's root")
}

struct Root<'a>(&'a Path);

impl Root<'_> {
    fn path(&self, inside: impl AsRef<Path>) -> PathBuf {
        self.0.join(inside.as_ref().strip_prefix("/").unwrap_or(inside.as_ref()))
    }

    /// Mounts a new file system.
    fn fresh(
        &self,
        kind: &str,
        at: impl AsRef<Path>,
        flags: MountFlags,
        options: &str,
    ) -> Result<(), String> {
        let (at, path) = (at.as_ref().display(), self.path(&at));
        fs::create_dir_all(&path).cannot(format_args!("make {at}"))?;
        let options = CString::new(options).cannot("write mount options")?;
        mount(kind, &path, kind, flags, &*options).cannot(format_args!("mount {kind} at {at}"))
    }

    fn add(&self, Mount { at, kind }: &Mount) -> Result<(), String> {
        let (path, shown) = (self.path(at), at.display());
        let make_parent = || path.parent().map_or(Ok(()), fs::create_dir_all);
        match kind {
            // Inside a folder that is bound from the host, the link is there already.
            MountKind::Link { .. } if path.symlink_metadata().is_ok() => Ok(()),
            MountKind::Link { target } => {
                make_parent().and_then(|()| symlink(target, &path)).cannot(format_args!("link {shown}"))
            }
            MountKind::Bind { from, writable } => {
                if path.symlink_metadata().is_err() {
                    let made = if Path::new(from).is_dir() {
                        fs::create_dir_all(&path)
                    } else {
                        make_parent().and_then(|()| File::create(&path)).map(drop)
                    };
                    made.cannot(format_args!("make {shown}"))?;
                }
                mount_bind_recursive(from, &path).cannot(format_args!("bind {shown}"))?;
                if *writable {
                    return Ok(());
                }
                sys::make_read_only(&path, true).cannot(format_args!("make {shown} read-only"))
            }
            MountKind::Overlay { lower, upper, work } => {
                // Naming the layers by descriptor keeps commas and colons out of the options.
                let open =
                    |path: &OsString| rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
                let layers: Result<Vec<_>, _> = [upper, work, lower].into_iter().map(open).collect();
                let layers =
                    layers.map_err(io::Error::from).cannot(format_args!("open the layers of {shown}"))?;
                let names: Vec<_> =
                    layers.iter().map(|fd| format!("/proc/self/fd/{}", fd.as_raw_fd())).collect();
                let (upper, work, lower) = (&names[0], &names[1], &names[2]);
                // Without `volatile`, unmounting would sync the whole disk.
                let options = format!("userxattr,volatile,upperdir={upper},workdir={work},lowerdir={lower}");
                self.fresh("overlay", at, MountFlags::NOSUID | MountFlags::NODEV, &options)
            }
        }
    }
}
