//! The processes below the supervisor: measuring them, and killing them.

use std::{collections::HashMap, fs, os::unix::fs::MetadataExt, time::Duration};

use crate::{Limit, Limits, Plan, Tier};
use rustix::{
    io::Errno,
    process::{
        Pid, Signal, WaitOptions, WaitStatus, getpgid, getpgrp, getpid, kill_process, kill_process_group,
        wait,
    },
};

/// Threads are not processes, but they too use up process ids.
const THREADS_PER_PROCESS: u64 = 16;
const FEWEST_THREADS: u64 = 1024;

/// Kills and reaps until the kernel says that this process has no child.
///
/// Only its own children are signalled: until they are reaped, their ids cannot be reused. As each
/// one dies, its children become ours, and the next round takes them.
pub(crate) fn kill_all(reaped: &mut impl FnMut(Pid, WaitStatus)) {
    let mut pause = Duration::from_micros(50);
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) => reaped(pid, status),
            Err(Errno::CHILD) => return,
            Ok(None) | Err(_) => {
                for child in children(getpid()) {
                    // A group dies at once, forks in flight included. The program began its own
                    // session, so any group but ours holds only the sandbox's processes.
                    if let Some(group) = getpgid(Some(child)).ok().filter(|g| *g != getpgrp() && !g.is_init())
                    {
                        let _ = kill_process_group(group, Signal::KILL);
                    }
                    let _ = kill_process(child, Signal::KILL);
                }
                std::thread::sleep(pause);
                pause = (pause * 2).min(Duration::from_millis(2));
            }
        }
    }
}

fn numbered(folder: &str) -> impl Iterator<Item = Pid> + use<> {
    let names = fs::read_dir(folder).into_iter().flatten().flatten();
    names.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
}

/// A process chooses its own name, which need not be UTF-8.
fn read(path: String) -> Option<String> {
    fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// The number on the line of a `/proc` file that begins with `key`.
fn field(text: &str, key: &str) -> u64 {
    let line = text.lines().find_map(|line| line.strip_prefix(key));
    line.and_then(|rest| rest.split_whitespace().next()?.parse().ok()).unwrap_or(0)
}

fn children(parent: Pid) -> Vec<Pid> {
    if fs::exists("/proc/thread-self/children").unwrap_or(false) {
        let lists = numbered(&format!("/proc/{parent}/task"));
        let lists: Vec<_> =
            lists.filter_map(|task| read(format!("/proc/{parent}/task/{task}/children"))).collect();
        lists
            .iter()
            .flat_map(|list| list.split_whitespace())
            .filter_map(|id| Pid::from_raw(id.parse().ok()?))
            .collect()
    } else {
        // A kernel built without CONFIG_PROC_CHILDREN.
        let parent = parent.as_raw_pid() as u64;
        numbered("/proc")
            .filter(|pid| {
                read(format!("/proc/{pid}/status")).is_some_and(|text| field(&text, "PPid:") == parent)
            })
            .collect()
    }
}

/// Every process of the sandbox.
pub(crate) fn descendants() -> Vec<Pid> {
    let mut found = children(getpid());
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children(*parent));
        next += 1;
    }
    found
}

/// Whether the process or the thread with this id is one of the sandbox's.
pub(crate) fn is_a_descendant(mut id: u64) -> bool {
    let own = getpid().as_raw_pid() as u64;
    while let Some(status) = read(format!("/proc/{id}/status")) {
        id = field(&status, "PPid:");
        if id == own {
            return true;
        }
    }
    false
}

/// What the whole tree uses at one moment.
#[derive(Default)]
pub(crate) struct Usage {
    pub(crate) memory: u64,
    processes: u64,
    threads: u64,
    /// Disk held by files that are open but have no name, which no walk finds.
    unnamed_files: u64,
}

impl Usage {
    pub(crate) fn measure(plan: &Plan) -> Self {
        let mut usage = Self::default();
        let (mut resident, mut unnamed) = (Vec::new(), HashMap::new());
        let mut pending = children(getpid());
        while let Some(pid) = pending.pop() {
            usage.processes += 1;
            if usage.processes > plan.limits.processes {
                return usage;
            }
            let Some(folder) = live_thread(pid) else { continue };
            let status = read(format!("{folder}/status")).unwrap_or_default();
            let kib = |key| field(&status, key) * 1024;
            usage.threads += field(&status, "Threads:");
            unnamed_files(&folder, &mut unnamed);
            resident.push((folder, kib("RssAnon:") + kib("VmSwap:"), kib("RssShmem:")));
            pending.extend(children(pid));
        }
        let held =
            |in_memory| unnamed.values().filter(|file| file.0 == in_memory).map(|file| file.1).sum::<u64>();
        usage.unnamed_files = held(false);
        let unmapped =
            held(true) + if plan.confinement.tier == Tier::Namespaces { private_shared_memory() } else { 0 };
        // Shared memory is seen both where it is mapped and where it is kept, and counts once.
        let total = |parts: &[(u64, u64)]| {
            parts.iter().map(|part| part.0).sum::<u64>()
                + parts.iter().map(|part| part.1).sum::<u64>().max(unmapped)
        };
        usage.memory = total(&resident.iter().map(|(_, own, shared)| (*own, *shared)).collect::<Vec<_>>());
        if usage.memory > plan.limits.memory {
            // After a fork, both processes count the same pages. Dividing them up is slow but exact.
            let exact =
                |(folder, own, shared): &(String, u64, u64)| match read(format!("{folder}/smaps_rollup")) {
                    Some(text) => {
                        let kib = |key| field(&text, key) * 1024;
                        (kib("Pss_Anon:") + kib("SwapPss:"), kib("Pss_Shmem:"))
                    }
                    None => (*own, *shared),
                };
            usage.memory = total(&resident.iter().map(exact).collect::<Vec<_>>());
        }
        usage
    }

    pub(crate) fn exceeds(&self, limits: &Limits) -> Option<Limit> {
        let most_threads = limits.processes.saturating_mul(THREADS_PER_PROCESS).max(FEWEST_THREADS);
        if self.processes > limits.processes || self.threads > most_threads {
            Some(Limit::Processes)
        } else if self.memory > limits.memory {
            Some(Limit::Memory)
        } else {
            (self.unnamed_files > limits.disk).then_some(Limit::Disk)
        }
    }
}

/// The `/proc` folder of a thread of `pid` that has memory. The first thread may have exited.
pub(crate) fn live_thread(pid: Pid) -> Option<String> {
    let has_memory =
        |folder: &String| read(format!("{folder}/statm")).is_some_and(|text| !text.starts_with("0 "));
    let threads = || numbered(&format!("/proc/{pid}/task")).map(|task| format!("/proc/{pid}/task/{task}"));
    Some(format!("/proc/{pid}")).filter(has_memory).or_else(|| threads().find(has_memory))
}

/// Notes each open file that has no name: whether it lives in memory, and its size.
fn unnamed_files(folder: &str, found: &mut HashMap<(u64, u64), (bool, u64)>) {
    for fd in fs::read_dir(format!("{folder}/fd")).into_iter().flatten().flatten() {
        if let Some(file) = fs::metadata(fd.path()).ok().filter(|file| file.is_file() && file.nlink() == 0) {
            let memfd =
                fs::read_link(fd.path()).is_ok_and(|name| name.to_string_lossy().starts_with("/memfd:"));
            found.insert((file.dev(), file.ino()), (memfd, file.blocks() * 512));
        }
    }
}

/// What the sandbox's own `/dev/shm` and System V segments hold.
fn private_shared_memory() -> u64 {
    let posix = rustix::fs::statvfs("/dev/shm").map_or(0, |fs| (fs.f_blocks - fs.f_bfree) * fs.f_frsize);
    let segments = read("/proc/sysvipc/shm".to_owned()).unwrap_or_default();
    let resident = |line: &str| line.split_whitespace().nth_back(1)?.parse::<u64>().ok();
    posix + segments.lines().filter_map(resident).sum::<u64>()
}
