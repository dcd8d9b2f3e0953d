//! Trees for the tests of the rules, of patches and of `apply`.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs::{self, Permissions},
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
};

use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};
use tempfile::TempDir;
use terrarium_receipt::{Digest, Entry, EntryKind, Node, Tree, TreePath};

use crate::content::objects::Objects;

/// Files and links by path. One that clashes with an earlier one is left out of a tree.
pub(crate) type Files = BTreeMap<Vec<u8>, (EntryKind, Vec<u8>)>;

/// A checkout, and a store beside it.
pub(crate) struct Scene {
    pub(crate) temp: TempDir,
    pub(crate) root: PathBuf,
    pub(crate) objects: Objects,
}

impl Scene {
    pub(crate) fn new() -> Self {
        let temp = TempDir::new().unwrap();
        let root = temp.path().join("root");
        fs::create_dir(&root).unwrap();
        Self { objects: Objects::new(temp.path().join("objects")), root, temp }
    }

    /// Content that begins `->` is a link to the rest, and `#!` an executable.
    pub(crate) fn tree(&self, files: &[(&str, &str)]) -> Tree {
        let file = |(path, text): &(&str, &str)| {
            let (kind, content) = match text.strip_prefix("->") {
                Some(target) => (EntryKind::Link, target),
                None if text.starts_with("#!") => (EntryKind::Executable, *text),
                None => (EntryKind::File, *text),
            };
            (path.as_bytes().to_vec(), (kind, content.as_bytes().to_vec()))
        };
        self.store(&files.iter().map(file).collect())
    }

    pub(crate) fn store(&self, files: &Files) -> Tree {
        let mut tree = Tree::default();
        for (path, (kind, content)) in files {
            let entry = Entry { kind: *kind, digest: self.objects.put(content).unwrap() };
            let _ = tree.insert(&TreePath::new(path.clone()).unwrap(), entry);
        }
        tree
    }

    pub(crate) fn check_out(&self, tree: &Tree) {
        for change in Tree::default().diff(tree).iter() {
            let (path, entry) =
                (self.root.join(OsStr::from_bytes(change.path.as_bytes())), change.after.unwrap());
            let content = self.objects.read(entry.digest).unwrap();
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            if entry.kind == EntryKind::Link {
                symlink(OsStr::from_bytes(&content), path).unwrap();
            } else {
                fs::write(&path, content).unwrap();
                let mode = if entry.kind == EntryKind::File { 0o644 } else { 0o755 };
                fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
            }
        }
    }

    /// What the checkout holds. It must have no empty folder.
    pub(crate) fn read(&self) -> Tree {
        read_folder(&self.root)
    }
}

fn read_folder(folder: &Path) -> Tree {
    let node = |path: &Path| {
        let metadata = path.symlink_metadata().unwrap();
        let leaf = |kind, content: &[u8]| Node::Leaf(Entry { kind, digest: Digest::of(content) });
        if metadata.is_dir() {
            let tree = read_folder(path);
            assert!(!tree.is_empty(), "{} is empty", path.display());
            Node::Folder(tree)
        } else if metadata.is_symlink() {
            leaf(EntryKind::Link, path.read_link().unwrap().as_os_str().as_bytes())
        } else if metadata.permissions().mode() & 0o100 == 0 {
            leaf(EntryKind::File, &fs::read(path).unwrap())
        } else {
            leaf(EntryKind::Executable, &fs::read(path).unwrap())
        }
    };
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    Tree::from_nodes(entries.map(|entry| (entry.file_name().as_bytes().into(), node(&entry.path())))).unwrap()
}

pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() }
}

/// Two trees with odd names and contents, and enough in common to give every kind of change.
pub(crate) fn two_trees() -> impl Strategy<Value = (Files, Files)> {
    const NAMES: &[&[u8]] = &[b"a", b"a", b"a", b"b", b"a b", b"a.", b"\xff\n", b"\"\\\t", b"-\xc3\xa9 "];
    const LINES: &[&str] =
        &["a\n", "b\n", "c\n", "d\n", "\n", "a\r\n", "-- a/x\n", "\\ é \n", "@@", "\x0c\n"];
    let path = vec(select(NAMES), 1..4).prop_map(|names| names.join(&b'/'));
    let text = || vec(select(LINES), 0..40);
    let kind = || select(&[EntryKind::File, EntryKind::File, EntryKind::Executable]);
    let target = select(vec![&b"a"[..], b"../b", b".", b"missing/x y", b"\xff\n"]);
    let file = prop_oneof![
        (kind(), text().prop_map(|lines| lines.concat().into_bytes())),
        (kind(), vec(any::<u8>(), 0..200)),
        (kind(), select(&["", "x", "x\n", "\x1b[2J\n", "a\rb"]).prop_map(Vec::from)),
        target.prop_map(|target| (EntryKind::Link, target.to_vec())),
    ];
    let edited = (text(), vec((0..40usize, proptest::option::of(select(LINES))), 0..4), kind(), kind())
        .prop_map(|(old, edits, before, after)| {
            let mut new = old.clone();
            for (at, line) in edits {
                match line {
                    Some(line) => new.insert(at.min(new.len()), line),
                    None if at < new.len() => drop(new.remove(at)),
                    None => {}
                }
            }
            (Some((before, old.concat().into_bytes())), Some((after, new.concat().into_bytes())))
        });
    let side = proptest::option::of(file);
    vec((path, prop_oneof![1 => edited, 2 => (side.clone(), side)]), 0..8).prop_map(|paths| {
        let (mut a, mut b) = (Files::new(), Files::new());
        for (path, (before, after)) in paths {
            a.extend(before.map(|file| (path.clone(), file)));
            b.extend(after.map(|file| (path, file)));
        }
        (a, b)
    })
}
