//! One input as several files. Each file begins with a line of `-- ` and its name.

use std::{collections::BTreeMap, fs};

use tempfile::TempDir;
use terrarium_receipt::{Entry, EntryKind, Tree, TreePath};

use crate::{base::files, content::objects::Objects};

/// The files in order. A name may come more than once, and never leads out of a folder.
pub struct Files<'a>(Vec<(TreePath, &'a [u8])>);

impl<'a> Files<'a> {
    pub fn of(data: &'a [u8]) -> Self {
        let later_starts = memchr::memmem::find_iter(data, b"\n-- ").map(|at| at + 1);
        let starts: Vec<_> = [0].into_iter().chain(later_starts).chain([data.len()]).collect();
        let file = |bounds: &[usize]| {
            let part = data[bounds[0]..bounds[1]].strip_prefix(b"-- ")?;
            let (name, content) = part.split_at(memchr::memchr(b'\n', part)?);
            Some((TreePath::new(name).ok()?, &content[1..]))
        };
        Self(starts.windows(2).filter_map(file).take(32).collect())
    }

    /// The content of each file that has this name.
    pub fn named(&self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        self.0.iter().filter(move |(path, _)| path.as_bytes() == name.as_bytes()).map(|(_, content)| *content)
    }

    /// The text of the first file that has this name, without the end of its last line.
    pub fn text(&self, name: &str) -> String {
        String::from_utf8_lossy(self.named(name).next().unwrap_or_default()).trim_end_matches('\n').to_owned()
    }

    /// The first and the last content of each file whose name has this ending.
    pub fn versions(&self, ending: &str) -> BTreeMap<&TreePath, [&'a [u8]; 2]> {
        let mut versions = BTreeMap::new();
        for (path, content) in self.0.iter().filter(|(path, _)| path.as_bytes().ends_with(ending.as_bytes()))
        {
            versions.entry(path).or_insert([*content; 2])[1] = content;
        }
        versions
    }

    /// The trees before and after a change. An empty file is absent.
    pub fn trees(&self, objects: &Objects) -> [Tree; 2] {
        let mut trees = [Tree::default(), Tree::default()];
        for (path, versions) in self.versions("") {
            for (tree, content) in trees.iter_mut().zip(versions).filter(|(_, content)| !content.is_empty()) {
                // A path that clashes with an earlier one is left out.
                let _ =
                    tree.insert(path, Entry { kind: EntryKind::File, digest: objects.put(content).unwrap() });
            }
        }
        trees
    }

    /// A folder with the last content of each file that can be written.
    pub fn write(&self) -> TempDir {
        let folder = TempDir::new().unwrap();
        for (path, [_, content]) in self.versions("") {
            let path = folder.path().join(files::path(path.as_bytes()));
            let _ = fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&path, content));
        }
        folder
    }
}

/// An empty store, which lasts as long as its folder.
pub fn store() -> (TempDir, Objects) {
    let folder = TempDir::new().unwrap();
    let objects = Objects::new(folder.path().join("objects"));
    (folder, objects)
}
