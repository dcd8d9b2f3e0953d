//! Sleeping until a file in a folder changes.

use std::{os::fd::OwnedFd, path::Path, thread, time::Duration};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::inotify::{self, CreateFlags, WatchFlags},
};

/// Make it before looking at the folder, so that no change falls between the look and the sleep.
#[derive(Debug)]
pub struct Watch(Option<OwnedFd>);

impl Watch {
    pub fn on(folder: &Path) -> Self {
        let changes = WatchFlags::MODIFY | WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVED_TO;
        let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        Self(queue.filter(|queue| inotify::add_watch(queue, folder, changes).is_ok()))
    }

    /// Returns once something has changed since the last call, and after `most` at the latest.
    pub fn sleep(&self, most: Option<Duration>) {
        // A user has only so many inotify instances.
        let Some(queue) = &self.0 else { return thread::sleep(Duration::from_millis(200)) };
        let most = most.and_then(|most| Timespec::try_from(most).ok());
        let _ = poll(&mut [PollFd::new(queue, PollFlags::IN)], most.as_ref());
        while let Ok(1..) = rustix::io::read(queue, &mut [0; 4096]) {}
    }
}
