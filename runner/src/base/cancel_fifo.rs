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

/// The FIFO's name in its folder. Processes of other releases look for it by this name.
const NAME: &str = "doorbell";
const CANCEL: u8 = b'!';

/// A FIFO through which other processes can ask for a stop, until this is dropped.
#[derive(Debug)]
pub struct CancelFifo {
    path: PathBuf,
    fifo: File,
}

impl CancelFifo {
    /// Calls `on_cancel` on a thread of its own, when [`send`](Self::send) is first called for `folder`.
    pub fn listen(folder: &Path, on_cancel: impl FnOnce() + Send + 'static) -> Result<Self> {
        let this = Self::make(folder)?;
        let mut reader = this.fifo.try_clone().at("open", &this.path)?;
        let listen = move || {
            let mut byte = [0];
            if reader.read_exact(&mut byte).is_ok() && byte == [CANCEL] {
                on_cancel();
            }
        };
        thread::Builder::new().spawn(listen).cannot("start a thread")?;
        Ok(this)
    }

    /// Makes a FIFO with no thread. Its descriptor is readable from the first request on.
    pub(crate) fn make(folder: &Path) -> Result<Self> {
        Self::remove(folder);
        let path = folder.join(NAME);
        mknodat(CWD, &path, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0).at("make", &path)?;
        // As it is open for writing too, a read never sees the end of the file.
        let fifo = File::options().read(true).write(true).open(&path).at("open", &path)?;
        Ok(Self { path, fifo })
    }

    /// Removes the FIFO of a process that has died, if there is one.
    pub(crate) fn remove(folder: &Path) {
        let _ = fs::remove_file(folder.join(NAME));
    }

    /// Asks whoever listens in `folder` to stop, and says whether anyone was listening.
    pub fn send(folder: &Path) -> bool {
        open_for_writing(folder).is_some_and(|mut fifo| fifo.write_all(&[CANCEL]).is_ok())
    }

    /// Whether anyone is listening in `folder`.
    pub fn has_listener(folder: &Path) -> bool {
        open_for_writing(folder).is_some()
    }

    #[deprecated(note = "use `listen`")]
    pub fn hang(folder: &Path, answer: impl FnOnce() + Send + 'static) -> Result<Self> {
        Self::listen(folder, answer)
    }

    #[deprecated(note = "use `send`")]
    pub fn ring(folder: &Path) -> bool {
        Self::send(folder)
    }

    #[deprecated(note = "use `has_listener`")]
    pub fn is_answered(folder: &Path) -> bool {
        Self::has_listener(folder)
    }
}

/// Opening a FIFO without blocking fails unless it has a reader.
fn open_for_writing(folder: &Path) -> Option<File> {
    File::options().write(true).custom_flags(libc::O_NONBLOCK).open(folder.join(NAME)).ok()
}

impl AsFd for CancelFifo {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fifo.as_fd()
    }
}

impl Drop for CancelFifo {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
        // Any other byte than `CANCEL` ends the listening thread.
        let _ = self.fifo.write_all(&[0]);
    }
}
