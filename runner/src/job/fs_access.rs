//! What a sandbox may touch outside its workspace. Never the store, and never the user's checkout.

use std::{
    fs,
    path::{Component, Path, PathBuf},
};

use terrarium_policies::{Host, Stage};
use terrarium_receipt::record::{Command, TaskRecord};

use super::{Child, STAGES, Setting};
use crate::{Error, Result};
use terrarium_sandbox::{Access, Grant, Mount, MountKind};

/// One bind shows all that is granted below each of these. Landlock still closes the rest.
const BOUND_WHOLE: [&str; 2] = ["/etc", "/sys"];
/// The `namespaces` tier has its own of these.
const PRIVATE: [&str; 4] = ["/proc", "/dev/shm", "/dev/pts", "/dev/ptmx"];

/// One path that is open, and the rule that opens it.
#[derive(Clone, Debug)]
pub struct Opening {
    /// A canonical path.
    pub path: PathBuf,
    pub writable: bool,
    pub(crate) rule: String,
}

/// The paths outside its workspace that one stage may read or write.
#[derive(Clone, Debug, Default)]
pub struct FsAccess {
    pub openings: Vec<Opening>,
    /// The links on the way from the paths that were named to the real ones, with their targets.
    links: Vec<(PathBuf, PathBuf)>,
    /// The last real path that was found. No folder on the way to it needs looking at again.
    last: PathBuf,
}

/// What no grant may open.
#[derive(Clone, Copy)]
struct Closed<'a> {
    store: &'a Path,
    source: &'a Path,
}

impl FsAccess {
    /// What `stage` may touch in `setting`, leaving aside the programs that a task names.
    pub(crate) fn of(setting: &Setting, stage: Stage, store: &Path) -> Result<Self> {
        let closed = Closed { store, source: &setting.source };
        Self::of_tools(setting, closed).with_policy(setting, stage, closed)
    }

    pub(super) fn of_stages(
        setting: &Setting,
        record: &TaskRecord,
        child: Option<&Child>,
        store: &Path,
        host: &Host,
    ) -> Result<[Self; 3]> {
        let closed = Closed { store, source: &setting.source };
        let tools = Self::of_tools(setting, closed);
        let commands = [record.setup.as_ref(), child.map(|child| &child.command), record.proof.as_ref()];
        let mut stages = <[Self; 3]>::default();
        for (stage, command) in STAGES.into_iter().zip(commands) {
            // A bad grant is refused even in a stage that this task does not have.
            let base = if command.is_some() { tools.clone() } else { Self::default() };
            let mut fs_access = base.with_policy(setting, stage, closed)?;
            let on_path = match command {
                Some(Command::Argv(argv)) => {
                    argv.first().filter(|name| !name.contains('/')).and_then(|n| host.which(n))
                }
                _ => None,
            };
            let named = match (stage, child) {
                (Stage::Child, Some(child)) => &child.programs[..],
                _ => &[],
            };
            on_path
                .iter()
                .chain(named)
                .for_each(|program| fs_access.add_readable(program, "the program", closed));
            stages[stage as usize] = fs_access;
        }
        Ok(stages)
    }

    fn of_tools(setting: &Setting, closed: Closed<'_>) -> Self {
        let mut fs_access = Self::default();
        for readable in &setting.tools.read {
            fs_access.add_readable(&readable.path, &readable.rule, closed);
        }
        for path in &setting.tools.outside {
            fs_access.add_readable(path, "named by the project", closed);
        }
        fs_access
    }

    fn with_policy(mut self, setting: &Setting, stage: Stage, closed: Closed<'_>) -> Result<Self> {
        let (grants, name) = (setting.policy.grants(stage), &setting.policy.name);
        let reads = grants.read.iter().map(|path| (path, false));
        for (named, writable) in reads.chain(grants.write.iter().map(|path| (path, true))) {
            let refuse = |why: String| {
                Error::input(format!("the policy {name} grants {}, which {why}", named.display()))
            };
            let Some(path) = self.resolve(named) else { continue };
            if closed.store.starts_with(&path) || path.starts_with(closed.store) {
                return Err(refuse(format!(
                    "would open the store and its key at {}",
                    closed.store.display()
                ))
                .hint("grant a narrower folder, or move the store with TERRARIUM_HOME"));
            }
            if path.starts_with(closed.source) || (writable && closed.source.starts_with(&path)) {
                return Err(refuse(format!("would open the checkout {} itself", closed.source.display()))
                    .hint("the child has its own copy of the project; to show it an ignored path, list that under `carry`"));
            }
            self.add_around(path, writable, &format!("policy {name}"), closed);
        }
        Ok(self)
    }

    fn add_readable(&mut self, named: &Path, rule: &str, closed: Closed<'_>) {
        if let Some(path) = self.resolve(named) {
            self.add_around(path, false, rule, closed);
        }
    }

    /// Grants only add, so a folder that holds something closed is granted piece by piece around it.
    fn add_around(&mut self, path: PathBuf, writable: bool, rule: &str, closed: Closed<'_>) {
        let closed_folders = [closed.store, closed.source];
        if closed_folders.iter().any(|folder| path.starts_with(folder))
            || self.opens(&path, writable).is_some()
        {
            return;
        }
        if !closed_folders.iter().any(|folder| folder.starts_with(&path)) {
            return self.openings.push(Opening { path, writable, rule: rule.to_owned() });
        }
        for entry in fs::read_dir(&path).into_iter().flatten().flatten() {
            match fs::read_link(entry.path()) {
                Ok(target) => self.links.push((entry.path(), target)),
                Err(_) => self.add_around(entry.path(), writable, rule, closed),
            }
        }
    }

    /// The real path of `named`, if it exists. Each link on the way is noted.
    fn resolve(&mut self, named: &Path) -> Option<PathBuf> {
        const MOST_LINKS: usize = 40;
        let (mut real, mut rest) = (PathBuf::new(), named.to_owned());
        for _ in 0..MOST_LINKS {
            let mut components = rest.components();
            rest = loop {
                match components.next() {
                    None => {
                        self.last.clone_from(&real);
                        return Some(real);
                    }
                    Some(Component::ParentDir) => drop(real.pop()),
                    Some(Component::Normal(name)) if self.last.starts_with(real.join(name)) => {
                        real.push(name)
                    }
                    Some(Component::Normal(name)) => match fs::read_link(real.join(name)) {
                        Ok(target) => {
                            self.links.push((real.join(name), target.clone()));
                            break target.join(components.as_path());
                        }
                        Err(error) if error.kind() == std::io::ErrorKind::InvalidInput => real.push(name),
                        Err(_) => return None,
                    },
                    Some(Component::RootDir) => real = "/".into(),
                    Some(_) => {}
                }
            };
        }
        None
    }

    /// The rule by which the canonical `path` can be read, or with `write`, written.
    pub(crate) fn opens(&self, path: &Path, write: bool) -> Option<&Opening> {
        self.openings.iter().find(|opening| (opening.writable || !write) && path.starts_with(&opening.path))
    }

    pub(crate) fn grants(&self) -> impl Iterator<Item = Grant> {
        self.openings.iter().map(|opening| Grant::new(&opening.path, opening.access()))
    }

    /// What the `namespaces` tier mounts to show the same, with the workspace at `source`.
    pub(crate) fn mounts(&self, source: &Path) -> Vec<Mount> {
        let is_private = |path: &Path| {
            PRIVATE.iter().any(|private| path == Path::new(private)) || path.starts_with("/proc")
        };
        let mut binds: Vec<(&Path, Access)> = Vec::new();
        for opening in self.openings.iter().filter(|opening| !is_private(&opening.path)) {
            let whole = BOUND_WHOLE.iter().map(Path::new).find(|whole| opening.path.starts_with(whole));
            let bound = match whole {
                Some(whole) if !opening.writable => whole,
                _ => &opening.path,
            };
            binds.push((bound, opening.access()));
        }
        // In this order, a bind that another makes needless comes after it.
        binds.sort_by_key(|(path, access)| (*path, std::cmp::Reverse(*access)));
        let mut needed: Vec<(&Path, Access)> = Vec::new();
        for (path, access) in binds {
            if !needed.iter().any(|(outer, granted)| *granted >= access && path.starts_with(outer)) {
                needed.push((path, access));
            }
        }
        let is_shown = |path: &Path| {
            path.starts_with(source)
                || is_private(path)
                || needed.iter().any(|(outer, _)| path.starts_with(outer))
        };
        let links = self.links.iter().filter(|(at, _)| !is_shown(at));
        let links = links.map(|(at, target)| Mount::new(at, MountKind::Link { target: target.into() }));
        needed.iter().map(|(path, access)| Mount::bind(path, path, *access)).chain(links).collect()
    }
}

impl Opening {
    fn access(&self) -> Access {
        if self.writable { Access::Write } else { Access::Read }
    }
}
