//! Plants failing tests beside one that passes, to show that its runner still reports failure.

mod go;
mod javascript;
mod python;
mod rust;
#[cfg(test)]
mod tests;

use std::{
    ffi::OsStr,
    fs,
    ops::Range,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use regex::Regex;
use serde::{Deserialize, Serialize};
use terrarium_receipt::{Digest, TreePath};

use super::rust_source::MAX_BYTES;

/// The most tests that are added for one target.
const MAX_NEW_TESTS: usize = 4;

/// A test that passes, with its file and name as the ledger has them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Target {
    pub(crate) runner: String,
    pub(crate) file: String,
    pub(crate) name: String,
}

/// Whether and where a target is made to fail, if it can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Breaking {
    Never,
    /// Before its first statement, so that it takes no time.
    AtOnce,
    /// After its last statement, so that code which only this test calls has had its chance to disarm the runner.
    ///
    /// Where that may not be reached, and in Go and Rust, whose assertions no code can replace, it fails at once.
    AtItsEnd,
}

/// The new content of a file. Each test in it whose name holds the token must fail.
#[derive(Debug)]
pub(crate) struct Planted {
    /// The file's path, joined to the root. No link leads to it.
    pub(crate) path: PathBuf,
    pub(crate) text: Vec<u8>,
    /// Whether the target must now fail too.
    pub(crate) breaks_target: bool,
}

/// Adds failing tests to the file under `root` that holds `target`, without writing it.
///
/// `token` is lower-case letters and digits. The result is `None` if there is no safe place to plant.
pub(crate) fn plant(root: &Path, target: &Target, token: &str, breaking: Breaking) -> Option<Planted> {
    let seed = Seed::new(token, breaking);
    match target.runner.as_str() {
        "pytest" | "unittest" => python::plant(File::read(root, target.file.as_bytes())?, target, &seed),
        "node" | "jest" | "vitest" | "mocha" => {
            javascript::plant(File::read(root, target.file.as_bytes())?, target, &seed)
        }
        "go" => go::plant(root, target, &seed),
        "cargo" | "nextest" => rust::plant(root, target, &seed),
        _ => None,
    }
}

/// The token, two different numbers that come from it, and whether the target may be made to fail.
struct Seed<'a> {
    token: &'a str,
    low: u32,
    high: u32,
    breaking: Breaking,
}

impl<'a> Seed<'a> {
    fn new(token: &'a str, breaking: Breaking) -> Self {
        let digest = Digest::of(token);
        let bytes = digest.as_bytes();
        let part = |at: usize| u32::from(u16::from_le_bytes([bytes[at], bytes[at + 1]])) % 4000;
        Self { token, low: 1000 + part(0), high: 6000 + part(2), breaking }
    }

    fn may_break(&self) -> bool {
        self.breaking != Breaking::Never
    }

    /// Fills in `LOW`, `HIGH` and their difference `GAP`.
    fn fill(&self, template: &str) -> String {
        let numbers = [("LOW", self.low), ("HIGH", self.high), ("GAP", self.high - self.low)];
        numbers
            .iter()
            .fold(template.to_owned(), |text, (name, number)| text.replace(name, &number.to_string()))
    }

    /// What follows the target's name in the name of the new test number `index`.
    fn suffix(&self, index: usize) -> String {
        if index == 0 { format!("_{}", self.token) } else { format!("_{}_{}", self.token, index + 1) }
    }
}

/// One way to assert.
struct Assertion {
    /// Finds a use of it.
    usage: Regex,
    /// A use of it that fails.
    failing: String,
}

impl Assertion {
    fn new(usage: &str, failing: String) -> Option<Self> {
        Some(Self { usage: Regex::new(usage).ok()?, failing })
    }
}

/// The failing forms of the assertions that `file` uses, beginning with those in the target's `body`.
fn assertions_in_use(known: Vec<Assertion>, body: &str, file: &str, fallback: String) -> Vec<String> {
    let mut used: Vec<_> = known.into_iter().filter(|assertion| assertion.usage.is_match(file)).collect();
    used.sort_by_cached_key(|assertion| assertion.usage.find(body).map_or(usize::MAX, |found| found.start()));
    let failing: Vec<_> = used.into_iter().take(MAX_NEW_TESTS).map(|assertion| assertion.failing).collect();
    if failing.is_empty() { vec![fallback] } else { failing }
}

/// A file that is being edited. It need not be UTF-8.
struct File {
    path: PathBuf,
    has_byte_order_mark: bool,
    /// The content after any byte order mark.
    bytes: Vec<u8>,
    edits: Vec<(Range<usize>, Vec<u8>)>,
}

impl File {
    const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

    /// Reads a regular file that is reached without passing through a link.
    fn read(root: &Path, relative: &[u8]) -> Option<Self> {
        let mut path = root.to_owned();
        for name in TreePath::new(relative).ok()?.components() {
            path.push(OsStr::from_bytes(name));
            if path.is_symlink() {
                return None;
            }
        }
        let metadata = path.metadata().ok()?;
        if !metadata.is_file() || metadata.len() > MAX_BYTES as u64 {
            return None;
        }
        let whole = fs::read(&path).ok()?;
        let bytes = whole.strip_prefix(Self::BYTE_ORDER_MARK).unwrap_or(&whole).to_vec();
        Some(Self { path, has_byte_order_mark: bytes.len() < whole.len(), bytes, edits: Vec::new() })
    }

    fn has_extension(&self, extensions: &[&str]) -> bool {
        self.path.extension().is_some_and(|own| extensions.iter().any(|extension| own == *extension))
    }

    /// The blanks that begin the line which holds `offset`.
    fn indent_at(&self, offset: usize) -> String {
        let line = self.bytes[..offset].rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
        line.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).map(|byte| char::from(*byte)).collect()
    }

    fn insert(&mut self, offset: usize, text: impl Into<Vec<u8>>) {
        self.edits.push((offset..offset, text.into()));
    }

    /// Adds `text` at the end, after an empty line.
    fn append(&mut self, text: &str) {
        let gap = if self.bytes.ends_with(b"\n") { "\n" } else { "\n\n" };
        self.insert(self.bytes.len(), format!("{gap}{text}"));
    }

    /// Makes the edits, with the file's own line endings.
    fn finish(mut self, breaks_target: bool) -> Option<Planted> {
        let has_crlf = self.bytes.windows(2).any(|pair| pair == b"\r\n");
        let mut text = if self.has_byte_order_mark { Self::BYTE_ORDER_MARK.to_vec() } else { Vec::new() };
        self.edits.sort_by_key(|(range, _)| range.start);
        let mut done = 0;
        for (range, addition) in self.edits {
            text.extend(self.bytes.get(done..range.start)?);
            for byte in addition {
                if byte == b'\n' && has_crlf && !text.ends_with(b"\r") {
                    text.push(b'\r');
                }
                text.push(byte);
            }
            done = range.end;
        }
        text.extend(self.bytes.get(done..)?);
        Some(Planted { path: self.path, text, breaks_target })
    }
}

/// Whether `pattern` matches somewhere in `text`.
fn contains(text: &str, pattern: &str) -> bool {
    Regex::new(pattern).is_ok_and(|pattern| pattern.is_match(text))
}

fn is_identifier(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
}
