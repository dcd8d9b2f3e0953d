//! The stat cache: what each file of a folder held when it last looked as it does now.

use std::{io::Read, os::fd::BorrowedFd, path::Path};

use rustix::fs::{FileType, Stat, fstat, readlinkat};
use serde::{Deserialize, Serialize};
use terrarium_receipt::{Digest, Entry, EntryKind};

use crate::{
    base::{
        files::{self, Durability, Stamp},
        log::OrLog,
        typed_error::{TypedContext, TypedResult},
    },
    content::objects::Sink,
};

/// Changes with the encoding, the reading of ignore rules, or the places where objects may be.
/// A cache in another one is thrown away.
const MAGIC: &[u8] = b"terrarium index 3\n";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Index {
    /// When the stamps were taken.
    pub(crate) fence: Fence,
    pub(crate) files: u64,
    /// What they add up to. Only a source's index counts this.
    pub(crate) bytes: u64,
    pub(crate) root: Folder,
}

/// A time by the file system's clock, which ticks coarsely.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Fence(pub(crate) i128);

impl Fence {
    pub(crate) fn now() -> Self {
        Self(files::now())
    }

    /// Whether `known` still describes the file that has `stat`.
    ///
    /// A file that was stamped in the fence's own tick could change again and keep its ctime, so,
    /// as in git, its stamp proves nothing.
    pub(crate) fn vouches(self, known: &Leaf, stat: &Stat) -> bool {
        known.stamp == Stamp::of(stat) && self.is_after(&known.stamp)
    }

    /// Whether a change from now on must give a file another stamp than `stamp`.
    pub(crate) fn is_after(self, stamp: &Stamp) -> bool {
        const SECOND: i128 = 1_000_000_000;
        let tick = if stamp.ctime % SECOND == 0 { 2 * SECOND } else { 0 };
        stamp.ctime + tick < self.0
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Folder {
    /// Stands for the ignore rules by which `ignored` was decided here.
    pub(crate) rules: [u8; 16],
    /// The digest of its tree, whose manifest is in the store.
    pub(crate) tree: [u8; 32],
    /// In a workspace, the folder's own stamp once it was filled.
    pub(crate) stamp: Stamp,
    /// In byte order of the names.
    pub(crate) items: Vec<Item>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Item {
    #[serde(with = "serde_bytes")]
    pub(crate) name: Box<[u8]>,
    /// Whether the rules ignore it. git may track it all the same.
    pub(crate) ignored: bool,
    pub(crate) content: Content,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Content {
    Leaf(Leaf),
    Folder(Folder),
    /// It is no part of the tree, and was not read.
    Unread {
        is_folder: bool,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Leaf {
    tag: u8,
    #[serde(with = "serde_bytes")]
    digest: [u8; 32],
    pub(crate) stamp: Stamp,
}

impl Leaf {
    pub(crate) fn new(entry: Entry, stat: &Stat) -> Self {
        Self { tag: entry.kind.tag(), digest: *entry.digest.as_bytes(), stamp: Stamp::of(stat) }
    }

    pub(crate) fn entry(&self) -> Entry {
        Entry {
            kind: EntryKind::from_tag(self.tag).unwrap_or(EntryKind::File),
            digest: Digest::from_bytes(self.digest),
        }
    }

    /// Reads the file or link `name`, which is `shown` in errors. With `objects`, it is also stored.
    pub(crate) fn read(
        folder: BorrowedFd<'_>,
        name: &[u8],
        stat: &Stat,
        shown: &Path,
        objects: Option<&dyn Sink>,
    ) -> TypedResult<Self> {
        if files::kind(stat) == FileType::Symlink {
            let target = readlinkat(folder, name, Vec::new()).at("read the link", shown)?;
            let digest = objects
                .map_or(Ok(Digest::of(target.as_bytes())), |objects| objects.put_bytes(target.as_bytes()))?;
            return Ok(Self::new(Entry { kind: EntryKind::Link, digest }, stat));
        }
        let mut file = files::open_file(folder, name).at("read", shown)?;
        let stat = fstat(&file).at("read", shown)?;
        let size = stat.st_size as u64;
        let digest = match objects {
            Some(objects) => objects.put_file(&mut file, size, shown)?,
            None => {
                files::copy_hashing(&mut file.take(size), &mut std::io::sink(), size).at("read", shown)?
            }
        };
        let kind = if stat.st_mode & 0o100 == 0 { EntryKind::File } else { EntryKind::Executable };
        Ok(Self::new(Entry { kind, digest }, &stat))
    }
}

impl Content {
    pub(crate) fn is_folder(&self) -> bool {
        matches!(self, Self::Folder(_) | Self::Unread { is_folder: true })
    }
}

impl Folder {
    pub(crate) fn item(&self, name: &[u8]) -> Option<&Item> {
        self.items.binary_search_by(|item| (*item.name).cmp(name)).ok().map(|at| &self.items[at])
    }

    pub(crate) fn leaf(&self, name: &[u8]) -> Option<&Leaf> {
        if let Content::Leaf(leaf) = &self.item(name)?.content { Some(leaf) } else { None }
    }

    pub(crate) fn folder(&self, name: &[u8]) -> Option<&Folder> {
        if let Content::Folder(folder) = &self.item(name)?.content { Some(folder) } else { None }
    }
}

/// Reads a cache. One that is missing, damaged or of another version is simply not there.
pub(crate) fn load<T: serde::de::DeserializeOwned>(path: &Path) -> Option<T> {
    let bytes = std::fs::read(path).ok()?;
    let (digest, body) = bytes.strip_prefix(MAGIC)?.split_first_chunk::<32>()?;
    (Digest::of(body).as_bytes() == digest).then(|| postcard::from_bytes(body).ok()).flatten()
}

/// Writes a cache. Failing to costs only time, later.
pub(crate) fn save(path: &Path, value: &impl Serialize) {
    let Ok(body) = postcard::to_stdvec(value) else { return };
    let bytes = [MAGIC, Digest::of(&body).as_bytes(), &body].concat();
    let made = path.parent().map_or(Ok(()), files::make_private);
    made.and_then(|()| files::replace(path, &bytes, 0o600, Durability::Process)).or_log("save an index");
}
