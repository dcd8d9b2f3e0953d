//! A commit as a tree: the files as a fresh clone on Linux checks them out.
//!
//! The commit's own attributes count, and a user's `core.autocrlf` or `core.fileMode` does not. So every machine
//! reads the same tree from one commit.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs::{self, File},
    io::{BufRead, Cursor, Read},
    os::unix::fs::{OpenOptionsExt, symlink},
    path::{Path, PathBuf},
};

use terrarium_receipt::{Change, Digest, Entry, EntryKind, Tree, TreePath};

use super::{Repository, Settings, call::fields_of, from_the_top, index::ScratchIndex, lfs, receipts_folder};
use crate::{Context, Error, Result, base::files, content::objects::Objects};

const SUBMODULE_MODE: &str = "160000";
/// With these, only attributes change line ends.
const PLAIN_LINE_ENDS: [&str; 2] = ["core.autocrlf=false", "core.eol=lf"];

/// Whether the filters of the user's config, such as git-crypt, are run. LFS needs none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Filters {
    Run,
    /// A filtered file is read as git stores it.
    Skip,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Revision {
    /// Its paths begin at the top of the repository. It has the files of the submodules that could be read.
    pub(crate) tree: Tree,
    /// For each file that is not checked out as git stores it, the digest of what git stores.
    stored: BTreeMap<TreePath, Digest>,
    /// The files whose filter was not run.
    pub(crate) unfiltered: BTreeSet<TreePath>,
    /// For each LFS file, where its content may be.
    lfs: BTreeMap<TreePath, [PathBuf; 2]>,
    /// The commit of each submodule.
    pub(crate) submodules: BTreeMap<TreePath, String>,
    /// The submodules whose commit this clone does not have.
    pub(crate) unread: BTreeSet<TreePath>,
}

impl Revision {
    /// The entry at `path`, with the content that git stores for it.
    pub(crate) fn stored_entry(&self, path: &TreePath) -> Option<Entry> {
        let entry = self.tree.entry(path.as_bytes())?;
        Some(Entry { digest: self.stored.get(path).copied().unwrap_or(entry.digest), ..entry })
    }

    /// Whether `entry` is what it has at `path`, either as that is checked out or as git stores it.
    pub(crate) fn has(&self, path: &TreePath, entry: Option<Entry>) -> bool {
        entry == self.tree.entry(path.as_bytes()) || entry == self.stored_entry(path)
    }

    pub(crate) fn is_in_lfs(&self, path: &TreePath) -> bool {
        self.lfs.contains_key(path)
    }

    /// The LFS files that have the same content in `other`, and yet another pointer. One of the two is damaged.
    pub(crate) fn altered_pointers<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a TreePath> {
        self.lfs.keys().filter(|path| {
            let has_same_content = self.tree.entry(path.as_bytes()) == other.tree.entry(path.as_bytes());
            has_same_content && other.is_in_lfs(path) && self.stored_entry(path) != other.stored_entry(path)
        })
    }

    /// The tree that a run on `folder` would have. `None` stands for the top.
    pub(crate) fn source(&self, folder: Option<&TreePath>) -> Result<Tree> {
        let mut tree = self.tree.clone();
        tree.remove(&receipts_folder()?);
        Ok(match folder {
            Some(folder) => tree.folder(folder.as_bytes()).cloned().unwrap_or_default(),
            None => tree,
        })
    }

    /// Writes its files into `folder`. An LFS file whose content `objects` lack is written as its pointer.
    pub(crate) fn write_out(&self, objects: &Objects, folder: &Path) -> Result<()> {
        let mut files = Tree::default().diff(&self.tree).to_vec();
        for file in files.iter_mut().filter(|file| file.after.is_some_and(|entry| !objects.has(entry.digest)))
        {
            file.after = self.stored_entry(&file.path);
        }
        fs::create_dir_all(folder).at("make", folder)?;
        write_out(&files, objects, folder)
    }

    /// Puts the content of its LFS files into `objects`. Where the clone lacks that, the tree gets the pointer,
    /// and the path is given back.
    pub(crate) fn load_lfs(&mut self, objects: &Objects) -> Result<Vec<TreePath>> {
        let mut missing = Vec::new();
        for (path, places) in std::mem::take(&mut self.lfs) {
            let (Some(content), Some(pointer)) = (self.tree.entry(path.as_bytes()), self.stored_entry(&path))
            else {
                continue;
            };
            if !lfs::load(content.digest, &places, objects)? {
                self.tree.remove(&path);
                self.tree.insert(&path, pointer).map_err(Error::host)?;
                missing.push(path);
            }
        }
        Ok(missing)
    }
}

/// Reads revisions into `objects`. A file that several have is read once.
pub(crate) struct RevisionReader<'a> {
    objects: &'a Objects,
    filters: Filters,
    /// Whether a partial clone may fetch the objects that it lacks.
    may_fetch: bool,
    /// The digest of each of git's blobs that has been read.
    blobs: HashMap<String, Digest>,
}

/// One line of `git ls-tree`.
struct Listed {
    mode: String,
    id: String,
    path: TreePath,
}

impl<'a> RevisionReader<'a> {
    pub(crate) fn new(objects: &'a Objects, filters: Filters) -> Self {
        Self { objects, filters, may_fetch: true, blobs: HashMap::new() }
    }

    /// For a repository that is not the user's own. Fetching would start the programs that its config names.
    pub(crate) fn without_fetching(self) -> Self {
        Self { may_fetch: false, ..self }
    }

    /// Reads the commit or the tree with this `id`, or only its `folder`. The content of LFS files is not read.
    pub(crate) fn read(
        &mut self,
        repository: &Repository,
        id: &str,
        folder: Option<&TreePath>,
    ) -> Result<Revision> {
        let mut revision = Revision::default();
        self.read_into(&mut revision, repository, id, folder, None)?;
        Ok(revision)
    }

    /// `place` is where `repository` lies in the revision, if it is a submodule.
    fn read_into(
        &mut self,
        revision: &mut Revision,
        repository: &Repository,
        id: &str,
        folder: Option<&TreePath>,
        place: Option<&TreePath>,
    ) -> Result<()> {
        let settings = repository.settings()?;
        if settings.promisor().is_some() && !self.may_fetch {
            return Err(Error::input(format!("{} is a partial clone", repository.top.display())));
        }
        let listed = list(repository, &settings, id, folder)?;
        let (submodules, leaves): (Vec<_>, Vec<_>) =
            listed.into_iter().partition(|it| it.mode == SUBMODULE_MODE);
        self.read_blobs(repository, &settings, id, &leaves)?;

        let index = ScratchIndex::of(repository, &settings, id)?;
        let paths: Vec<&TreePath> = leaves.iter().map(|leaf| &leaf.path).collect();
        let conversions = index.conversions(&paths)?;
        let converted = paths.iter().zip(&conversions).filter(|(_, it)| it.has_crlf || it.is_rewritten);
        let check_out = index.git(&["checkout-index", "-z", "--stdin"]).config(&PLAIN_LINE_ENDS);
        check_out.input_paths(converted.map(|(path, _)| *path)).output()?;

        for (leaf, conversion) in leaves.iter().zip(conversions) {
            let path = from_the_top(place, &leaf.path)?;
            let relative = files::path(leaf.path.as_bytes());
            let stored = *self.blobs.get(&leaf.id).ok_or_else(|| Error::host("git skipped a blob"))?;
            let kind = leaf.kind();
            let filter = conversion.filter.as_deref();
            let digest = if kind == EntryKind::Link {
                stored
            } else if filter == Some(lfs::FILTER) {
                let content = lfs::content_of(stored, self.objects);
                revision.lfs.extend(content.map(|it| (path.clone(), lfs::places(repository, relative, it))));
                content.unwrap_or(stored)
            } else if self.filters == Filters::Run && filter.is_some_and(|name| settings.has_filter(name)) {
                self.objects.put(&smudge(repository, id, leaf)?)?
            } else if conversion.has_crlf || conversion.is_rewritten {
                self.objects.put_path(&index.work_tree.join(relative))?
            } else {
                stored
            };
            if self.filters == Filters::Skip && filter.is_some_and(|name| name != lfs::FILTER) {
                revision.unfiltered.insert(path.clone());
            }
            revision.tree.insert(&path, Entry { kind, digest }).map_err(|_| unreadable(path.as_bytes()))?;
            if digest != stored {
                revision.stored.insert(path, stored);
            }
        }

        for Listed { id, path, .. } in submodules {
            let checkout = Repository::at(&repository.top.join(files::path(path.as_bytes())));
            let path = from_the_top(place, &path)?;
            match checkout {
                Some(submodule) if submodule.commit_of(&id)?.is_some() => {
                    self.read_into(revision, &submodule, &id, None, Some(&path))?;
                }
                _ => {
                    revision.unread.insert(path.clone());
                }
            }
            revision.submodules.insert(path, id);
        }
        Ok(())
    }

    fn read_blobs(
        &mut self,
        repository: &Repository,
        settings: &Settings,
        id: &str,
        leaves: &[Listed],
    ) -> Result<()> {
        let ids = leaves.iter().map(|leaf| leaf.id.as_str());
        let wanted: BTreeSet<&str> = ids.filter(|id| !self.blobs.contains_key(*id)).collect();
        if let Some(remote) = settings.promisor() {
            fetch_missing(repository, settings, remote, id, &wanted)?;
        }
        let call = repository.git(&["cat-file", "--batch", "--buffer"]).input(lines(wanted.iter().copied()));
        call.stream(|replies| {
            for id in &wanted {
                // git replies with the line `ID TYPE SIZE`, then the content, then a line end.
                let mut header = String::new();
                replies.read_line(&mut header).cannot("talk to git")?;
                let size =
                    header.split_whitespace().nth(2).and_then(|size| size.parse().ok()).ok_or_else(|| {
                        Error::input(format!("{} lacks the object {id}", repository.top.display()))
                            .hint("`git fsck` shows what is missing, and `git fetch --refetch` gets it")
                    })?;
                let digest = self.objects.put_stream(&mut replies.by_ref().take(size), size, id.as_ref())?;
                self.blobs.insert((*id).to_owned(), digest);
                replies.read_exact(&mut [0]).cannot("talk to git")?;
            }
            Ok(())
        })
    }
}

impl Listed {
    fn kind(&self) -> EntryKind {
        match self.mode.as_str() {
            "120000" => EntryKind::Link,
            "100755" => EntryKind::Executable,
            _ => EntryKind::File,
        }
    }
}

fn list(
    repository: &Repository,
    settings: &Settings,
    id: &str,
    folder: Option<&TreePath>,
) -> Result<Vec<Listed>> {
    let mut call =
        repository.git(&["ls-tree", "-r", "-z", "--full-tree", id, "--"]).fetching_if_partial(settings);
    if let Some(folder) = folder {
        call = call.argument(files::path(folder.as_bytes()));
    }
    // Each line has `MODE TYPE ID`, a tab, and the path.
    let parse = |line: &[u8]| {
        let tab = memchr::memchr(b'\t', line)?;
        let (mode, rest) = str::from_utf8(&line[..tab]).ok()?.split_once(' ')?;
        let (_type, id) = rest.split_once(' ')?;
        Some(Listed { mode: mode.to_owned(), id: id.to_owned(), path: TreePath::new(&line[tab + 1..]).ok()? })
    };
    fields_of(&call.output()?).map(|line| parse(line).ok_or_else(|| unreadable(line))).collect()
}

fn unreadable(line: &[u8]) -> Error {
    Error::input(format!("no checkout could hold this entry of git's: {}", String::from_utf8_lossy(line)))
}

/// Has a partial clone fetch, in one request, those of the `wanted` blobs of the tree `id` that it lacks.
fn fetch_missing(
    repository: &Repository,
    settings: &Settings,
    remote: &str,
    id: &str,
    wanted: &BTreeSet<&str>,
) -> Result<()> {
    let listed = repository.git(&["rev-list", "--objects", "--no-walk", "--missing=print", id]).line()?;
    let missing: Vec<&str> =
        listed.lines().filter_map(|line| line.strip_prefix('?')).filter(|id| wanted.contains(id)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let only_objects = ["--no-tags", "--no-write-fetch-head", "--recurse-submodules=no", "--no-auto-gc"];
    let arguments =
        [&["fetch"], &only_objects[..], &["--filter=blob:none", "--stdin", "--", remote]].concat();
    let fetch = repository.git(&arguments).config(&["fetch.negotiationAlgorithm=noop"]);
    let fetch = fetch.without_configured_hooks(settings).fetching_if_partial(settings);
    match fetch.input(lines(missing)).output() {
        Ok(_) => Ok(()),
        Err(error) => Err(error.hint(
            "this is a partial clone, which lacks old files; let it reach its remote, or clone without --filter",
        )),
    }
}

fn lines<'a>(ids: impl IntoIterator<Item = &'a str>) -> Cursor<String> {
    Cursor::new(ids.into_iter().flat_map(|id| [id, "\n"]).collect())
}

/// Runs the user's filter on one file of the tree `id`. It is run in the user's checkout, as it may be a script there.
fn smudge(repository: &Repository, id: &str, leaf: &Listed) -> Result<Vec<u8>> {
    let call =
        repository.git(&["cat-file", "--filters", "--path"]).argument(files::path(leaf.path.as_bytes()));
    call.argument(&leaf.id).config(&PLAIN_LINE_ENDS).variable("GIT_ATTR_SOURCE", id).output()
}

/// Writes the files that `changes` leave into `folder`, which has none of them. No file is written through a link.
pub(super) fn write_out<'c>(
    changes: impl IntoIterator<Item = &'c Change>,
    objects: &Objects,
    folder: &Path,
) -> Result<()> {
    // The paths are those of one tree, so none of them lies below another.
    for change in changes {
        let Some(Entry { kind, digest }) = change.after else { continue };
        let place = folder.join(files::path(change.path.as_bytes()));
        fs::create_dir_all(place.parent().unwrap_or(folder)).at("make", &place)?;
        if kind == EntryKind::Link {
            symlink(files::path(&objects.read(digest)?), &place).at("make", &place)?;
            continue;
        }
        let mode = if kind == EntryKind::Executable { 0o755 } else { 0o644 };
        let mut file =
            File::options().write(true).create_new(true).mode(mode).open(&place).at("write", &place)?;
        objects.copy_to(digest, &mut file)?;
    }
    Ok(())
}
