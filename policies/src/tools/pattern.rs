//! Paths with `*` in them, matched without building a glob set.

use std::path::{Path, PathBuf};

/// Whether `name` fits `pattern`, in which `*` is any text.
pub(super) fn fits(pattern: &str, name: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = tail.rsplit_once('*').unwrap_or(("", tail));
    let between = name.strip_prefix(head).and_then(|rest| rest.strip_suffix(last));
    between.is_some_and(|between| {
        middle.split('*').try_fold(between, |rest, part| Some(rest.split_once(part)?.1)).is_some()
    })
}

/// The names in a folder, sorted. Those that are not UTF-8 are left out.
pub(super) fn names(folder: &Path) -> Vec<String> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut names: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

/// The existing paths below `root` that fit `pattern`. `*` matches no hidden name.
pub(super) fn find(root: &Path, pattern: &str) -> Vec<PathBuf> {
    pattern.split('/').fold(vec![root.to_owned()], |folders, part| {
        let below = |folder: &PathBuf| {
            let fitting = |name: &String| !name.starts_with('.') && fits(part, name);
            let found = if part.contains('*') {
                names(folder).into_iter().filter(fitting).collect()
            } else {
                vec![part.to_owned()]
            };
            found.iter().map(|name| folder.join(name)).filter(|path| path.exists()).collect::<Vec<_>>()
        };
        folders.iter().flat_map(below).collect()
    })
}
