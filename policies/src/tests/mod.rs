//! Tests of the public interface, each on a made-up machine of its own.

mod detect;
mod policy;
mod steering;

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use crate::Host;

/// A folder with a `home` and a `project` in it.
struct Machine {
    root: PathBuf,
    host: Host,
    _folder: tempfile::TempDir,
}

impl Machine {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        for name in ["home", "project"] {
            fs::create_dir(root.join(name)).unwrap();
        }
        Self { host: Host { home: Some(root.join("home")), vars: Default::default() }, root, _folder: folder }
    }

    /// Gives the path, and makes its parent.
    fn at(&self, path: &str) -> PathBuf {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::write(self.at(path), content).unwrap();
    }

    /// Makes empty, executable files.
    fn install(&self, paths: &[&str]) {
        for path in paths {
            self.write(path, "");
            fs::set_permissions(self.at(path), fs::Permissions::from_mode(0o755)).unwrap();
        }
    }

    fn link(&self, path: &str, target: &str) {
        let _ = fs::remove_file(self.at(path));
        symlink(self.root.join(target), self.at(path)).unwrap();
    }

    fn fifo(&self, path: &str) {
        rustix::fs::mkfifoat(rustix::fs::CWD, self.at(path), rustix::fs::Mode::RWXU).unwrap();
    }

    fn set(&mut self, variable: &str, paths: &[&str]) {
        let value = std::env::join_paths(paths.iter().map(|path| self.root.join(path))).unwrap();
        self.host.vars.insert(variable.into(), value);
    }
}
