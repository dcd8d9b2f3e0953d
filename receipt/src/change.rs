//! Change sets: what differs between two trees.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Digest, Hasher, Malformed, TreePath};

/// What a path in a tree is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum EntryKind {
    /// A file that its owner may not execute.
    File,
    /// A file that its owner may execute.
    Executable,
    /// A symbolic link. Its content is its target, which is never followed.
    Link,
}

impl EntryKind {
    /// The byte that stands for this kind wherever one is hashed.
    pub const fn tag(self) -> u8 {
        match self {
            Self::File => b'f',
            Self::Executable => b'x',
            Self::Link => b'l',
        }
    }

    /// The reverse of [`tag`](Self::tag).
    pub fn from_tag(tag: u8) -> Option<Self> {
        [Self::File, Self::Executable, Self::Link].into_iter().find(|kind| kind.tag() == tag)
    }
}

/// A file or a link: everything about it that counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Entry {
    /// Its type and executable bit.
    pub kind: EntryKind,
    /// The digest of its content.
    #[serde(rename = "sha256")]
    pub digest: Digest,
}

/// One path that was added, edited or deleted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    /// Where.
    pub path: TreePath,
    /// What was there, if anything.
    pub before: Option<Entry>,
    /// What is there now, if anything.
    pub after: Option<Entry>,
}

impl Change {
    /// `added`, `deleted` or `edited`.
    pub fn verb(&self) -> &'static str {
        match (self.before, self.after) {
            (None, _) => "added",
            (_, None) => "deleted",
            _ => "edited",
        }
    }
}

/// Changes in the byte order of their paths, each path once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<Change>")]
pub struct ChangeSet(Vec<Change>);

impl ChangeSet {
    pub(crate) fn sorted(mut changes: Vec<Change>) -> Self {
        changes.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        Self(changes)
    }

    /// The digest that a receipt names as a subject.
    ///
    /// It covers, for each change, the path, a NUL, and both sides. A side is `-`, or the kind's
    /// tag and the 32 bytes of the digest.
    pub fn digest(&self) -> Digest {
        let mut hasher = Hasher::default();
        hasher.update(b"terrarium changes 1\n");
        for change in &self.0 {
            hasher.update(change.path.as_bytes());
            hasher.update(&[0]);
            for side in [change.before, change.after] {
                match side {
                    None => hasher.update(b"-"),
                    Some(entry) => {
                        hasher.update(&[entry.kind.tag()]);
                        hasher.update(entry.digest.as_bytes());
                    }
                }
            }
        }
        hasher.finish()
    }

    /// The change set that undoes this one.
    pub fn reversed(&self) -> Self {
        let undo = |c: &Change| Change { path: c.path.clone(), before: c.after, after: c.before };
        Self(self.0.iter().map(undo).collect())
    }
}

impl std::ops::Deref for ChangeSet {
    type Target = [Change];

    fn deref(&self) -> &[Change] {
        &self.0
    }
}

impl TryFrom<Vec<Change>> for ChangeSet {
    type Error = Malformed;

    fn try_from(changes: Vec<Change>) -> Result<Self, Malformed> {
        if !changes.is_sorted_by(|a, b| a.path < b.path) {
            Err(Malformed("a change set lists each path once, in byte order"))
        } else if changes.iter().any(|change| change.before == change.after) {
            Err(Malformed("each change in a change set changes something"))
        } else {
            Ok(Self(changes))
        }
    }
}

/// A change set does not fit the tree that it was applied to.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{path} is not as the change set expects it")]
#[non_exhaustive]
pub struct Conflict {
    /// The first path that does not fit.
    pub path: TreePath,
}
