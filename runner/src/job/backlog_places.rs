//! Where a contract's backlog may be.

use std::path::Path;

use terrarium_receipt::{EntryKind, Node, Tree, TreePath, text};

use crate::{base::files, content::objects::Objects, spec::task::Contract};

const CHECKBOXES: [&str; 6] = ["[ ]", "[x]", "[X]", "☐", "☑", "☒"];

impl Contract {
    /// The names that `backlog: auto` looks for, in any case. The first is that of a backlog which a loop writes.
    pub const BACKLOG_NAMES: [&str; 4] = ["BACKLOG.md", "PLAN.md", "ROADMAP.md", "TODO.md"];

    /// The files of `tree` that have one of those names, in groups that are equally near: from the contract's
    /// `folder` in the tree up to the root, and then in all the root's folders at once.
    pub fn backlog_candidates(tree: &Tree, folder: &Path) -> Vec<Vec<TreePath>> {
        let mut groups: Vec<Vec<TreePath>> =
            folder.ancestors().map(|folder| backlogs_in(tree, folder)).collect();
        let top_folders = tree.nodes().filter(|(_, node)| matches!(node, Node::Folder(_)));
        groups.push(top_folders.flat_map(|(name, _)| backlogs_in(tree, files::path(name))).collect());
        groups
    }

    /// Where a loop of it that began on `tree` would have its backlog. It was read from `file`, and works on `source`.
    pub(crate) fn backlog_places(
        &self,
        file: &Path,
        source: &Path,
        tree: &Tree,
        objects: &Objects,
    ) -> Vec<TreePath> {
        let Some(name) = &self.backlog else { return Vec::new() };
        if name != "auto" {
            let places = [file.with_file_name(name), source.join(name)];
            let places: Vec<TreePath> =
                places.iter().filter_map(|place| files::place_in(source, place)).collect();
            let found = places.iter().find(|path| tree.entry(path.as_bytes()).is_some()).cloned();
            return found.map_or(places, |found| vec![found]);
        }
        let own = files::place_in(source, file);
        let folder =
            own.as_ref().and_then(|own| files::path(own.as_bytes()).parent()).unwrap_or(Path::new(""));
        let mut nearest_first = Self::backlog_candidates(tree, folder).concat().into_iter();
        let found =
            nearest_first.find(|path| Some(path) != own.as_ref() && is_a_checklist(path, tree, objects));
        let new =
            TreePath::new(Self::BACKLOG_NAMES[0]).ok().filter(|new| tree.node(new.as_bytes()).is_none());
        found.or(new).into_iter().collect()
    }
}

/// The files in `folder` that have a backlog's name.
fn backlogs_in(tree: &Tree, folder: &Path) -> Vec<TreePath> {
    let inner = if folder.as_os_str().is_empty() { Some(tree) } else { tree.folder(files::bytes(folder)) };
    let mut found = Vec::new();
    for (name, node) in inner.into_iter().flat_map(Tree::nodes) {
        let is_a_file = matches!(node, Node::Leaf(entry) if entry.kind != EntryKind::Link);
        if is_a_file
            && Contract::BACKLOG_NAMES.iter().any(|known| name.eq_ignore_ascii_case(known.as_bytes()))
        {
            found.extend(TreePath::new(files::bytes(&folder.join(files::path(name)))));
        }
    }
    found
}

/// Whether the file has a checkbox, or no more than a title.
fn is_a_checklist(path: &TreePath, tree: &Tree, objects: &Objects) -> bool {
    let Some(bytes) = tree.entry(path.as_bytes()).and_then(|entry| objects.read(entry.digest).ok()) else {
        return false;
    };
    let Ok(text) = text::decode(&bytes) else { return false };
    let text = text.trim();
    let is_bare = text.is_empty() || (text.starts_with('#') && !text.contains('\n'));
    is_bare || CHECKBOXES.iter().any(|checkbox| text.contains(checkbox))
}
