//! Paths inside a tree.

use std::{fmt, str::FromStr};

use crate::ids::{Malformed, string_form};

/// A relative path that cannot leave its tree or enter a `.git`.
///
/// It holds bytes, as Linux does. Its string form is the path itself, except that a backslash is
/// doubled and a byte that is not UTF-8 is written `\xNN`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TreePath(Vec<u8>);

impl TreePath {
    /// The most components that a path may have.
    pub const MAX_DEPTH: usize = 128;

    /// Checks `bytes`, whose components are separated by `/`.
    pub fn new(bytes: impl Into<Vec<u8>>) -> Result<Self, Malformed> {
        let path = Self(bytes.into());
        if !path.components().all(Self::is_name) {
            Err(Malformed("a tree path is relative, and has no empty, `.`, `..` or `.git` component"))
        } else if path.components().count() > Self::MAX_DEPTH {
            Err(Malformed("a tree path has at most 128 components"))
        } else {
            Ok(path)
        }
    }

    /// Whether `name` may be one component of a path.
    pub fn is_name(name: &[u8]) -> bool {
        !matches!(name, b"" | b"." | b"..")
            && !name.eq_ignore_ascii_case(b".git")
            && !name.iter().any(|byte| matches!(byte, 0 | b'/'))
    }

    /// Joins names that a [`Tree`](crate::Tree) has checked already.
    pub(crate) fn from_names(names: &[&[u8]]) -> Self {
        Self(names.join(&b'/'))
    }

    /// The raw path.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The names from the root down.
    pub fn components(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.0.split(|byte| *byte == b'/')
    }
}

impl fmt::Display for TreePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            f.write_str(&chunk.valid().replace('\\', "\\\\"))?;
            for byte in chunk.invalid() {
                write!(f, "\\x{byte:02x}")?;
            }
        }
        Ok(())
    }
}

impl FromStr for TreePath {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        const BAD_ESCAPE: Malformed = Malformed("a backslash in a path begins `\\\\` or `\\xNN`");
        let mut bytes = Vec::with_capacity(text.len());
        let mut rest = text.as_bytes();
        while let Some((&first, tail)) = rest.split_first() {
            rest = match (first, tail) {
                (b'\\', [b'\\', tail @ ..]) => {
                    bytes.push(b'\\');
                    tail
                }
                (b'\\', [b'x', high, low, tail @ ..]) => {
                    bytes.extend(hex::decode([*high, *low]).map_err(|_| BAD_ESCAPE)?);
                    tail
                }
                (b'\\', _) => return Err(BAD_ESCAPE),
                _ => {
                    bytes.push(first);
                    tail
                }
            };
        }
        // One spelling for each path, so that no other reader sees `\x74ests` where we see `tests`.
        let path = Self::new(bytes)?;
        if text.contains('\\') && path.to_string() != text { Err(BAD_ESCAPE) } else { Ok(path) }
    }
}

string_form!(TreePath, "^[^/]");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_that_leave_the_tree_or_enter_git_are_refused() {
        for bad in ["", "/a", "a/", "a//b", "../a", "a/./b", ".git/hooks/x", "a/.GIT/x", "a\0"] {
            assert!(TreePath::new(bad).is_err(), "{bad:?}");
        }
        assert!(TreePath::new(".github/a..b").is_ok());
    }

    #[test]
    fn odd_bytes_survive_the_string_form_in_one_spelling() {
        let path = TreePath::new(&b"a\\x41/\xff\n\xc3\xa9"[..]).unwrap();
        assert_eq!(path.to_string(), "a\\\\x41/\\xff\né");
        assert_eq!(path.to_string().parse(), Ok(path));
        for bad in ["\\x74ests", "a\\", "a\\xF", "a\\xFF", "\\x2e\\x2e/a"] {
            assert!(bad.parse::<TreePath>().is_err(), "{bad}");
        }
    }
}
