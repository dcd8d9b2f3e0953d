//! What an entry leaves in the store: its lock, its last run, and its logs.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use terrarium_receipt::Digest;
use terrarium_runner::{
    Context, Result,
    files::{self, Durability},
    store::Store,
};

use super::{Entry, LoopsFile};

const KEPT_LOGS: usize = 10;
const LONGEST_LOG: usize = 1 << 20;
const CUT: &[u8] = b"[earlier output was dropped]\n";

/// One run of an entry. One that has no end is under way, or its heartbeat was killed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub(crate) name: String,
    pub started_at: Timestamp,
    pub finished_at: Option<Timestamp>,
    /// For a command that a signal ended, 128 and the signal's number.
    pub exit_code: Option<u8>,
}

/// An entry's folder.
pub struct EntryLog(PathBuf);

/// The sole right to run an entry.
pub(super) struct EntryLease(pub(super) File);

impl Drop for EntryLease {
    /// Closing is not enough: a daemon that the command left behind may hold a copy.
    fn drop(&mut self) {
        if let Err(error) = self.0.unlock() {
            tracing::warn!(%error, "an entry's lock could not be released");
        }
    }
}

impl EntryLog {
    pub fn of(store: &Store, file: &LoopsFile, entry: &Entry) -> Self {
        let plain = entry.name.chars().take(40).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' });
        let name = format!("{}-{}", plain.collect::<String>(), Digest::of(&entry.name).short());
        Self(store.heartbeats().join(Digest::of(files::bytes(&file.path)).short()).join(name))
    }

    /// Takes the lease, unless the entry is running.
    pub(super) fn take_lease(&self) -> Result<Option<EntryLease>> {
        let path = self.0.join("lock");
        let made = files::make_private(&self.0).and_then(|()| File::create(&path));
        let file = made.and_then(|_| File::open(&path)).at("open", &path)?;
        // `is_running` holds the lock for an instant.
        for _ in 0..4 {
            match file.try_lock() {
                Ok(()) => return Ok(Some(EntryLease(file))),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(5)),
                Err(TryLockError::Error(error)) => return Err(error).at("lock", &path),
            }
        }
        Ok(None)
    }

    pub fn is_running(&self) -> bool {
        File::open(self.0.join("lock")).is_ok_and(|file| file.try_lock_shared().is_err())
    }

    pub fn last(&self) -> Option<Record> {
        serde_json::from_slice(&fs::read(self.0.join("last.json")).ok()?).ok()
    }

    pub(super) fn record(&self, record: &Record) -> Result<()> {
        let (path, text) = (self.0.join("last.json"), serde_json::to_vec(record).cannot("encode a run")?);
        files::replace(&path, &text, 0o600, Durability::Process).at("write", &path)
    }

    /// A new, empty file for a run's ticks to report to.
    pub(super) fn new_ticks(&self) -> Result<PathBuf> {
        let path = self.0.join("ticks");
        File::create(&path).at("write", &path).map(|_| path)
    }

    /// The log of the last run, or of one so many before it.
    pub fn log_path(&self, age: usize) -> PathBuf {
        self.0.join(format!("{age}.log"))
    }

    pub(super) fn new_log(&self) -> Result<Log> {
        for age in (1..KEPT_LOGS).rev() {
            if let Err(error) = fs::rename(self.log_path(age - 1), self.log_path(age))
                && error.kind() != io::ErrorKind::NotFound
            {
                tracing::warn!(%error, age, "an older log could not be kept");
            }
        }
        let path = self.log_path(0);
        Ok(Log { file: File::create(&path).at("write", &path)?, path, length: 0 })
    }

    /// The last lines of the last run's output.
    pub fn tail(&self, lines: usize) -> Result<Vec<String>> {
        let path = self.log_path(0);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            read => read.at("read", &path)?,
        };
        let text = String::from_utf8_lossy(&bytes);
        Ok(text.lines().skip(text.lines().count().saturating_sub(lines)).map(str::to_owned).collect())
    }
}

/// A run's output. When it is full, its older half is dropped.
pub(super) struct Log {
    path: PathBuf,
    file: File,
    length: usize,
}

impl Log {
    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        if self.length + bytes.len() > LONGEST_LOG {
            (self.file, self.length) = halve(&self.path).at("shorten", &self.path)?;
        }
        self.length += bytes.len();
        self.file.write_all(bytes).at("write", &self.path)
    }
}

fn halve(path: &Path) -> io::Result<(File, usize)> {
    let old = fs::read(path)?;
    let half = &old[old.len() / 2..];
    let line = half.iter().take(4096).position(|byte| *byte == b'\n').map_or(0, |end| end + 1);
    let new = [CUT, &half[line..]].concat();
    files::replace(path, &new, 0o600, Durability::Process)?;
    Ok((File::options().append(true).open(path)?, new.len()))
}
