//! The `.git` that a workspace gets: the user's history, and none of their hooks or credentials.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use terrarium_policies::Host;
use terrarium_receipt::{Digest, EntryKind, Hasher, Tree, TreePath};

use super::{fresh_git::BRANCH, git::users_folder, git_state::GitState};
use crate::{
    Context, Result,
    base::files,
    host::git::{LFS_FOLDER, Repository},
};

/// Where the `namespaces` tier shows the git folders whose own path the workspace hides.
const SHOWN_AT: &str = "/run/terrarium/git";
/// Where a private `.git` has the user's own attributes, which apply to all their repositories.
const USERS_ATTRIBUTES: &str = "info/users-attributes";
/// The most files that a receipt lists for their stray executable bits.
const MOST_STRAY_MODES: usize = 20;

/// The source's repository, and each repository inside it, as they were at the snapshot.
#[derive(Clone, Debug)]
pub(crate) struct PrivateGit {
    /// The source's own comes first.
    copies: Vec<Copy>,
    pub(crate) commit: Option<String>,
    /// Whether it is a partial clone, which lacks old versions of files.
    pub(crate) is_partial: bool,
    /// The first of the files whose executable bit is not git's, where `core.fileMode` hides that.
    pub(crate) stray_modes: Vec<TreePath>,
}

/// One repository's HEAD, refs, config and index.
#[derive(Clone, Debug)]
struct Copy {
    /// The way from the source down to its top.
    folder: Vec<u8>,
    files: Vec<(PathBuf, Vec<u8>)>,
    /// git doubts the entries that are as new as the index. A later date would make it believe them.
    index_date: Option<SystemTime>,
    /// The user's objects, which the workspace borrows read-only, and the folders from which those borrow in turn.
    objects: Vec<PathBuf>,
    /// The content of its LFS files, which git-lfs looks for beside the objects that it borrows.
    lfs: Option<PathBuf>,
}

impl PrivateGit {
    /// `nested` has the way from the top of `repository` to each repository inside it.
    pub(super) fn capture<'a>(
        repository: &Repository,
        nested: impl Iterator<Item = &'a Vec<u8>>,
        tree: &Tree,
        host: &Host,
        cache: &Path,
    ) -> Result<Self> {
        let state = GitState::of(repository, host, cache)?;
        let mut copies = vec![Copy::of(repository, Vec::new(), &state, host)];
        for folder in nested.filter(|folder| !folder.is_empty()) {
            let Some(inner) = Repository::at(&repository.top.join(files::path(folder))) else { continue };
            // A damaged one is left without its history, and its files are in the tree all the same.
            match GitState::of(&inner, host, cache) {
                Ok(state) => copies.push(Copy::of(&inner, folder.clone(), &state, host)),
                Err(error) => tracing::warn!(%error, "a nested repository cannot be read"),
            }
        }
        let stray_modes = if state.ignores_modes { stray_modes(repository, tree)? } else { Vec::new() };
        Ok(Self { copies, commit: state.commit, is_partial: state.is_partial, stray_modes })
    }

    /// One that borrows from `git_dir`, which [`write_fresh_git`](super::write_fresh_git) has made.
    pub(super) fn of_fresh(git_dir: &Path) -> Result<Self> {
        let mut files = Vec::new();
        for name in ["HEAD", BRANCH, "config", "index", "info/attributes"] {
            let path = git_dir.join(name);
            files.push((PathBuf::from(name), fs::read(&path).at("read", &path)?));
        }
        let objects = vec![git_dir.join("objects")];
        let copy = Copy { folder: Vec::new(), files, index_date: None, objects, lfs: None };
        Ok(Self { copies: vec![copy], commit: None, is_partial: false, stray_modes: Vec::new() })
    }

    /// Moves the source's own repository to `commit`, whose `index` is given.
    pub(super) fn check_out(&mut self, commit: &str, index: Vec<u8>) {
        let Some(own) = self.copies.first_mut() else { return };
        let mut replace = |name: &str, content: Option<Vec<u8>>| {
            own.files.retain(|(other, _)| other != Path::new(name));
            own.files.extend(content.map(|content| (name.into(), content)));
        };
        replace("index", Some(index));
        replace("info/sparse-checkout", None);
        if self.commit.as_deref() != Some(commit) {
            replace("HEAD", Some(format!("{commit}\n").into_bytes()));
        }
        self.commit = Some(commit.to_owned());
    }

    /// Stands for what the source's own `.git` holds at and below `path`.
    pub(crate) fn digest_at(&self, path: &Path) -> Digest {
        let mut hasher = Hasher::default();
        let own_files = self.copies.first().into_iter().flat_map(|own| &own.files);
        for (name, content) in own_files.filter(|(name, _)| name.starts_with(path)) {
            hasher.update(Digest::of(files::bytes(name)).as_bytes());
            hasher.update(Digest::of(content).as_bytes());
        }
        hasher.finish()
    }

    /// Each folder that a workspace borrows: where its program sees it, and where it is.
    ///
    /// A workspace that is mounted over `hidden` has nothing mounted inside it, as a child could
    /// leave a link on the way to the mount point, and lead it out onto the host.
    pub(crate) fn borrowed(&self, hidden: Option<&Path>) -> Vec<(PathBuf, PathBuf)> {
        let mut borrowed = Vec::new();
        for (number, copy) in self.copies.iter().enumerate() {
            let objects = copy.objects_as_seen(number, hidden);
            let lfs = objects.first().zip(copy.lfs.clone());
            let lfs = lfs.map(|((seen, _), lfs)| (seen.with_file_name(LFS_FOLDER), lfs));
            terrarium_policies::add_new(&mut borrowed, objects.into_iter().chain(lfs));
        }
        borrowed
    }

    /// Makes each `.git` in `root`, which holds `tree`. Its program sees the objects as [`borrowed`](Self::borrowed) says.
    pub(crate) fn write(&self, root: &Path, tree: &Tree, hidden: Option<&Path>) -> io::Result<()> {
        for (number, copy) in self.copies.iter().enumerate() {
            if copy.folder.is_empty() || tree.folder(&copy.folder).is_some() {
                let git_dir = root.join(files::path(&copy.folder)).join(".git");
                copy.write(&git_dir, &copy.objects_as_seen(number, hidden))?;
            }
        }
        Ok(())
    }
}

impl Copy {
    fn of(repository: &Repository, folder: Vec<u8>, state: &GitState, host: &Host) -> Self {
        let Repository { git_dir, common_dir, .. } = repository;
        let index_date = fs::metadata(git_dir.join("index")).and_then(|index| index.modified()).ok();
        let mut wanted = vec![
            (git_dir, PathBuf::from("index")),
            (git_dir, PathBuf::from("info/sparse-checkout")),
            (common_dir, PathBuf::from("shallow")),
            (common_dir, PathBuf::from("info/attributes")),
        ];
        let names = fs::read_dir(git_dir).into_iter().flatten().flatten().map(|entry| entry.file_name());
        let shared = names.filter(|name| name.as_encoded_bytes().starts_with(b"sharedindex."));
        wanted.extend(shared.map(|name| (git_dir, name.into())));
        let copied =
            |(from, name): (&PathBuf, PathBuf)| Some((name.clone(), fs::read(from.join(name)).ok()?));
        let mut files: Vec<_> = wanted.into_iter().filter_map(copied).collect();

        // git's template for this file is all comments.
        let has_rules =
            |text: &Vec<u8>| text.split(|b| *b == b'\n').any(|l| !l.is_empty() && !l.starts_with(b"#"));
        let excludes = fs::read(common_dir.join("info/exclude")).ok().filter(has_rules);
        files.extend(excludes.map(|text| ("info/exclude".into(), text)));

        let attributes = fs::read(users_attributes(repository, state, host)).ok();
        for (name, content) in &state.files {
            let mut content = content.clone();
            if name == b"config" && attributes.is_some() {
                content.extend(format!("[core]\n\tattributesFile = .git/{USERS_ATTRIBUTES}\n").bytes());
            }
            files.push((files::path(name).to_owned(), content));
        }
        files.extend(attributes.map(|text| (USERS_ATTRIBUTES.into(), text)));

        let lfs = Some(common_dir.join(LFS_FOLDER)).filter(|folder| state.has_lfs && folder.is_dir());
        Self { folder, files, index_date, objects: with_alternates(common_dir.join("objects")), lfs }
    }

    /// Where a program sees each folder of objects, and where that is. `number` sets this repository apart.
    fn objects_as_seen(&self, number: usize, hidden: Option<&Path>) -> Vec<(PathBuf, PathBuf)> {
        let place = |(depth, folder): (usize, &PathBuf)| match hidden {
            Some(source) if depth == 0 || folder.starts_with(source) => {
                (format!("{SHOWN_AT}-{number}-{depth}/objects").into(), folder.clone())
            }
            _ => (folder.clone(), folder.clone()),
        };
        self.objects.iter().enumerate().map(place).collect()
    }

    fn write(&self, git_dir: &Path, borrowed: &[(PathBuf, PathBuf)]) -> io::Result<()> {
        // An overlay's upper folder has only the folders in which something differs.
        git_dir.parent().filter(|_| !self.folder.is_empty()).map_or(Ok(()), fs::create_dir_all)?;
        for folder in ["", "refs", "objects", "objects/info"] {
            fs::create_dir(git_dir.join(folder))?;
        }
        let lines = borrowed.iter().flat_map(|(seen, _)| [files::bytes(seen), b"\n"].concat());
        fs::write(git_dir.join("objects/info/alternates"), lines.collect::<Vec<_>>())?;
        for (name, content) in &self.files {
            if let Some(folder) = name.parent().filter(|folder| !folder.as_os_str().is_empty()) {
                fs::create_dir_all(git_dir.join(folder))?;
            }
            fs::write(git_dir.join(name), content)?;
            if let Some(date) = self.index_date
                && name == Path::new("index")
            {
                fs::File::open(git_dir.join(name))?.set_modified(date)?;
            }
        }
        Ok(())
    }
}

fn users_attributes(repository: &Repository, state: &GitState, host: &Host) -> PathBuf {
    let Some(named) = &state.attributes_file else { return users_folder(host).join("attributes") };
    match named.strip_prefix("~/").zip(host.home.as_ref()) {
        Some((rest, home)) => home.join(rest),
        None => repository.top.join(named),
    }
}

fn stray_modes(repository: &Repository, tree: &Tree) -> Result<Vec<TreePath>> {
    // Each line has the mode, the id and the stage, then a tab and the path.
    let is_stray = |line: &[u8]| {
        let path = &line[memchr::memchr(b'\t', line)? + 1..];
        let other_mode = match tree.entry(path)?.kind {
            EntryKind::File => b"100755",
            EntryKind::Executable => b"100644",
            EntryKind::Link => return None,
        };
        TreePath::new(path).ok().filter(|_| line.starts_with(other_mode))
    };
    let listed = repository.ask(&["ls-files", "-z", "--stage"])?;
    Ok(listed.split(|byte| *byte == 0).filter_map(is_stray).take(MOST_STRAY_MODES).collect())
}

fn with_alternates(objects: PathBuf) -> Vec<PathBuf> {
    /// git follows them no deeper.
    const MOST: usize = 6;
    let mut found = vec![objects];
    for at in 0..MOST {
        let Some(folder) = found.get(at).cloned() else { break };
        let list = fs::read_to_string(folder.join("info/alternates")).unwrap_or_default();
        let named = list.lines().filter_map(|line| folder.join(line).canonicalize().ok());
        found.extend(named.filter(|path| path.ends_with("objects") && path.join("pack").is_dir()));
    }
    found
}
