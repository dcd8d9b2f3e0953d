//! Carried paths: ignored dependencies and build caches that a sandbox may see, but not keep.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use terrarium_policies::Carry;
use terrarium_receipt::TreePath;

use super::{
    change_watch::ChangeWatch,
    mirror::{Mirror, Relocation},
};
use crate::{
    Context, Result,
    base::files,
    content::{index::Fence, rules::Patterns},
    host::{cache::Original, snapshot::Snapshot},
};

/// The receipt lists no more of the paths that were left out.
const MOST_LEFT_OUT: usize = 50;

/// A package manager fills these, and not a build of the project's own files.
const DEPENDENCIES: [&str; 5] = ["node_modules", ".venv", "venv", ".tox", "vendor/bundle"];

/// One ignored path that is carried, from the source or from a cache.
#[derive(Clone, Debug)]
pub(crate) struct Carried {
    pub(crate) path: TreePath,
    /// Globs for the files below it that name the source's own path.
    rewrite: Vec<String>,
    /// Whether, at another path, it must be built again.
    pub(super) rebuild: bool,
    /// The cache that holds it, in place of the source. It was made at the workspace's own path.
    pub(super) cached: Option<Original>,
    /// For a build that is to be held at the workspace's path: the mtime that its sources have there. All that was
    /// built elsewhere is older.
    pub(super) source_date: Option<i128>,
}

/// The paths of `snapshot` that `rules` carry, and the first of the ignored ones that they do not.
pub(crate) fn select(snapshot: &Snapshot, rules: &[Carry]) -> Result<(Vec<Carried>, Vec<TreePath>)> {
    let patterns = rules.iter().map(|rule| Patterns::new(std::slice::from_ref(&rule.path)));
    let patterns: Vec<_> = patterns.collect::<Result<_>>()?;
    let (mut carried, mut left_out) = (Vec::<Carried>::new(), Vec::new());
    let mut carry = |path: &[u8], rule: &Carry| {
        let path = TreePath::new(path).ok().filter(|path| carried.iter().all(|known| known.path != *path));
        carried.extend(path.map(|path| Carried {
            path,
            rewrite: rule.rewrite.clone(),
            rebuild: rule.rebuild,
            cached: None,
            source_date: None,
        }));
    };
    snapshot.outside_the_tree(&mut |path, whole| {
        if let Some((rule, _)) = rules.iter().zip(&patterns).find(|(_, pattern)| pattern.covers(path)) {
            carry(path, rule);
            return true;
        }
        if whole {
            // A rule may name something inside an ignored folder, but not through a link.
            let inside = |rule: &&Carry| Path::new(&rule.path).starts_with(files::path(path));
            for rule in rules.iter().filter(inside) {
                let named = snapshot.source.join(&rule.path);
                if files::is_reached_without_links(&named) {
                    carry(rule.path.as_bytes(), rule);
                }
            }
            if left_out.len() < MOST_LEFT_OUT {
                left_out.extend(TreePath::new(path).ok());
            }
        }
        false
    });
    // The store and the receipt are no more carried than they are read.
    let holds_excluded = |carried: &Carried| {
        snapshot.excluded.iter().map(|path| snapshot.source.join(files::path(path.as_bytes()))).any(
            |excluded| excluded.is_dir() && excluded.starts_with(snapshot.source.join(carried.relative())),
        )
    };
    carried.retain(|carried| !holds_excluded(carried));
    Ok((carried, left_out))
}

impl Carried {
    /// What a setup has left at `path`.
    pub(crate) fn installed(path: TreePath, cached: Original) -> Self {
        Self { path, rewrite: Vec::new(), rebuild: false, cached: Some(cached), source_date: None }
    }

    /// What a build has left at `path`.
    pub(crate) fn built(path: TreePath, cached: Original) -> Self {
        Self { rebuild: true, ..Self::installed(path, cached) }
    }

    pub(crate) fn with_source_date(self, source_date: Option<i128>) -> Self {
        Self { source_date, ..self }
    }

    pub(super) fn relative(&self) -> &Path {
        files::path(self.path.as_bytes())
    }

    /// Whether it holds what was built from the project's own files, and so may hold their text.
    pub(crate) fn is_a_build(&self) -> bool {
        self.rebuild
    }

    pub(crate) fn lies_in(&self, path: &TreePath) -> bool {
        self.relative().starts_with(files::path(path.as_bytes()))
    }

    pub(crate) fn is_a_cached_build(&self) -> bool {
        self.rebuild && self.cached.is_some()
    }

    /// Whether it holds installed packages, without which the tests cannot run.
    pub(crate) fn holds_dependencies(&self) -> bool {
        DEPENDENCIES.iter().any(|name| self.relative().ends_with(name))
    }

    /// Whether anything in it has changed since `fence`. It is not hashed, so only this can tell.
    pub(crate) fn changed_since(&self, source: &Path, fence: Fence) -> bool {
        ChangeWatch { fence, is_lenient: self.holds_dependencies() }
            .sees_a_change_in(&source.join(self.relative()))
    }

    /// Whether an overlay can show it. Writing to another user's file through one fails. What a cache holds has to
    /// behave as it did when it was made, and a mount point cannot be removed.
    pub(super) fn can_overlay(&self, source: &Path) -> bool {
        let ours = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let top = source.join(self.relative()).symlink_metadata();
        self.cached.is_none() && top.is_ok_and(|top| top.is_dir() && (top.uid(), top.gid()) == ours)
    }

    /// Its copy in `root`. If `moved`, what names the `source` is made to name that.
    pub(super) fn mirror(&self, source: &Path, root: &Path, moved: bool) -> Result<Mirror> {
        let to: PathBuf = root.join(self.relative());
        if let Some(cached) = &self.cached {
            return Ok(Mirror::of_cache(cached, self.relative(), to));
        }
        let relocation = moved.then(|| Relocation::new(source, root, &self.rewrite)).transpose()?;
        Ok(Mirror { relocation, ..Mirror::new(source.join(self.relative()), to) })
    }
}

/// Makes the folders above `path` in `root`. The caller knows that none of them is a link.
pub(super) fn make_parents(root: &Path, path: &Path) -> Result<()> {
    let parent = root.join(path.parent().unwrap_or(Path::new("")));
    fs::create_dir_all(&parent).at("make", &parent)
}
