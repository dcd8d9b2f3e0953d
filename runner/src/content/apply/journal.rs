//! The record of an `apply` that is under way. Its name says how far that has come.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::{ffi::OsStrExt, fs::DirBuilderExt},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use terrarium_receipt::{ChangeSet, Digest, Nonce, TreePath};

use super::step;
use crate::{Context, Error, Result};

const STAGING_PREFIX: &str = ".terrarium-apply-";

/// What an `apply` sets out to do.
#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    /// The root's inode, which tells it from a later folder at the same path.
    pub(super) inode: u64,
    /// The staging folder's name in the root.
    pub(super) staging: String,
    pub(super) changes: ChangeSet,
    /// The folders that it makes, each after its parent.
    pub(super) new_folders: Vec<TreePath>,
}

impl Plan {
    pub(super) fn new(inode: u64, changes: ChangeSet, new_folders: Vec<TreePath>) -> io::Result<Self> {
        Ok(Self { inode, staging: format!("{STAGING_PREFIX}{}", Nonce::mint()?), changes, new_folders })
    }

    /// The staging folder gets removed, so a damaged journal must not be able to name another.
    fn is_sound(&self) -> bool {
        self.staging.strip_prefix(STAGING_PREFIX).is_some_and(|rest| rest.parse::<Nonce>().is_ok())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// No change is made, and the staging folder holds nothing of value.
    Staging,
    /// Some changes may be made, and the staging folder holds the old files.
    Swapping,
    /// Every change is made, and only tidying is left.
    Done,
}

/// The place of one root's journal. Only the holder of that root's lock may use it.
pub(super) struct Journal {
    folder: PathBuf,
    stem: PathBuf,
}

impl Journal {
    pub(super) fn new(folder: &Path, root: &Path, purpose: &str) -> Self {
        let stem = folder.join(format!("{purpose}-{}", Digest::of(root.as_os_str().as_bytes())));
        Self { folder: folder.to_owned(), stem }
    }

    fn path(&self, phase: Phase) -> PathBuf {
        self.stem.with_extension(match phase {
            Phase::Staging => "staging",
            Phase::Swapping => "swapping",
            Phase::Done => "done",
        })
    }

    pub(super) fn exists(&self) -> bool {
        [Phase::Staging, Phase::Swapping, Phase::Done].into_iter().any(|phase| self.path(phase).exists())
    }

    pub(super) fn read(&self) -> Result<Option<(Phase, Plan)>> {
        for phase in [Phase::Staging, Phase::Swapping, Phase::Done] {
            let path = self.path(phase);
            let bytes = match fs::read(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                read => read.at("read", &path)?,
            };
            let plan = serde_json::from_slice(&bytes).ok().filter(Plan::is_sound).ok_or_else(|| {
                Error::host(format!("the journal of an unfinished apply, {}, is damaged", path.display())).hint(
                    format!("the checkout's old files are in its {STAGING_PREFIX}* folder; put back those that you need, then delete that folder and the journal"),
                )
            })?;
            return Ok(Some((phase, plan)));
        }
        Ok(None)
    }

    pub(super) fn begin(&self, plan: &Plan) -> Result<()> {
        let draft = self.stem.with_extension("draft");
        let write = || {
            step()?;
            DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
            let mut file = File::create(&draft)?;
            step()?;
            file.write_all(&serde_json::to_vec(plan)?)?;
            file.sync_all()?;
            self.rename(&draft, Phase::Staging)
        };
        write().inspect_err(|_| drop(fs::remove_file(&draft))).at("write", &draft)
    }

    pub(super) fn advance(&self, from: Phase, to: Phase) -> Result<()> {
        self.rename(&self.path(from), to).at("write", &self.path(to))
    }

    pub(super) fn end(&self, phase: Phase) -> Result<()> {
        step().and_then(|()| fs::remove_file(self.path(phase))).at("remove", &self.path(phase))
    }

    fn rename(&self, from: &Path, to: Phase) -> io::Result<()> {
        step()?;
        fs::rename(from, self.path(to))?;
        File::open(&self.folder)?.sync_all()
    }
}
