//! Paths and globs, anchored at the root of a tree.

use std::{collections::BTreeSet, ffi::OsStr, os::unix::ffi::OsStrExt, sync::OnceLock};

use globset::{ErrorKind, Glob, GlobBuilder, GlobSet};

use crate::{Error, Result};

/// Patterns that match whole components. `*` stays in one, and each also matches its own text.
#[derive(Clone, Debug, Default)]
pub struct Patterns {
    /// The text of every pattern, glob or not.
    literals: BTreeSet<Vec<u8>>,
    /// The text of each glob in `set`.
    globs: Vec<String>,
    set: Option<GlobSet>,
    /// The folders that a glob passes through. `None` if they cannot be told, so that any may be.
    folders: OnceLock<Option<GlobSet>>,
}

impl Patterns {
    /// Compiles normalised patterns, such as `src`, `**` and `src/**/*.rs`.
    pub fn new(patterns: &[String]) -> Result<Self> {
        let mut this = Self::literal(patterns.iter().map(String::as_bytes));
        let mut compiled = Vec::new();
        for pattern in patterns.iter().filter(|pattern| pattern.contains(['*', '?', '[', '{', '\\'])) {
            match compile(pattern) {
                Ok(glob) => {
                    compiled.push(glob);
                    this.globs.push(pattern.clone());
                }
                // A folder such as `[post-id]`, which can only mean itself.
                Err(error) if matches!(error.kind(), ErrorKind::InvalidRange(..)) => {}
                Err(error) => {
                    return Err(Error::input(format!(
                        "`{pattern}` is not a path or a glob: {}",
                        error.kind()
                    ))
                    .hint("write a `[` or `{` that is part of a name as `[[]` or `[{]`"));
                }
            }
        }
        if !compiled.is_empty() {
            this.set = Some(GlobSet::new(compiled).map_err(Error::input)?);
        }
        Ok(this)
    }

    /// Patterns that match these paths only, whatever characters they hold.
    pub(super) fn literal<'a>(paths: impl Iterator<Item = &'a [u8]>) -> Self {
        Self { literals: paths.map(<[u8]>::to_vec).collect(), ..Self::default() }
    }

    /// Whether `path`, or a folder above it, matches.
    pub fn covers(&self, path: &[u8]) -> bool {
        self.covering(path).is_some()
    }

    /// Whether something in `folder` could be covered. It may say yes when nothing is.
    pub(crate) fn may_cover_below(&self, folder: &[u8]) -> bool {
        if folder.is_empty() {
            return !self.literals.is_empty();
        }
        self.globs.iter().any(|glob| glob.starts_with("**/"))
            || self.covers(folder)
            || self.leads_through(folder)
    }

    /// The pattern that covers `path`.
    pub(super) fn covering(&self, path: &[u8]) -> Option<&[u8]> {
        prefixes(path).find_map(|part| self.matching(part))
    }

    /// The pattern that matches `path` itself.
    pub(super) fn matching(&self, path: &[u8]) -> Option<&[u8]> {
        if let Some(literal) = self.literals.get(path) {
            return Some(literal);
        }
        let index = *self.set.as_ref()?.matches(OsStr::from_bytes(path)).first()?;
        self.globs.get(index).map(String::as_bytes)
    }

    /// Whether a link at `path` would decide what some pattern matches.
    ///
    /// A leading `**` does not count: what such a link leads to is matched under its own name.
    pub(super) fn leads_through(&self, path: &[u8]) -> bool {
        self.literals_below(path).next().is_some() || self.glob_leads_through(path)
    }

    /// The patterns that, read literally, lie in the folder `path`.
    pub(super) fn literals_below(&self, path: &[u8]) -> impl Iterator<Item = &[u8]> {
        self.literals.range(below(path)).map(Vec::as_slice)
    }

    /// Whether some glob passes through the folder `path`.
    pub(super) fn glob_leads_through(&self, path: &[u8]) -> bool {
        if self.globs.is_empty() {
            return false;
        }
        match self.folders.get_or_init(|| self.compile_folders()) {
            Some(folders) => folders.is_match(OsStr::from_bytes(path)),
            None => true,
        }
    }

    /// Compiles each glob up to each of its slashes. That fails for a slash inside braces.
    fn compile_folders(&self) -> Option<GlobSet> {
        let mut folders = Vec::new();
        for glob in &self.globs {
            for (end, _) in glob.match_indices('/') {
                if &glob[..end] != "**" {
                    folders.push(compile(&glob[..end]).ok()?);
                }
            }
        }
        GlobSet::new(folders).ok()
    }
}

fn compile(pattern: &str) -> Result<Glob, globset::Error> {
    GlobBuilder::new(pattern).literal_separator(true).backslash_escape(true).empty_alternates(true).build()
}

/// The folders above `path`, from the top, and then `path`.
pub(super) fn prefixes(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    memchr::memchr_iter(b'/', path).map(|slash| &path[..slash]).chain([path])
}

/// The paths in the folder `path`, as a range in byte order.
pub(super) fn below(path: &[u8]) -> std::ops::Range<Vec<u8>> {
    [path, b"/"].concat()..[path, &[b'/' + 1]].concat()
}
