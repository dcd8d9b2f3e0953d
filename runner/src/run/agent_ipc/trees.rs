//! Passing trees through the channel. The controller never touches the live workspace, where processes race it:
//! the sandbox reads and writes its own files, and the controller believes nothing but their bytes.

use std::{
    fs::{self, File},
    io::{self, Read, Seek},
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use serde::{Deserialize, Serialize};
use terrarium_receipt::{ChangeSet, Digest, EntryKind, Node, Tree, TreePath};

use super::{Connection, WORKSPACE};
use crate::{
    Context, Error, Result,
    base::files,
    content::{apply::apply, objects::Objects, rules::Patterns},
    host::{
        git::undo_conversions,
        snapshot::{IGNORE_FILE, OuterRules},
        workspace::{self, Filter},
    },
    proof::hidden::Hidden,
    spec::agent::Secrets,
};

const TERMS: &str = "terms";
const OBJECTS: &str = "objects";

/// What decides which files of the workspace count.
#[derive(Serialize, Deserialize)]
struct Terms {
    input: String,
    rules: OuterRules,
    outputs: Vec<String>,
    excluded: Vec<Vec<u8>>,
}

impl Terms {
    fn filter<T>(&self, input: &Tree, with: impl FnOnce(&Filter<'_>) -> Result<T>) -> Result<T> {
        let excluded: Vec<_> =
            self.excluded.iter().filter_map(|path| TreePath::new(&path[..]).ok()).collect();
        let outputs = &Patterns::new(&self.outputs)?;
        with(&Filter { input, rules: Some(&self.rules), outputs, excluded: &excluded, most_bytes: u64::MAX })
    }
}

/// The controller's side: it takes trees from the sandbox, and hands it change sets.
pub struct TreeExchange<'a> {
    objects: &'a Objects,
    secrets: &'a Secrets,
    /// The input as the sandbox sees it.
    input: Tree,
    /// What is hidden from the sandbox, and the whole input.
    hidden: Option<(Hidden, Tree)>,
    /// The user's checkout, whose git says which edits are only its own rewrites.
    source: Option<PathBuf>,
    terms: Terms,
    /// How much more the sandbox may add to the store.
    room: AtomicU64,
}

impl<'a> TreeExchange<'a> {
    /// Leaves in `folder` all that the sandbox needs in order to read its workspace as `filter` would.
    pub(crate) fn publish(
        folder: &Path,
        filter: &Filter<'_>,
        outputs: &[String],
        objects: &'a Objects,
        secrets: &'a Secrets,
    ) -> Result<Self> {
        let terms = Terms {
            input: filter.input.digest().to_string(),
            rules: filter.rules.cloned().unwrap_or_default(),
            outputs: outputs.to_vec(),
            excluded: filter.excluded.iter().map(|path| path.as_bytes().to_vec()).collect(),
        };
        let shown = Objects::new(folder.join(OBJECTS));
        shown.put_tree(filter.input, None)?;
        copy_ignore_files(filter.input, objects, &shown)?;
        fs::write(folder.join(TERMS), postcard::to_stdvec(&terms).map_err(Error::host)?)
            .at("write in", folder)?;
        Ok(Self {
            objects,
            secrets,
            input: filter.input.clone(),
            hidden: None,
            source: None,
            terms,
            room: filter.most_bytes.into(),
        })
    }

    /// Has the `hidden` files of the `whole` input put back into each tree that is received.
    pub(crate) fn restoring(self, hidden: Hidden, whole: Tree) -> Self {
        Self { hidden: Some((hidden, whole)), ..self }
    }

    /// Has what git rewrote in a revert undone in each tree that is received.
    pub(crate) fn of_checkout(self, source: &Path) -> Self {
        Self { source: Some(source.to_owned()), ..self }
    }

    /// Stores the tree that the sandbox says it has, if a run's own scan could have found that tree.
    pub fn receive(&self, line: &mut Connection) -> Result<Tree> {
        let changes = receive_changes(line, self.objects, &self.room)?;
        let mut tree = self.input.apply(&changes).map_err(Error::input)?;
        if let Some((_, why)) = workspace::cut_to_fit(&self.input, &tree)? {
            return Err(Error::refused(format!("the workspace has changed too much: {why}")));
        }
        self.terms.filter(&self.input, |filter| {
            for change in changes.iter().filter(|change| change.before.is_none()) {
                if !filter.admits(&change.path, &tree, self.objects)? {
                    return Err(Error::input(format!("{} is ignored, and no part of a tree", change.path)));
                }
            }
            Ok(())
        })?;
        if let Some(source) = &self.source {
            undo_conversions(source, [&self.input; 2], &mut tree, self.objects)?;
        }
        if let Some(leak) = self.secrets.take_out(&self.input, &mut tree, self.objects)? {
            return Err(Error::refused(leak.detail));
        }
        let mut stored = &self.input;
        if let Some((hidden, whole)) = &self.hidden {
            hidden.restore(&mut tree, whole);
            stored = whole;
        }
        self.objects.put_tree(&tree, Some(stored)).map(|()| tree)
    }

    /// Sends changes for the sandbox to make.
    pub fn send(&self, line: &mut Connection, changes: &ChangeSet) -> Result<()> {
        line.send(changes)?;
        changes.iter().filter_map(|change| change.after).try_for_each(|entry| {
            line.send_length(self.objects.size(entry.digest).unwrap_or(0))?;
            self.objects.copy_to(entry.digest, line)
        })
    }
}

fn copy_ignore_files(tree: &Tree, from: &Objects, to: &Objects) -> Result<()> {
    tree.nodes().try_for_each(|(name, node)| match node {
        Node::Folder(inner) => copy_ignore_files(inner, from, to),
        Node::Leaf(entry) if name == IGNORE_FILE => to.put(&from.read(entry.digest)?).map(drop),
        Node::Leaf(_) => Ok(()),
    })
}

/// Reads a change set, and then the content that each change leaves. New content is taken from `room`.
fn receive_changes(line: &mut Connection, objects: &Objects, room: &AtomicU64) -> Result<ChangeSet> {
    const BLOCK: u64 = 4096;
    let changes: ChangeSet = line.receive()?;
    for (path, entry) in changes.iter().filter_map(|change| Some((&change.path, change.after?))) {
        let (size, name) = (line.receive_length()?, files::path(path.as_bytes()));
        let is_known = objects.size(entry.digest) == Some(size);
        let cost = if is_known { 0 } else { size.saturating_add(BLOCK) };
        if room.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(cost)).is_err() {
            return Err(Error::refused(format!(
                "with {path}, the files sent are larger than the disk limit"
            )));
        }
        // Known content is hashed too, or a digest alone would fetch any object of the store.
        let mut content = Read::by_ref(line).take(size);
        let digest = if is_known {
            hash(&mut content).at("receive", name)?
        } else {
            let mut spool = tempfile::tempfile().cannot("make a temporary file")?;
            let size = io::copy(&mut content, &mut spool).at("receive", name)?;
            spool.rewind().at("receive", name)?;
            objects.put_file(&mut spool, size, name)?
        };
        if digest != entry.digest {
            return Err(Error::refused(format!("{path} changed while it was being read")).hint("try again"));
        }
    }
    Ok(changes)
}

fn hash(from: &mut impl Read) -> io::Result<Digest> {
    let (mut hasher, mut buffer) = (terrarium_receipt::Hasher::default(), vec![0; 64 << 10]);
    while let read @ 1.. = from.read(&mut buffer)? {
        hasher.update(&buffer[..read]);
    }
    Ok(hasher.finish())
}

/// The sandbox's side.
pub struct AgentClient {
    folder: PathBuf,
}

impl AgentClient {
    /// The agent's end of the channel, if this process is under `drive`.
    pub fn find() -> Option<Self> {
        let folder = std::env::var_os(super::VARIABLE).filter(|folder| !folder.is_empty())?;
        Some(Self { folder: folder.into() })
    }

    pub fn call(&self) -> Result<Connection> {
        let hint = format!("{} names the channel of a `terrarium drive` that is running", super::VARIABLE);
        super::call(&self.folder).at("reach the gate at", &self.folder).map_err(|error| error.hint(hint))
    }

    pub fn workspace(&self) -> Result<PathBuf> {
        fs::read_link(self.folder.join(WORKSPACE)).cannot("find the workspace")
    }

    /// Sends how the workspace differs from the locked tree.
    pub fn send_tree(&self, line: &mut Connection) -> Result<()> {
        let terms = fs::read(self.folder.join(TERMS)).at("read in", &self.folder)?;
        let terms: Terms = postcard::from_bytes(&terms).map_err(Error::host)?;
        let (objects, root) = (Objects::new(self.folder.join(OBJECTS)), self.workspace()?);
        let input = objects.tree(terms.input.parse()?)?;
        let changes =
            input.diff(&terms.filter(&input, |filter| Ok(workspace::survey(&root, filter, &objects)?))?);
        line.send(&changes)?;
        for (path, entry) in changes.iter().filter_map(|change| Some((&change.path, change.after?))) {
            let path = root.join(files::path(path.as_bytes()));
            let (size, content): (u64, Box<dyn Read>) = if entry.kind == EntryKind::Link {
                let target = files::bytes(&fs::read_link(&path).at("read", &path)?).to_vec();
                (target.len() as u64, Box::new(io::Cursor::new(target)))
            } else {
                let file = File::open(&path).at("read", &path)?;
                (file.metadata().at("read", &path)?.len(), Box::new(file))
            };
            line.send_length(size)?;
            // One that has shrunk since is padded, and the controller finds its digest wrong.
            io::copy(&mut content.chain(io::repeat(0)).take(size), line).at("send", &path)?;
        }
        Ok(())
    }

    /// Receives changes, and makes them in the workspace: all, or none.
    pub fn apply(&self, line: &mut Connection) -> Result<()> {
        let temp = tempfile::tempdir().cannot("make a temporary folder")?;
        let objects = Objects::new(temp.path().join(OBJECTS));
        let changes = receive_changes(line, &objects, &u64::MAX.into())?;
        let journals = temp.path().join("journals");
        files::make_private(&journals).at("make", &journals)?;
        apply(&self.workspace()?, &changes, &objects, &journals).map(drop)
    }
}
