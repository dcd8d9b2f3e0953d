//! The disk limit: how much the files that a program wrote take up.
//!
//! Without a quota or a cgroup the only way to know is to look. Walks are spaced so that they take
//! a small share of one core, and a drop in the file system's free space brings the next one forward.

use std::{
    fs::{self, Permissions},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::fs::PermissionsExt,
    },
    path::PathBuf,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use rustix::{
    fs::{CWD, Mode, OFlags, Stat, fstat, openat},
    time::{ClockId, clock_gettime},
};

use terrarium_sandbox::Limit;

use crate::base::files;

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// No disk takes bytes faster than this per second, so a short run can be under its limit unseen.
const FASTEST_WRITE: f64 = 20e9;
/// File times come from a coarser clock than ours, so a file of the first moments can look older.
const TICK: i128 = 10_000_000;
/// Each level holds a descriptor, of which a process often has only 1,024.
pub(crate) const DEEPEST: usize = 400;
/// This stands for the bytes in folders that are deeper than that.
const TOO_DEEP: u64 = u64::MAX;

pub(super) struct DiskWatch {
    folders: Vec<PathBuf>,
    limit: u64,
    /// Files whose ctime is older than this were there before the program.
    since: i128,
    next_poll: Instant,
    next_walk: Instant,
    /// The free space at which the limit could have been reached, judging by the last walk.
    alarm: u64,
    /// The same, judging by the start. Below it, a walk also looks where the program has closed the way.
    floor: u64,
    walk: Option<(JoinHandle<u64>, Instant, u64)>,
    exceeded: Option<Limit>,
}

impl DiskWatch {
    pub(super) fn new(folders: &[PathBuf], limit: u64) -> Self {
        let now = clock_gettime(ClockId::Realtime);
        let mut watch = Self {
            folders: folders.to_vec(),
            limit,
            since: i128::from(now.tv_sec) * 1_000_000_000 + i128::from(now.tv_nsec),
            next_poll: Instant::now() + POLL_INTERVAL,
            next_walk: Instant::now() + Duration::from_secs(1),
            alarm: 0,
            floor: 0,
            walk: None,
            exceeded: None,
        };
        watch.alarm = watch.free().saturating_sub(limit);
        watch.floor = watch.alarm;
        watch
    }

    fn free(&self) -> u64 {
        let stat = self.folders.first().and_then(|folder| rustix::fs::statvfs(folder).ok());
        stat.map_or(0, |stat| stat.f_bavail.saturating_mul(stat.f_frsize))
    }

    /// How long until [`look`](Self::look) has something to do.
    pub(super) fn time_to_next_poll(&self) -> Duration {
        self.next_poll.saturating_duration_since(Instant::now())
    }

    /// Says, without waiting for a walk, whether the limit has been passed.
    pub(super) fn is_exceeded(&mut self) -> bool {
        let now = Instant::now();
        if now < self.next_poll {
            return false;
        }
        self.next_poll = now + POLL_INTERVAL;
        if let Some((walk, began, free)) = self.walk.take_if(|(walk, ..)| walk.is_finished()) {
            let used = walk.join().unwrap_or(0);
            self.exceeded = self.exceeded.or(self.judge(used));
            self.alarm = free.saturating_sub(self.limit.saturating_sub(used));
            self.next_walk = now + began.elapsed() * 100;
        }
        let free = self.free();
        if self.walk.is_none() && (now >= self.next_walk || free < self.alarm) {
            let (folders, since, pry) = (self.folders.clone(), self.since, free < self.floor);
            let walk = thread::Builder::new().spawn(move || written(&folders, since, pry));
            self.walk = walk.ok().map(|walk| (walk, now, free));
        }
        self.exceeded.is_some()
    }

    fn judge(&self, used: u64) -> Option<Limit> {
        if used == TOO_DEEP { Some(Limit::Depth) } else { (used > self.limit).then_some(Limit::Disk) }
    }

    /// The limit that a program which ran for `wall` has passed, if any.
    pub(super) fn finish(self, wall: Duration) -> Option<Limit> {
        let possible = wall.as_secs_f64().max(0.1) * FASTEST_WRITE > self.limit as f64
            || self.free() < self.alarm.max(self.floor);
        if self.exceeded.is_some() || !possible {
            return self.exceeded;
        }
        self.judge(written(&self.folders, self.since, true))
    }
}

fn written(folders: &[PathBuf], since: i128, pry: bool) -> u64 {
    let mut bytes = 0_u64;
    let mut count = |stat: &Stat| {
        if is_new(stat, since) {
            bytes = bytes.saturating_add(files::disk_use(stat));
        }
    };
    for folder in folders {
        if !pry {
            files::visit(folder, &mut count);
        } else if visit_closed(CWD, files::bytes(folder), since, 0, &mut count).is_none() {
            return TOO_DEEP;
        }
    }
    bytes
}

fn is_new(stat: &Stat, since: i128) -> bool {
    let stamp = files::Stamp::of(stat);
    // What the runner put there is dated by its source, or at least before the program began.
    stamp.ctime >= since || (stamp.ctime >= since - TICK && stamp.mtime == stamp.ctime)
}

/// As [`files::visit`], but a folder that the program closed is opened for as long as it is read.
///
/// Gives `None` if the program made folders too deep to measure.
fn visit_closed(
    parent: BorrowedFd<'_>,
    name: &[u8],
    since: i128,
    depth: usize,
    each: &mut impl FnMut(&Stat),
) -> Option<()> {
    let Ok(stat) = files::lstat(parent, name) else { return Some(()) };
    each(&stat);
    // The program may be alive, so the mode is set through a descriptor, which cannot become a link.
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let handle = files::kind(&stat).is_dir().then(|| openat(parent, name, flags, Mode::empty()).ok());
    let Some((stat, handle)) = handle.flatten().and_then(|fd| Some((fstat(&fd).ok()?, fd))) else {
        return Some(());
    };
    let touched = files::Stamp::of(&stat).ctime >= since - TICK;
    if depth >= DEEPEST {
        return (!touched).then_some(());
    }
    let set_mode = |mode| {
        fs::set_permissions(format!("/proc/self/fd/{}", handle.as_raw_fd()), Permissions::from_mode(mode))
    };
    let opened = touched && stat.st_mode & 0o500 != 0o500 && set_mode(stat.st_mode | 0o500).is_ok();
    let names = files::open_folder(&handle, b".").and_then(files::names).unwrap_or_default();
    let whole = names.iter().try_for_each(|name| visit_closed(handle.as_fd(), name, since, depth + 1, each));
    if opened {
        let _ = set_mode(stat.st_mode);
    }
    whole
}
