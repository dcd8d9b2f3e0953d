//! Stopping a run or a loop from another process, with no process id to go stale: a FIFO.

use std::{
    fs::{self, File},
    io::{Read, Write},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::fs::OpenOptionsExt,
    },
    path::{Path, PathBuf},
    thread,
};

use rustix::fs::{CWD, FileType, Mode, mknodat};

use crate::{Context, Result};

const NAME: &str = "doorbell";
const RING: u8 = b'!';

/// A bell that is listened to until this is dropped.
#[derive(Debug)]
pub struct Doorbell {
    path: PathBuf,
    fifo: File,
}

impl Doorbell {
    /// Calls `answer` when [`ring`](Self::ring) is first called for `folder`.
    pub fn hang(folder: &Path, answer: impl FnOnce() + Send + 'static) -> Result<Self> {
        let bell = Self::unattended(folder)?;
        let mut listener = bell.fifo.try_clone().at("open", &bell.path)?;
        let listen = move || {
            let mut byte = [0];
            if listener.read_exact(&mut byte).is_ok() && byte == [RING] {
                answer();
            }
        };
        thread::Builder::new().spawn(listen).cannot("start a thread")?;
        Ok(bell)
    }

    /// A bell with no thread. Its descriptor is readable from the first ring on.
    pub(crate) fn unattended(folder: &Path) -> Result<Self> {
        Self::take_down(folder);
        let path = folder.join(NAME);
        mknodat(CWD, &path, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0).at("make", &path)?;
        // Open for writing too, it never reads as ended.
        let fifo = File::options().read(true).write(true).open(&path).at("open", &path)?;
        Ok(Self { path, fifo })
    }

    /// Removes the bell of a process that has died.
    pub(crate) fn take_down(folder: &Path) {
        let _ = fs::remove_file(folder.join(NAME));
    }

    /// Says whether anyone was listening.
    pub fn ring(folder: &Path) -> bool {
        Self::reach(folder).is_some_and(|mut fifo| fifo.write_all(&[RING]).is_ok())
    }

    /// Whether anyone is listening.
    pub fn is_answered(folder: &Path) -> bool {
        Self::reach(folder).is_some()
    }

    fn reach(folder: &Path) -> Option<File> {
        File::options().write(true).custom_flags(libc::O_NONBLOCK).open(folder.join(NAME)).ok()
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fifo.as_fd()
    }
}

impl Drop for Doorbell {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
        // Any other byte lets the thread go.
        let _ = self.fifo.write_all(&[0]);
    }
}
