//! Logs of bounded size: the head of a stream, and its tail.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use terrarium_receipt::{
    Digest, Hasher, RunId, RunResult,
    record::{Log, Phase, Trial},
};

use super::{Step, Stream, setup_steps};
use crate::{Context, Result, store::Store};

/// Where a stream is stored. One that was empty has no file.
pub fn log_path(store: &Store, id: RunId, step: Step, stream: Stream) -> PathBuf {
    named_log_path(store, id, step.name(), stream)
}

/// Where a stream of a trial is stored. Of several repeats, the last one's is kept.
pub fn trial_log_path(store: &Store, id: RunId, trial: Trial, stream: Stream) -> PathBuf {
    named_log_path(store, id, trial.as_str(), stream)
}

pub(super) fn named_log_path(store: &Store, id: RunId, name: &str, stream: Stream) -> PathBuf {
    store.run_folder(id).join(format!("{name}.{}", stream.name()))
}

/// The digest of each of a run's logs that is not empty, and its path in `store`.
pub(crate) fn signed_logs(result: &RunResult, store: &Store) -> Vec<(Digest, PathBuf)> {
    let mut logs = Vec::new();
    // Each repeat writes over the logs of the one before.
    let trials = result.tests.iter().flat_map(|tests| &tests.trials);
    let last_of_each: BTreeMap<_, _> = trials.map(|record| (record.trial, &record.proof)).collect();
    for (trial, phase) in last_of_each {
        for (stream, log) in [(Stream::Stdout, &phase.stdout), (Stream::Stderr, &phase.stderr)] {
            if log.bytes > 0 {
                logs.push((log.sha256, trial_log_path(store, result.run_id, trial, stream)));
            }
        }
    }
    for (step, phase) in steps_that_ran(result) {
        for (stream, log) in [(Stream::Stdout, &phase.stdout), (Stream::Stderr, &phase.stderr)] {
            if log.bytes > 0 {
                logs.push((log.sha256, log_path(store, result.run_id, step, stream)));
            }
        }
    }
    logs
}

fn steps_that_ran(result: &RunResult) -> Vec<(Step, &Phase)> {
    let main_steps =
        [(Step::Baseline, &result.baseline), (Step::Child, &result.child), (Step::Proof, &result.proof)];
    let mut steps = Vec::new();
    for (step, phase) in main_steps {
        if let Some(phase) = phase {
            steps.push((step, phase));
        }
    }

    steps.extend(setup_steps(result));
    steps
}

/// The whole lines in the last part of a log.
pub fn log_tail(path: &Path) -> String {
    const TAIL: u64 = 32 << 10;
    let read = || -> io::Result<String> {
        let (mut file, mut bytes) = (File::open(path)?, Vec::new());
        let skipped = file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL)))?;
        file.take(TAIL).read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        match text.split_once('\n') {
            Some((_cut_line, whole_lines)) if skipped > 0 => Ok(whole_lines.to_owned()),
            _ => Ok(text.into_owned()),
        }
    };
    read().unwrap_or_default()
}

/// Writes the head as it comes. The tail goes round and round in a second file, not in memory.
pub(super) struct LogWriter {
    path: PathBuf,
    head_size: u64,
    tail_size: u64,
    file: Option<File>,
    ring: Option<File>,
    hasher: Hasher,
    written: u64,
}

impl LogWriter {
    pub(super) fn new(path: PathBuf, limit: u64) -> Self {
        // A step that is run again begins a new log.
        let _ = fs::remove_file(&path);
        let (head_size, tail_size) = (limit / 2, (limit - limit / 2).max(1));
        Self { path, head_size, tail_size, file: None, ring: None, hasher: Hasher::default(), written: 0 }
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.split(bytes).at("write", &self.path)
    }

    fn split(&mut self, bytes: &[u8]) -> io::Result<()> {
        let room = usize::try_from(self.head_size.saturating_sub(self.written)).unwrap_or(usize::MAX);
        let (head, mut rest) = bytes.split_at(room.min(bytes.len()));
        self.append(head)?;
        self.written += head.len() as u64;
        while !rest.is_empty() {
            let ring = match &mut self.ring {
                Some(ring) => ring,
                none => none.insert(tempfile::tempfile_in(self.path.parent().unwrap_or(&self.path))?),
            };
            let at = (self.written - self.head_size) % self.tail_size;
            let (now, later) =
                rest.split_at(rest.len().min(usize::try_from(self.tail_size - at).unwrap_or(usize::MAX)));
            ring.write_all_at(now, at)?;
            self.written += now.len() as u64;
            rest = later;
        }
        Ok(())
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(File::create(&self.path)?),
        };
        self.hasher.update(bytes);
        file.write_all(bytes)
    }

    pub(super) fn finish(mut self) -> Result<Log> {
        let cut = self.written.saturating_sub(self.head_size + self.tail_size);
        self.unroll(cut).at("write", &self.path)?;
        let mut log = Log::default();
        log.sha256 = self.hasher.finish();
        log.bytes = self.written;
        log.truncated = cut > 0;
        Ok(log)
    }

    fn unroll(&mut self, cut: u64) -> io::Result<()> {
        let Some(mut ring) = self.ring.take() else { return Ok(()) };
        if cut > 0 {
            self.append(format!("\n[terrarium cut {cut} bytes here]\n").as_bytes())?;
        }
        let oldest = cut % self.tail_size;
        let mut buffer = vec![0; 64 << 10];
        for (from, length) in [(oldest, u64::MAX), (0, oldest)] {
            ring.seek(SeekFrom::Start(from))?;
            let mut part = (&ring).take(length);
            while let read @ 1.. = part.read(&mut buffer)? {
                self.append(&buffer[..read])?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_head_and_the_tail_are_kept_however_the_output_arrives() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        let alphabet = b"abcdefghijklmnopqrstuvwxyz";
        for chunk in [1, 3, 5, 26] {
            for (limit, kept) in
                [(10, "abcde\n[terrarium cut 16 bytes here]\nvwxyz"), (26, "abcdefghijklmnopqrstuvwxyz")]
            {
                let mut writer = LogWriter::new(path.clone(), limit);
                alphabet.chunks(chunk).for_each(|bytes| writer.write(bytes).unwrap());
                let log = writer.finish().unwrap();
                assert_eq!(fs::read_to_string(&path).unwrap(), kept);
                assert_eq!((log.sha256, log.bytes, log.truncated), (Digest::of(kept), 26, limit < 26));
            }
        }
    }
}
