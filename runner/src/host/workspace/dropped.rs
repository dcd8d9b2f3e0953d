//! Guessing which of the ignored files that a child made are its work, and not what its tools left behind.

use std::{
    os::fd::{AsFd, BorrowedFd},
    path::Path,
};

use rustix::fs::CWD;
use terrarium_receipt::{Tree, TreePath};

use super::Scanned;
use crate::base::files::{self, Stamp};

const MOST_NAMED: usize = 10;
/// A folder with more names than this, at any depth, was filled by a tool.
const MOST_WRITTEN_BY_HAND: usize = 50;
const SOURCE_ENDINGS: &str =
    "c cc cjs cpp cs css go h hpp java js jsx kt mjs php proto py rb rs scss sh sql svelte swift ts tsx vue";
/// These count in an ignored folder below the top, which a rule meant for the top has likely caught.
const SETTINGS_ENDINGS: &str = "csv json toml yaml yml";
/// A file of any other kind counts in one of these folders.
const DATA_FOLDERS: &str = "__fixtures__ fixtures testdata";
/// Tools keep these folders for themselves wherever they are, as they do every name that begins with a dot.
const TOOL_FOLDERS: &str = "CMakeFiles __pycache__ coverage htmlcov node_modules site-packages venv";
/// A build writes these beside its manifest. Deeper down, each is an ordinary name for a module.
const BUILD_FOLDERS: &str = "_build bin build dist env gen generated obj out target tmp vendor";
const MANIFESTS: &str =
    "CMakeLists.txt Cargo.toml build.gradle go.mod package.json pom.xml pyproject.toml setup.py";
/// A folder that has a file with one of these endings was made by a compiler.
const COMPILED_ENDINGS: [&str; 4] = [".d.ts", ".js.map", ".o", ".class"];

fn is_among(name: &[u8], list: &str) -> bool {
    list.split(' ').any(|known| known.as_bytes() == name)
}

/// `root` is the folder that was scanned, `source` is the user's checkout, and `since` is when the child began.
pub(super) fn work_among(scanned: &Scanned, root: &Path, source: &Path, since: i128) -> Vec<TreePath> {
    let mut work = Vec::new();
    for path in &scanned.ignored {
        // What the user has too, and ignores, is made by the project's own tools.
        if source.join(files::path(path)).symlink_metadata().is_ok() || is_a_build(path, &scanned.tree) {
            continue;
        }
        // The scan reached this path through folders alone, and every process is dead.
        let mut listing = Listing { files: Vec::new(), names_seen: 0, since };
        listing.add(CWD, files::bytes(&root.join(files::path(path))), path);
        let is_compiled = |file: &Vec<u8>| COMPILED_ENDINGS.iter().any(|end| file.ends_with(end.as_bytes()));
        if listing.names_seen <= MOST_WRITTEN_BY_HAND && !listing.files.iter().any(is_compiled) {
            work.extend(listing.files.into_iter().filter(|file| looks_like_work(file, path)));
        }
    }
    work.sort_unstable();
    work.into_iter().filter_map(|path| TreePath::new(path).ok()).take(MOST_NAMED).collect()
}

fn is_a_build(path: &[u8], tree: &Tree) -> bool {
    let Some(slash) = memchr::memrchr(b'/', path) else { return is_among(path, BUILD_FOLDERS) };
    let has_a_manifest = |folder: &Tree| folder.nodes().any(|(name, _)| is_among(name, MANIFESTS));
    is_among(&path[slash + 1..], BUILD_FOLDERS) && tree.folder(&path[..slash]).is_some_and(has_a_manifest)
}

/// `ignored` is the path that a rule matched: the file's own, or that of a folder above it.
fn looks_like_work(path: &[u8], ignored: &[u8]) -> bool {
    let ending = files::path(path).extension().unwrap_or_default().as_encoded_bytes();
    let is_test_data = path.split(|byte| *byte == b'/').any(|name| is_among(name, DATA_FOLDERS));
    let is_in_a_lower_folder = ignored != path && ignored.contains(&b'/');
    is_among(ending, SOURCE_ENDINGS)
        || is_test_data
        || (is_in_a_lower_folder && is_among(ending, SETTINGS_ENDINGS))
}

/// The files at and below one ignored path that were written since a given time.
struct Listing {
    files: Vec<Vec<u8>>,
    names_seen: usize,
    since: i128,
}

impl Listing {
    fn add(&mut self, parent: BorrowedFd<'_>, name: &[u8], path: &[u8]) {
        let own_name = files::path(path).file_name().unwrap_or_default().as_encoded_bytes();
        self.names_seen += 1;
        if self.names_seen > MOST_WRITTEN_BY_HAND
            || own_name.starts_with(b".")
            || is_among(own_name, TOOL_FOLDERS)
        {
            return;
        }
        let Ok(stat) = files::lstat(parent, name) else { return };
        if files::kind(&stat).is_file() && Stamp::of(&stat).ctime >= self.since {
            self.files.push(path.to_vec());
        } else if let Ok(folder) = files::open_folder(parent, name) {
            for name in files::names(&folder).unwrap_or_default() {
                self.add(folder.as_fd(), &name, &files::join(path, &name));
            }
        }
    }
}
