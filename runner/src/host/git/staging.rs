//! Making git's trees and commits from changes. The user's index and working tree are not touched.

use std::{fs::File, io::Cursor};

use terrarium_receipt::{Change, EntryKind, TreePath};

use super::{
    Filters, Repository, Settings,
    index::{IndexCopy, ScratchIndex},
    lfs,
    revision::write_out,
};
use crate::{Context, Result, base::files, content::objects::Objects};

/// The author of a commit, for a user whose git has no name.
const FALLBACK_IDENTITY: [&str; 2] = ["user.name=terrarium", "user.email=terrarium@localhost"];

/// A tree of git's that is being changed.
pub(crate) struct Staging<'a> {
    index: ScratchIndex<'a>,
    objects: &'a Objects,
}

impl<'a> Staging<'a> {
    /// Begins with the files of `commit`.
    pub(crate) fn of(
        repository: &'a Repository,
        settings: &'a Settings,
        commit: &str,
        objects: &'a Objects,
    ) -> Result<Self> {
        Ok(Self { index: ScratchIndex::of(repository, settings, commit)?, objects })
    }

    /// Makes `changes`, whose paths begin at the top, as `git add` would. Gives the id of the new tree.
    pub(crate) fn stage(&self, changes: &[Change]) -> Result<String> {
        self.stage_with(changes, Filters::Run)
    }

    /// As [`stage`](Self::stage), for files that must be readable with no filter, whatever their attributes say.
    pub(crate) fn stage_unfiltered(&self, changes: &[Change]) -> Result<String> {
        self.stage_with(changes, Filters::Skip)
    }

    fn stage_with(&self, changes: &[Change], filters: Filters) -> Result<String> {
        let index = &self.index;
        let (written, deleted): (Vec<&Change>, Vec<&Change>) =
            changes.iter().partition(|it| it.after.is_some());
        let remove = index.git(&["update-index", "-z", "--force-remove", "--stdin"]);
        remove.input_paths(deleted.iter().map(|change| &change.path)).output()?;

        index.empty_the_work_tree()?;
        write_out(written.iter().copied(), self.objects, &index.work_tree)?;
        let paths: Vec<&TreePath> = written.iter().map(|change| &change.path).collect();
        let (mut plain, mut filtered) = (Vec::new(), Vec::new());
        for (change, conversion) in written.iter().zip(index.conversions(&paths)?) {
            match (change.after, conversion.filter.filter(|_| filters == Filters::Run)) {
                (Some(entry), Some(filter))
                    if entry.kind != EntryKind::Link && index.settings.has_filter(&filter) =>
                {
                    filtered.push((&change.path, entry, filter));
                }
                _ => plain.push(&change.path),
            }
        }
        let add = index.git(&["update-index", "-z", "--add", "--replace", "--stdin"]);
        add.input_paths(plain).output()?;
        let tree = self.write_tree()?;
        // This forgets the files' sizes and times, by which git could take their next versions for unchanged.
        index.git(&["read-tree", &tree]).output()?;
        if filtered.is_empty() {
            return Ok(tree);
        }

        let mut entries = Vec::new();
        for (path, entry, filter) in filtered {
            let mode = if entry.kind == EntryKind::Executable { "100755" } else { "100644" };
            let id = self.clean(path, &filter, &tree)?;
            entries.extend([format!("{mode} {id}\t").as_bytes(), path.as_bytes(), b"\0"].concat());
        }
        index
            .git(&["update-index", "-z", "--add", "--replace", "--index-info"])
            .input(Cursor::new(entries))
            .output()?;
        self.write_tree()
    }

    /// For each of `paths`, the user's filter that git would store it through. LFS hides nothing, and does not count.
    pub(crate) fn filters_of(&self, paths: &[&TreePath]) -> Result<Vec<Option<String>>> {
        let counts = |name: &String| name != lfs::FILTER && self.index.settings.has_filter(name);
        Ok(self.index.conversions(paths)?.into_iter().map(|it| it.filter.filter(counts)).collect())
    }

    fn write_tree(&self) -> Result<String> {
        // A partial clone need not have the files that stay as they are.
        self.index.git(&["write-tree", "--missing-ok"]).line()
    }

    /// Stores a file through the user's `filter`, by the attributes of `tree`, and gives the blob's id.
    ///
    /// The filter is run in the user's checkout. If it is a script of the project, it is then not the child's version.
    fn clean(&self, path: &TreePath, filter: &str, tree: &str) -> Result<String> {
        let place = self.index.work_tree.join(files::path(path.as_bytes()));
        let content = File::open(&place).at("open", &place)?;
        // A filter that fails must not let the file through as it is, since it may be meant to encrypt it.
        let required = format!("filter.{filter}.required=true");
        let call = self.index.repository.git(&["hash-object", "-w", "--stdin", "--path"]);
        let call = call.argument(files::path(path.as_bytes())).config(&[&required, "core.safecrlf=false"]);
        call.variable("GIT_ATTR_SOURCE", tree).input(content).line()
    }
}

impl Repository {
    /// The id of the tree that `git commit -a` would commit, after `git add` of the `untracked` files.
    pub(crate) fn tree_of_checkout(&self, settings: &Settings, untracked: &[TreePath]) -> Result<String> {
        let index = IndexCopy::of(self, settings)?;
        index.git(&["add", "--update"]).output()?;
        index
            .git(&["update-index", "-z", "--add", "--replace", "--stdin"])
            .input_paths(untracked)
            .output()?;
        index.git(&["write-tree", "--missing-ok"]).line()
    }

    /// Makes a commit of `tree` by the user, and gives its id. It is not signed, as a key may ask for a password.
    pub(crate) fn commit(&self, tree: &str, parent: &str, message: &str) -> Result<String> {
        let has_a_name =
            ["GIT_AUTHOR_IDENT", "GIT_COMMITTER_IDENT"].iter().all(|it| self.ask(&["var", it]).is_ok());
        let identity: &[&str] = if has_a_name { &[] } else { &FALLBACK_IDENTITY };
        let call = self.git(&["commit-tree", "--no-gpg-sign", "-p", parent, tree]).config(identity);
        call.config(&["i18n.commitEncoding=UTF-8"]).input(message.as_bytes()).line()
    }
}
