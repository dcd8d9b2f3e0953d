//! Following links without trusting any that the project holds.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

const MAX_LINKS: u32 = 40;

#[derive(Clone)]
enum Found {
    Nothing,
    Link(PathBuf),
    Other,
}

/// Makes paths canonical, with one system call for each name that it has not seen before.
pub(super) struct Resolver {
    source: PathBuf,
    seen: HashMap<OsString, Found>,
}

impl Resolver {
    /// `source` is canonical.
    pub(super) fn new(source: PathBuf) -> Self {
        Self { source, seen: HashMap::with_capacity(256) }
    }

    /// Where an absolute path ends. `None` if it does not exist, or if the way there leads through
    /// the source: the project would then choose where it ends.
    pub(super) fn real(&mut self, path: &Path) -> Option<PathBuf> {
        self.walk(PathBuf::with_capacity(128), path, &mut 0)
    }

    fn walk(&mut self, mut at: PathBuf, path: &Path, links: &mut u32) -> Option<PathBuf> {
        for component in path.components() {
            match component {
                Component::CurDir => continue,
                Component::ParentDir => {
                    at.pop();
                    continue;
                }
                Component::RootDir | Component::Prefix(_) => {
                    at.push(component);
                    continue;
                }
                Component::Normal(name) => at.push(name),
            }
            if at.as_os_str() == self.source.as_os_str() {
                return None;
            }
            match self.read_link_once(&at) {
                Found::Other => {}
                Found::Link(target) if *links < MAX_LINKS => {
                    *links += 1;
                    at.pop();
                    at = self.walk(at, &target, links)?;
                }
                _ => return None,
            }
        }
        Some(at)
    }

    /// What is at `path`. The disk is asked only the first time.
    fn read_link_once(&mut self, path: &Path) -> Found {
        if let Some(found) = self.seen.get(path.as_os_str()) {
            return found.clone();
        }
        let found = match path.read_link() {
            Ok(target) => Found::Link(target),
            Err(error) if error.kind() == ErrorKind::InvalidInput => Found::Other,
            Err(_) => Found::Nothing,
        };
        self.seen.insert(path.into(), found.clone());
        found
    }
}

/// Whether one canonical path is another or lies below it. It is quicker than `Path::starts_with`.
pub(super) fn is_within(path: &Path, folder: &Path) -> bool {
    let (path, folder) = (path.as_os_str().as_encoded_bytes(), folder.as_os_str().as_encoded_bytes());
    folder == b"/" || path.strip_prefix(folder).is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
}
