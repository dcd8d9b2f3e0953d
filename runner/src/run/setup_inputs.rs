//! What a run of `setup` depended on, as its trace shows, and whether another tree has the same there.

use std::{collections::BTreeMap, path::Path};

use rustix::fs::CWD;
use serde::{Deserialize, Serialize};
use terrarium_receipt::{Digest, Hasher, Node, Tree};
use terrarium_sandbox::{Trace, Use};

use crate::{
    base::files::{self, Stamp},
    host::snapshot::{IGNORE_FILE, PrivateGit},
    job::FsAccess,
};

const GIT: &[u8] = b".git";
/// What these hold is the kernel's, and changes by itself.
const NO_FILES: [&str; 3] = ["/proc", "/sys", "/dev"];

/// What a workspace begins as.
#[derive(Clone, Copy)]
pub(super) struct Beginning<'a> {
    pub(super) tree: &'a Tree,
    /// The user's history, if its `.git` has that, and not one commit of the tree.
    pub(super) history: Option<&'a PrivateGit>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct SetupInputs {
    /// Each path of the workspace that was used, how, and the digest of what could be learnt there.
    inside: Vec<(Vec<u8>, Use, Digest)>,
    /// The same for the host's files, such as the toolchain's.
    outside: Vec<(Vec<u8>, Use, Option<Stamp>)>,
}

impl SetupInputs {
    /// `root` is where the setup saw its workspace, and `granted` is what it could read of the host.
    pub(super) fn of(trace: &Trace, root: &Path, beginning: Beginning<'_>, granted: &FsAccess) -> Self {
        let mut inputs = Self::default();
        let mut used = BTreeMap::<Vec<u8>, Use>::new();
        for (path, how) in trace {
            let path = Path::new(path);
            if let Ok(inside) = path.strip_prefix(root) {
                let known = used.entry(beginning.cut(files::bytes(inside)).to_vec()).or_insert(*how);
                *known = (*known).max(*how);
            } else if granted.opens(path, false).is_some()
                && !NO_FILES.iter().any(|top| path.starts_with(top))
            {
                inputs.outside.push((files::bytes(path).to_vec(), *how, stamp_of(files::bytes(path), *how)));
            }
        }
        // These decide which of the files that it wrote are kept.
        for path in used.keys().cloned().collect::<Vec<_>>() {
            for end in memchr::memchr_iter(b'/', &path).chain([0]) {
                used.entry(files::join(&path[..end], IGNORE_FILE)).or_insert(Use::Looked);
            }
        }
        inputs.inside =
            used.into_iter().map(|(path, how)| (path.clone(), how, beginning.state(&path, how))).collect();
        inputs
    }

    /// Whether the setup would find everything as it did.
    pub(super) fn are_the_same_in(&self, beginning: Beginning<'_>) -> bool {
        self.inside.iter().all(|(path, how, state)| beginning.state(path, *how) == *state)
            && self.outside.iter().all(|(path, how, stamp)| stamp_of(path, *how) == *stamp)
    }

    /// The `.git` of each nested repository that it may have read.
    pub(super) fn nested_repositories(&self) -> impl Iterator<Item = &Path> {
        self.inside.iter().filter(|(path, ..)| path.ends_with(b"/.git")).map(|(path, ..)| files::path(path))
    }
}

impl Beginning<'_> {
    /// `path` up to the first name that is no folder of the tree. What lies below that is the setup's own, or is carried.
    fn cut<'p>(&self, path: &'p [u8]) -> &'p [u8] {
        if files::path(path).starts_with(files::path(GIT)) {
            return path;
        }
        let end = memchr::memchr_iter(b'/', path).find(|end| self.tree.folder(&path[..*end]).is_none());
        &path[..end.unwrap_or(path.len())]
    }

    fn state(&self, path: &[u8], how: Use) -> Digest {
        if let Ok(inner) = files::path(path).strip_prefix(files::path(GIT)) {
            return match self.history {
                // Whether there is one at all is among the terms of the cache.
                _ if path == GIT && how == Use::Looked => Digest::of(GIT),
                Some(history) => history.digest_at(inner),
                None => self.tree.digest(),
            };
        }
        let path = self.cut(path);
        let mut hasher = Hasher::default();
        hasher.update(Digest::of(path).as_bytes());
        let root = Node::Folder(self.tree.clone());
        match if path.is_empty() { Some(&root) } else { self.tree.node(path) } {
            None => {}
            Some(Node::Leaf(entry)) => {
                hasher.update(&[entry.kind.tag()]);
                hasher.update(entry.digest.as_bytes());
            }
            Some(Node::Folder(folder)) => {
                hasher.update(b"/");
                add_what_is_seen(folder, how, &mut hasher);
            }
        }
        hasher.finish()
    }
}

fn add_what_is_seen(folder: &Tree, how: Use, hasher: &mut Hasher) {
    match how {
        Use::Looked => {}
        Use::Listed => {
            for (name, node) in folder.nodes() {
                let tag = if let Node::Leaf(entry) = node { entry.kind.tag() } else { b'/' };
                hasher.update(&[name, &[0, tag]].concat());
            }
        }
        Use::Moved => hasher.update(folder.digest().as_bytes()),
    }
}

/// Of a folder that was not listed, only that it is there could be learnt.
fn stamp_of(path: &[u8], how: Use) -> Option<Stamp> {
    let stat = files::lstat(CWD, path).ok()?;
    Some(if files::kind(&stat).is_dir() && how == Use::Looked { Stamp::default() } else { Stamp::of(&stat) })
}
