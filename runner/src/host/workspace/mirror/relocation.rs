//! Making a copy name the workspace, where its original names the source.

use std::path::{Path, PathBuf};

use crate::{Result, base::files, content::rules::Patterns};

/// A larger file is no script or setting that names the source.
const LARGEST_REWRITE: i64 = 1 << 20;

pub(in super::super) struct Relocation {
    old: PathBuf,
    new: PathBuf,
    /// The text files that are rewritten. Every link is.
    globs: Vec<String>,
    patterns: Patterns,
}

impl Relocation {
    pub(in super::super) fn new(old: &Path, new: &Path, globs: &[String]) -> Result<Self> {
        Ok(Self {
            old: old.to_owned(),
            new: new.to_owned(),
            globs: globs.to_vec(),
            patterns: Patterns::new(globs)?,
        })
    }

    /// All that decides what it does.
    pub(super) fn terms(&self) -> String {
        format!("{:?}", (&self.old, &self.new, &self.globs))
    }

    pub(super) fn rewrites(&self, path: &[u8], size: i64) -> bool {
        size <= LARGEST_REWRITE && self.patterns.covers(path)
    }

    /// `text` with the source's path replaced by the workspace's, wherever it stands whole.
    pub(super) fn apply(&self, text: &[u8]) -> Vec<u8> {
        let (old, new) = (files::bytes(&self.old), files::bytes(&self.new));
        let in_name = |byte: Option<&u8>| {
            byte.is_some_and(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(byte))
        };
        let (mut out, mut done) = (Vec::new(), 0);
        for at in memchr::memmem::find_iter(text, old) {
            if !in_name(text[..at].last()) && !in_name(text.get(at + old.len())) {
                out.extend([&text[done..at], new].concat());
                done = at + old.len();
            }
        }
        out.extend(&text[done..]);
        out
    }
}
