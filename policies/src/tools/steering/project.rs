//! Reading the project's files. A file that is absent is no error; any other failure is one.
//!
//! Paths start at the root of the source. They and the files' texts are [`raw_text`].

use std::ffi::OsString;
use std::fs::{FileType, Metadata};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use globset::Glob;
use rustix::io::Errno;

use super::{Result, cannot_follow, raw_text};
use crate::shell::{self, Reading, TooComplex, join};
use crate::{PolicyError, disk};

/// The most that is read of one file.
const MAX_BYTES: usize = 32 << 20;
/// How much of a program is read to tell its language.
const HEAD_BYTES: usize = 1024;

/// What a program is written in, by its first line.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Language {
    /// It is not text.
    Binary,
    /// `sh`, `dash` or `bash`, whose grammar the shell reader knows.
    Bash,
    OtherShell,
    Python,
    Other,
    /// It has no `#!` line.
    Unstated,
}

#[derive(Clone, Copy)]
pub(super) struct Project<'a> {
    root: &'a Path,
}

impl<'a> Project<'a> {
    pub(super) fn new(root: &'a Path) -> Self {
        Self { root }
    }

    fn on_disk(self, path: &str) -> PathBuf {
        self.root.join(OsString::from_vec(raw_text::to_bytes(path)))
    }

    fn metadata(self, path: &str) -> Result<Option<Metadata>> {
        // The last three are words that no file can have as its path.
        const ABSENT: [Errno; 5] =
            [Errno::NOENT, Errno::NOTDIR, Errno::LOOP, Errno::NAMETOOLONG, Errno::INVAL];
        match self.on_disk(path).metadata() {
            Ok(metadata) => Ok(Some(metadata)),
            Err(error) if Errno::from_io_error(&error).is_some_and(|errno| ABSENT.contains(&errno)) => {
                Ok(None)
            }
            Err(_) if path.contains('\0') => Ok(None),
            Err(error) => Err(unreadable(path, error)),
        }
    }

    pub(super) fn exists(self, path: &str) -> Result<bool> {
        Ok(self.metadata(path)?.is_some())
    }

    pub(super) fn is_file(self, path: &str) -> Result<bool> {
        Ok(self.metadata(path)?.is_some_and(|metadata| metadata.is_file()))
    }

    pub(super) fn is_folder(self, path: &str) -> Result<bool> {
        Ok(self.metadata(path)?.is_some_and(|metadata| metadata.is_dir()))
    }

    /// The existing file that `word` names from `folder`.
    pub(super) fn file(self, folder: &str, word: &str) -> Result<Option<String>> {
        let Some(path) = join(folder, word) else { return Ok(None) };
        Ok(self.is_file(&path)?.then_some(path))
    }

    /// The existing folder that `word` names from `folder`.
    pub(super) fn folder(self, folder: &str, word: &str) -> Result<Option<String>> {
        let Some(path) = join(folder, word) else { return Ok(None) };
        Ok(self.is_folder(&path)?.then_some(path))
    }

    fn read(self, file: &str, most: usize) -> Result<Vec<u8>> {
        disk::read_start(&self.on_disk(file), most).map_err(|error| unreadable(file, error))
    }

    pub(super) fn language(self, file: &str) -> Result<Language> {
        let head = self.read(file, HEAD_BYTES)?;
        if is_binary(&head) {
            return Ok(Language::Binary);
        }
        let head = to_text(&head);
        let Some(line) = head.lines().next().and_then(|line| line.strip_prefix("#!")) else {
            return Ok(Language::Unstated);
        };
        let programs = || line.split_whitespace().filter_map(|word| word.rsplit('/').next());
        Ok(if programs().any(|name| matches!(name, "sh" | "dash" | "bash")) {
            Language::Bash
        } else if programs().any(|name| name.ends_with("sh")) {
            Language::OtherShell
        } else if line.contains("python") {
            Language::Python
        } else {
            Language::Other
        })
    }

    /// Whether `file` holds `wanted`, or is too large to rule that out.
    pub(super) fn may_contain(self, file: &str, wanted: &str) -> Result<bool> {
        let bytes = self.read(file, MAX_BYTES + 1)?;
        Ok(bytes.len() > MAX_BYTES || memchr::memmem::find(&bytes, wanted.as_bytes()).is_some())
    }

    /// The whole text of the file at `path`, if there is one.
    pub(super) fn text(self, path: &str) -> Result<Option<String>> {
        if !self.is_file(path)? {
            return Ok(None);
        }
        let bytes = self.read_text_bytes(path)?;
        if bytes.len() > MAX_BYTES {
            return Err(too_large(path));
        }
        Ok(Some(to_text(&bytes)))
    }

    /// What a shell script runs. It may be of any size if it exits early, as one before an archive does.
    pub(super) fn shell_script(self, file: &str) -> Result<Reading> {
        let bytes = self.read_text_bytes(file)?;
        let reading = shell::read_text(&to_text(&bytes), false).map_err(|why| too_complex(file, why))?;
        if bytes.len() > MAX_BYTES && !reading.exits {
            return Err(too_large(file));
        }
        Ok(reading)
    }

    /// Reads one byte more than the limit, from a file that must be text.
    fn read_text_bytes(self, file: &str) -> Result<Vec<u8>> {
        let bytes = self.read(file, MAX_BYTES + 1)?;
        if is_binary(&bytes) {
            return Err(cannot_follow(file, "it is binary or UTF-16", "save it as UTF-8 text"));
        }
        Ok(bytes)
    }

    /// The existing paths that a glob in the file `named_in` matches from `folder`.
    ///
    /// A wildcard matches no hidden name and no `node_modules`, and `**` follows no link.
    pub(super) fn find(self, folder: &str, glob: &str, named_in: &str) -> Result<Vec<String>> {
        if join(folder, glob).is_none() {
            return Ok(Vec::new());
        }
        let mut found = vec![folder.to_owned()];
        for part in glob.split('/').filter(|part| !part.is_empty()) {
            let mut below = Vec::new();
            for path in &found {
                below.extend(self.find_in(path, part, named_in)?);
            }
            below.sort();
            below.dedup();
            found = below;
        }
        Ok(found)
    }

    /// What one component of a glob matches in `folder`.
    fn find_in(self, folder: &str, part: &str, named_in: &str) -> Result<Vec<String>> {
        if !self.is_folder(folder)? {
            return Ok(Vec::new());
        }
        if part == "**" {
            return self.with_folders_below(folder);
        }
        if let Some(path) = join(folder, part)
            && self.exists(&path)?
        {
            return Ok(vec![path]);
        }
        if !part.contains(['*', '?', '[', '{']) {
            return Ok(Vec::new());
        }
        let glob = Glob::new(part).map_err(|error| cannot_follow(named_in, error, "write out the paths"))?;
        let glob = glob.compile_matcher();
        let names = self.list(folder)?.into_iter().map(|(name, _)| name);
        Ok(names.filter(|name| glob.is_match(name)).map(|name| as_prefix(folder) + &name).collect())
    }

    fn with_folders_below(self, top: &str) -> Result<Vec<String>> {
        let mut found = Vec::new();
        let mut pending = vec![top.to_owned()];
        while let Some(folder) = pending.pop() {
            let inner = self.list(&folder)?.into_iter().filter(|(_, kind)| kind.is_dir());
            pending.extend(inner.map(|(name, _)| as_prefix(&folder) + &name));
            found.push(folder);
        }
        Ok(found)
    }

    /// The names in `folder` that a wildcard can match.
    fn list(self, folder: &str) -> Result<Vec<(String, FileType)>> {
        let list = || -> io::Result<_> {
            let mut names = Vec::new();
            for entry in self.on_disk(folder).read_dir()? {
                let entry = entry?;
                let name = raw_text::from_bytes(entry.file_name().as_bytes());
                if !name.starts_with('.') && name != "node_modules" {
                    names.push((name, entry.file_type()?));
                }
            }
            Ok(names)
        };
        list().map_err(|error| unreadable(folder, error))
    }
}

/// What comes before a name in `folder`: its path and a `/`, or nothing for the root.
pub(super) fn as_prefix(folder: &str) -> String {
    if folder.is_empty() { String::new() } else { format!("{folder}/") }
}

/// Bash takes a NUL in the first line to mean binary. UTF-16 has one in its first four bytes.
fn is_binary(bytes: &[u8]) -> bool {
    let first_line = bytes.iter().take(HEAD_BYTES).take_while(|byte| **byte != b'\n');
    first_line.chain(bytes.iter().take(4)).any(|byte| *byte == 0)
}

/// Drops a byte order mark, and turns CRLF into LF.
fn to_text(bytes: &[u8]) -> String {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    raw_text::from_bytes(bytes).replace("\r\n", "\n")
}

fn unreadable(path: &str, error: io::Error) -> PolicyError {
    cannot_follow(path, format!("it cannot be read: {error}"), "make it readable, as with `chmod u+rX`")
}

fn too_large(file: &str) -> PolicyError {
    let cause = format!("it is larger than {} MiB", MAX_BYTES >> 20);
    cannot_follow(file, cause, "split it, or move its data to another file")
}

pub(super) fn too_complex(place: &str, why: TooComplex) -> PolicyError {
    cannot_follow(place, why, "check it with `bash -n`, and move deeply nested commands to a script")
}
