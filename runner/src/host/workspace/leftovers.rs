//! What a program has left in a workspace besides its tree, and copying that into a cache.

use std::{
    fs,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use rustix::fs::CWD;
use terrarium_receipt::{Tree, TreePath};

use super::{
    Beside, Workspace,
    change_watch::ChangeWatch,
    mirror::{self, Mirror},
};
use crate::{Cancel, Context, Result, base::files, content::index::Fence};

/// Every process of the workspace is dead when one of these is called.
impl Workspace<'_> {
    /// The topmost paths that `tree` lacks, apart from any `.git`. It is a copy that holds that tree.
    pub(crate) fn paths_outside(&self, tree: &Tree) -> Result<Vec<TreePath>> {
        let mut found = Vec::new();
        let mut pending = vec![(Vec::new(), tree)];
        while let Some((path, tree)) = pending.pop() {
            let folder = self.folder().join(files::path(&path));
            let names = files::open_folder(CWD, files::bytes(&folder)).and_then(files::names);
            for name in names.at("read", &folder)? {
                let path = files::join(&path, &name);
                if let Some(inner) = tree.folder(&name) {
                    pending.push((path, inner));
                } else if tree.node(&name).is_none() && &*name != b".git" {
                    found.push(TreePath::new(path)?);
                }
            }
        }
        Ok(found)
    }

    /// Whether a program has changed the carried `path`. That was filled before `since`.
    pub(crate) fn has_written_to(&self, path: &TreePath, since: Fence) -> bool {
        match self.upper_of(path) {
            Some(upper) => !fs::read_dir(upper).is_ok_and(|mut names| names.next().is_none()),
            None => {
                let watch = ChangeWatch { fence: since, is_lenient: false };
                watch.sees_a_change_in(&self.folder().join(files::path(path.as_bytes())))
            }
        }
    }

    /// Whether a program has changed anything `since` then, but for the names at the top that are `allowed`.
    pub(crate) fn has_written_outside(&self, allowed: &[&str], since: Fence) -> bool {
        let Ok(top) = fs::read_dir(self.folder()) else { return true };
        let watch = ChangeWatch { fence: since, is_lenient: false };
        let mut others = top.flatten().filter(|entry| !allowed.iter().any(|name| entry.file_name() == *name));
        others.any(|entry| watch.sees_a_change_in(&entry.path()))
    }

    /// Whether a named pipe lies at or below one of `paths`. No copy has one.
    pub(crate) fn holds_a_pipe(&self, paths: &[TreePath]) -> bool {
        let mut has_one = false;
        for place in paths.iter().flat_map(|path| self.layers_of(path)) {
            files::visit(&place, &mut |stat| has_one |= files::kind(stat).is_fifo());
        }
        has_one
    }

    /// At least the bytes that [`save`](Self::save) would write.
    pub(crate) fn size_of(&self, paths: &[TreePath], beside: Option<Beside>) -> u64 {
        let mut bytes = 0_u64;
        let layers = paths.iter().flat_map(|path| self.layers_of(path));
        for place in layers.chain(beside.map(|beside| self.place_of(beside))) {
            files::visit(&place, &mut |stat| {
                bytes = bytes.saturating_add((stat.st_size as u64).next_multiple_of(4096));
            });
        }
        bytes
    }

    /// Copies what a program sees at `path` to the same path in the folder `to`.
    pub(crate) fn save(&self, path: &TreePath, to: &Path) -> Result<()> {
        let to = to.join(files::path(path.as_bytes()));
        let parent = to.parent().unwrap_or(&to);
        fs::create_dir_all(parent).at("make", parent)?;
        self.layers_of(path).iter().try_for_each(|layer| lay_over(layer, &to, self.context.cancel))
    }

    /// Copies a folder that has been provided into the folder `to`. With `date`, each of its files gets that mtime.
    pub(crate) fn save_beside(&self, beside: Beside, to: &Path, date: Option<i128>) -> Result<()> {
        fs::create_dir_all(to).at("make", to)?;
        let mirror = Mirror { date, ..Mirror::new(self.place_of(beside), to.join(beside.name())) };
        mirror::copy(&mirror, self.context.cancel)
    }

    fn upper_of(&self, path: &TreePath) -> Option<&Path> {
        self.overlaid.iter().find(|(carried, _)| carried.path == *path).map(|(_, upper)| upper.as_path())
    }

    /// Where the host has what a program sees at `path`, from the lowest layer up.
    fn layers_of(&self, path: &TreePath) -> Vec<PathBuf> {
        let relative = files::path(path.as_bytes());
        match self.upper_of(path) {
            Some(upper) => vec![self.context.snapshot.source.join(relative), upper.to_owned()],
            None => vec![self.folder().join(relative)],
        }
    }
}

/// Makes `lower` hold what an overlay would show of it below `upper`.
fn lay_over(upper: &Path, lower: &Path, cancel: &Cancel) -> Result<()> {
    let kind = upper.symlink_metadata().at("read", upper)?.file_type();
    // This is how overlayfs marks a name as deleted.
    if kind.is_char_device() {
        return files::remove(lower).at("remove", lower);
    }
    let mut mark = [0];
    let is_opaque = rustix::fs::lgetxattr(upper, "user.overlay.opaque", &mut mark).is_ok() && mark == *b"y";
    if !kind.is_dir() || is_opaque || !lower.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        return mirror::copy(&Mirror::new(upper.to_owned(), lower.to_owned()), cancel);
    }
    for entry in fs::read_dir(upper).at("read", upper)? {
        let name = entry.at("read", upper)?.file_name();
        lay_over(&upper.join(&name), &lower.join(&name), cancel)?;
    }
    Ok(())
}
