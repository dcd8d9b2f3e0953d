//! Stopping a run or a loop from another process, with no process id to go stale: a FIFO.

use std::{
    fs::{self, File},
    io::{Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    thread,
};

use rustix::fs::{CWD, FileType, Mode, mknodat};

use crate::{Context, Result};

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
        let path = folder.join("doorbell");
        let _ = fs::remove_file(&path);
        mknodat(CWD, &path, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0).at("make", &path)?;
        // Open for writing too, it never reads as ended.
        let fifo = File::options().read(true).write(true).open(&path).at("open", &path)?;
        let mut listener = fifo.try_clone().at("open", &path)?;
        let listen = move || {
            let mut byte = [0];
            if listener.read_exact(&mut byte).is_ok() && byte == [RING] {
                answer();
            }
        };
        thread::Builder::new().spawn(listen).cannot("start a thread")?;
        Ok(Self { path, fifo })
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
        File::options().write(true).custom_flags(libc::O_NONBLOCK).open(folder.join("doorbell")).ok()
    }
}

impl Drop for Doorbell {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
        // Any other byte lets the thread go.
        let _ = self.fifo.write_all(&[0]);
    }
}
